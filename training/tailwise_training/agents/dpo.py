"""Distributional Policy Optimization (Tessler, Tennenholtz and Mannor, 2019), for Box actions.

The actor follows no gradient of the critic. It is fitted to the drawn actions that beat its own.
"""

import torch
from torch import Tensor, nn

from tailwise.spaces import Box, Space
from tailwise_training.agents import Served
from tailwise_training.agents.attitudes import ATTITUDES, NEUTRAL
from tailwise_training.agents.bodies import make_body
from tailwise_training.agents.critic import FEATURES, Critic, one_each
from tailwise_training.agents.critic_learner import CriticLearner
from tailwise_training.agents.optimiser import Lagging, Optimiser
from tailwise_training.agents.proposer import Proposer
from tailwise_training.agents.weighting import improving_weights, thinned
from tailwise_training.archive import State
from tailwise_training.environments.spaces import to_bounds
from tailwise_training.replay import Transitions
from tailwise_training.settings import DPOSettings

PROPOSALS_PER_ATTITUDE = 3
# The actor weighs 2K actions in each state, so it learns from this share of a batch's states.
ACTOR_SHARE = 4
MOST_FITTED = 16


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

    def for_mean(self, observations: Tensor, masks: Tensor | None = None) -> Tensor:
        proposals = self.proposer(observations)
        best = self.critic.best_for_mean(self.critic.probabilities(observations, proposals))
        return one_each(proposals, best)


class DPO:
    explores_greedily = False

    def __init__(
        self, observations: Space, actions: Box, settings: DPOSettings, device: torch.device
    ) -> None:
        body = make_body(observations, actions, settings.hidden, FEATURES, members=2)
        critic = Critic(body, settings.atoms)
        self.critic = CriticLearner(critic.to(device), self._next_candidates, settings)
        self.proposer = Proposer(
            observations, actions.size, settings.hidden, len(ATTITUDES), PROPOSALS_PER_ATTITUDE
        ).to(device)
        self._delayed = Lagging(self.proposer)
        self._optimiser = Optimiser(self.proposer, settings.actor_learning_rate)
        self._actions = actions
        self._settings = settings
        self._device = device

    @property
    def networks(self) -> list[nn.Module]:
        return [*self.critic.networks, self.proposer, self._delayed.network]

    @torch.no_grad()
    def explore(self, observations: Tensor, masks: Tensor | None) -> Tensor:
        attitudes = torch.randint(len(ATTITUDES), (len(observations),), device=self._device)
        return self.perturbed(self.proposer.sample(observations, attitudes, draws=1)[:, 0])

    def perturbed(self, actions: Tensor) -> Tensor:
        return (actions + self._settings.noise * torch.randn_like(actions)).clamp(-1, 1)

    def anneal(self, progress: float) -> None:
        self.critic.optimiser.anneal(progress)
        self._optimiser.anneal(progress)

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        critic_loss = self.critic.update(batch)
        # Consecutive runs of rows, one run for each attitude.
        run = max(self._settings.batch_size // (ACTOR_SHARE * len(ATTITUDES)), 1)
        rows = torch.arange(run * len(ATTITUDES), device=self._device)
        states, attitudes = batch.observation[rows % len(batch.reward)], rows // run
        candidates, weights = self._improving_actions(states, attitudes)
        if self._actions.size > 1:
            # Each further dimension is a recurrent step for every candidate.
            candidates, weights = thinned(candidates, weights, MOST_FITTED)
        loss = self.proposer.actor.loss(
            self.proposer.context(states, attitudes), candidates, weights
        )
        actor_loss = self._optimiser.step(loss)
        self._delayed.follow(self.critic.polyak)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def served(self) -> Served:
        return ServedDPO(self.proposer, self.critic.online, self._actions).to(self._device)

    def state(self) -> State:
        actors = [network.state_dict() for network in (self.proposer, self._delayed.network)]
        optimiser = self._optimiser.state()
        return {"critic": self.critic.state(), "actors": actors, "optimiser": optimiser}

    def restore(self, state: State) -> None:
        self.critic.restore(state["critic"])
        self.proposer.load_state_dict(state["actors"][0])
        self._delayed.network.load_state_dict(state["actors"][1])
        self._optimiser.restore(state["optimiser"])

    def _next_candidates(self, observations: Tensor) -> Tensor:
        """Those for the mean cost a quarter. The run ends on all, since all are served."""
        # With no discount, nothing shrinks what the early backups got wrong.
        first = None if self.critic.settling or self._settings.gamma == 1 else NEUTRAL
        proposals: Tensor = self._delayed.network(observations, first)
        return proposals

    @torch.no_grad()
    def _improving_actions(self, states: Tensor, attitudes: Tensor) -> tuple[Tensor, Tensor]:
        """K of the delayed actor's actions and K uniform ones, weighted by Q − V."""
        draws = self._settings.samples
        own = self._delayed.network.sample(states, attitudes, draws)
        candidates = torch.cat([own, 2 * torch.rand_like(own) - 1], 1)
        probabilities = self.critic.delayed.network(states, candidates).softmax(-1)
        offsets = self.critic.online.support.offsets
        values = offsets / (offsets[-1] - offsets[0])
        runs = zip(ATTITUDES, probabilities.chunk(len(ATTITUDES), 1), strict=True)
        scores = torch.cat([attitude(values, run) for attitude, run in runs], 1)
        baseline = scores[..., :draws].mean(-1, keepdim=True).amin(0)
        return candidates, improving_weights(scores.amin(0) - baseline, self._settings.weighting)
