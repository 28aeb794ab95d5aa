"""Distributional Policy Optimization (Tessler, Tennenholtz and Mannor, 2019), for Box actions.

The actor follows no gradient of the critic. It is fitted to the drawn actions that beat its own.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn

from tailwise.spaces import Box
from tailwise_training.agents import Served
from tailwise_training.agents.attitudes import ATTITUDES
from tailwise_training.agents.bodies import make_body
from tailwise_training.agents.critic import FEATURES, Critic, CriticLearner
from tailwise_training.agents.encoder import Observed
from tailwise_training.agents.optimiser import Optimiser, follow
from tailwise_training.agents.proposer import Proposer
from tailwise_training.agents.weighting import improving_weights
from tailwise_training.environment import to_bounds
from tailwise_training.replay import Transitions
from tailwise_training.settings import DPOSettings

PROPOSALS_PER_ATTITUDE = 3
# The actor weighs 2K actions in each state, so it learns from this share of a batch's states.
ACTOR_SHARE = 4


class ServedDPO(Served):
    low: Tensor
    high: Tensor

    def __init__(self, proposer: Proposer, critic: Critic, actions: Box) -> None:
        super().__init__(critic)
        self.proposer = proposer
        self.register_buffer("low", torch.tensor(actions.low))
        self.register_buffer("high", torch.tensor(actions.high))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        proposals = self.proposer(observations)
        return (
            self.critic.support(observations)[:, None],
            self.critic.probabilities(observations, proposals),
            to_bounds(proposals, self.low, self.high),
        )

    def for_mean(self, observations: Tensor) -> Tensor:
        return _best_proposals(self.proposer, self.critic, observations)


class DPO:
    explores_greedily = False

    def __init__(
        self, observations: Observed, actions: Box, settings: DPOSettings, device: torch.device
    ) -> None:
        body = make_body(observations, actions, settings.hidden, FEATURES, members=2)
        critic = Critic(body, settings.atoms)
        self.critic = CriticLearner(critic.to(device), self._next_actions, settings)
        self.proposer = Proposer(
            observations, actions.size, settings.hidden, len(ATTITUDES), PROPOSALS_PER_ATTITUDE
        ).to(device)
        self.delayed_proposer = deepcopy(self.proposer).requires_grad_(False)
        self.networks: nn.Module = nn.ModuleList(
            [self.critic, self.proposer, self.delayed_proposer]
        )
        self._optimiser = Optimiser(self.proposer, settings.actor_learning_rate)
        self._actions = actions
        self._settings = settings
        self._device = device

    def random_actions(self, count: int) -> Tensor:
        return 2 * torch.rand(count, self._actions.size, device=self._device) - 1

    @torch.no_grad()
    def explore(self, observations: Tensor) -> Tensor:
        attitudes = torch.randint(len(ATTITUDES), (len(observations),), device=self._device)
        return self.perturbed(self.proposer.sample(observations, attitudes, draws=1)[:, 0])

    def perturbed(self, actions: Tensor) -> Tensor:
        return (actions + self._settings.noise * torch.randn_like(actions)).clamp(-1, 1)

    def update(self, batch: Transitions, progress: float) -> dict[str, Tensor]:
        critic_loss = self.critic.update(batch, progress)
        # Consecutive runs of rows, one run for each attitude.
        run = max(len(batch.reward) // (ACTOR_SHARE * len(ATTITUDES)), 1)
        rows = torch.arange(run * len(ATTITUDES), device=self._device)
        states, attitudes = batch.observation[rows % len(batch.reward)], rows // run
        candidates, weights = self._improving_actions(states, attitudes)
        loss = self.proposer.actor.loss(
            self.proposer.context(states, attitudes), candidates, weights
        )
        actor_loss = self._optimiser.step(loss, progress)
        follow(self.delayed_proposer, self.proposer, self.critic.polyak)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def served(self) -> Served:
        return ServedDPO(self.proposer, self.critic.online, self._actions)

    def _next_actions(self, observations: Tensor) -> Tensor:
        return _best_proposals(self.delayed_proposer, self.critic.delayed, observations)

    @torch.no_grad()
    def _improving_actions(self, states: Tensor, attitudes: Tensor) -> tuple[Tensor, Tensor]:
        """K of the delayed actor's actions and K uniform ones, weighted by Q − V."""
        draws = self._settings.samples
        own = self.delayed_proposer.sample(states, attitudes, draws)
        candidates = torch.cat([own, self.random_actions(len(states) * draws).view_as(own)], 1)
        probabilities = self.critic.delayed(states, candidates).softmax(-1)
        offsets = self.critic.delayed.support.offsets
        values = offsets / (offsets[-1] - offsets[0])
        runs = zip(ATTITUDES, probabilities.chunk(len(ATTITUDES), 1), strict=True)
        scores = torch.cat([attitude(values, run) for attitude, run in runs], 1)
        baseline = scores[..., :draws].mean(-1, keepdim=True).amin(0)
        return candidates, improving_weights(scores.amin(0) - baseline, self._settings.weighting)


def _best_proposals(proposer: Proposer, critic: Critic, observations: Tensor) -> Tensor:
    proposals: Tensor = proposer(observations)
    best = critic.best_for_mean(observations, proposals)
    return proposals.gather(1, best[:, None, None].expand(-1, 1, proposals.shape[-1]))[:, 0]
