"""Distributional Policy Optimization (Tessler, Tennenholtz and Mannor, 2019), for Box actions.

The actor follows no gradient of the critic. It is fitted to the drawn actions that beat its own.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn

from tailwise.spaces import Box, Space
from tailwise_training.agents.actor import WIDTH, QuantileActor
from tailwise_training.agents.attitudes import ATTITUDES
from tailwise_training.agents.critic import FEATURES, Critic, CriticLearner
from tailwise_training.agents.encoder import make_encoder
from tailwise_training.agents.optimiser import Optimiser, follow
from tailwise_training.agents.weighting import improving_weights
from tailwise_training.environment import to_bounds
from tailwise_training.replay import Transitions
from tailwise_training.settings import DPOSettings

PROPOSALS_PER_ATTITUDE = 3
# The actor weighs 2K actions in each state, so it learns from this share of a batch's states.
ACTOR_SHARE = 4


class PairFeatures(nn.Module):
    """Features of [rows, size] observations with [rows, actions, dimensions] actions."""

    def __init__(self, observations: Space, dimensions: int, hidden: int) -> None:
        super().__init__()
        self.state = nn.Sequential(make_encoder(observations, hidden), nn.Linear(hidden, hidden))
        self.action = nn.Linear(dimensions, hidden)
        self.joint = nn.Sequential(
            nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, FEATURES), nn.ReLU()
        )

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        features: Tensor = self.joint(self.state(observations)[:, None] + self.action(actions))
        return features


class Twins(nn.ModuleList):
    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.stack([member(observations, actions) for member in self])


class Proposer(nn.Module):
    """The actor, given a state and an attitude to risk."""

    levels: Tensor

    def __init__(self, observations: Space, dimensions: int, hidden: int) -> None:
        super().__init__()
        self.state = nn.Sequential(make_encoder(observations, hidden), nn.Linear(hidden, WIDTH))
        self.attitudes = nn.Parameter(0.5 * torch.randn(len(ATTITUDES), WIDTH))
        self.actor = QuantileActor()
        # A Latin hypercube: each dimension takes each level once.
        order = torch.rand(PROPOSALS_PER_ATTITUDE, dimensions).argsort(0)
        self.register_buffer("levels", (order[None] + 0.5) / PROPOSALS_PER_ATTITUDE)

    def context(self, observations: Tensor, attitudes: Tensor) -> Tensor:
        return torch.relu(self.state(observations) + self.attitudes[attitudes])

    def sample(self, observations: Tensor, attitudes: Tensor, draws: int) -> Tensor:
        shape = len(observations), draws, self.levels.shape[-1]
        levels = torch.rand(shape, device=observations.device)
        actions: Tensor = self.actor(self.context(observations, attitudes), levels)
        return actions.clamp(-1, 1)

    def forward(self, observations: Tensor) -> Tensor:
        """The fixed proposals of every attitude, [rows, proposals, dimensions]."""
        contexts = torch.relu(self.state(observations)[:, None] + self.attitudes)
        actions: Tensor = self.actor(contexts.flatten(0, 1), self.levels).clamp(-1, 1)
        return actions.reshape(-1, len(ATTITUDES) * PROPOSALS_PER_ATTITUDE, actions.shape[-1])


class ServedDPO(nn.Module):
    low: Tensor
    high: Tensor

    def __init__(self, proposer: Proposer, critic: Critic, actions: Box) -> None:
        super().__init__()
        self.proposer = proposer
        self.critic = critic
        self.register_buffer("low", torch.tensor(actions.low))
        self.register_buffer("high", torch.tensor(actions.high))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        proposals = self.proposer(observations)
        return (
            self.critic.support(observations)[:, None],
            self.critic.probabilities(observations, proposals),
            to_bounds(proposals, self.low, self.high),
        )


class DPO:
    explores_greedily = False

    def __init__(
        self, observations: Space, actions: Box, settings: DPOSettings, device: torch.device
    ) -> None:
        sizes = observations, actions.size, settings.hidden
        critic = Critic(Twins([PairFeatures(*sizes), PairFeatures(*sizes)]), settings.atoms)
        self.critic = CriticLearner(critic.to(device), self._next_actions, settings)
        self.proposer = Proposer(*sizes).to(device)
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
        actions = self.proposer.sample(observations, attitudes, draws=1)[:, 0]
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

    def served(self) -> nn.Module:
        return ServedDPO(self.proposer, self.critic.online, self._actions)

    def _next_actions(self, observations: Tensor) -> Tensor:
        proposals = self.delayed_proposer(observations)
        rows = torch.arange(len(observations), device=self._device)
        chosen: Tensor = proposals[rows, self.critic.delayed.best_for_mean(observations, proposals)]
        return chosen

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
