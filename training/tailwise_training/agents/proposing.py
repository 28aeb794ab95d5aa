"""Chooses Box actions: an actor proposes some for each attitude, and the critic weighs them."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from tailwise.spaces import Box, Space
from tailwise_training.agents import Served
from tailwise_training.agents.attitudes import ATTITUDES, NEUTRAL
from tailwise_training.agents.bodies import make_body
from tailwise_training.agents.critic import FEATURES, Critic, best_allowed
from tailwise_training.agents.critic_learner import CriticLearner
from tailwise_training.agents.optimiser import Lagging, Optimiser
from tailwise_training.archive import State
from tailwise_training.distributions.atoms import one_each
from tailwise_training.environments.spaces import to_bounds
from tailwise_training.replay import Transitions
from tailwise_training.representations import Representation
from tailwise_training.settings import ActorSettings


class Actor(nn.Module):
    """Its actions are [rows, n, dimensions], within [−1, 1]."""

    @abstractmethod
    def forward(self, observations: Tensor, first: int | None = None) -> Tensor:
        """The fixed proposals of all attitudes, or of the `first`."""

    @abstractmethod
    def sample(self, observations: Tensor, attitudes: Tensor, draws: int) -> Tensor:
        """For one attitude a row."""


OwnActor = TypeVar("OwnActor", bound=Actor)
OwnSettings = TypeVar("OwnSettings", bound=ActorSettings)


class ServedProposals(Served):
    low: Tensor
    high: Tensor

    def __init__(self, proposer: Actor, critic: Critic, actions: Box) -> None:
        super().__init__(critic)
        self.proposer = proposer
        self.register_buffer("low", torch.tensor(actions.low))
        self.register_buffer("high", torch.tensor(actions.high))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        proposals = self.proposer(observations)
        served = self.critic.served(observations, self.critic.expect(observations, proposals))
        return *served, to_bounds(proposals, self.low, self.high)

    def for_mean(self, observations: Tensor, masks: Tensor | None = None) -> Tensor:
        proposals = self.proposer(observations)
        best = best_allowed(self.critic.expect(observations, proposals).means())
        return one_each(proposals, best)


class Proposing(ABC, Generic[OwnActor, OwnSettings]):
    explores_greedily = False
    # The actor learns from one in so many of a batch's states.
    actor_share: ClassVar[int]

    def __init__(
        self,
        representation: type[Representation],
        observations: Space,
        actions: Box,
        settings: OwnSettings,
        device: torch.device,
    ) -> None:
        self.settings, self._actions, self._device = settings, actions, device
        body = make_body(observations, actions, settings.hidden, FEATURES, members=2)
        critic = Critic(body, representation, settings.atoms)
        self.critic = CriticLearner(critic.to(device), self._next_candidates, settings)
        self.actor = self.make_actor(observations, actions.size).to(device)
        self.delayed = Lagging(self.actor)
        self._optimiser = Optimiser(self.actor, settings.actor_learning_rate)

    @abstractmethod
    def make_actor(self, observations: Space, dimensions: int) -> OwnActor: ...

    @abstractmethod
    def actor_loss(self, states: Tensor, attitudes: Tensor) -> Tensor:
        """The rows are consecutive runs, one for each attitude."""

    @property
    def networks(self) -> list[nn.Module]:
        return [*self.critic.networks, self.actor, self.delayed.network]

    @torch.no_grad()
    def explore(self, observations: Tensor, masks: Tensor | None) -> Tensor:
        attitudes = torch.randint(len(ATTITUDES), (len(observations),), device=self._device)
        return self.perturbed(self.actor.sample(observations, attitudes, draws=1)[:, 0])

    def perturbed(self, actions: Tensor) -> Tensor:
        return (actions + self.settings.noise * torch.randn_like(actions)).clamp(-1, 1)

    def anneal(self, progress: float) -> None:
        self.critic.optimiser.anneal(progress)
        self._optimiser.anneal(progress)

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        critic_loss = self.critic.update(batch)
        run = max(self.settings.batch_size // (self.actor_share * len(ATTITUDES)), 1)
        rows = torch.arange(run * len(ATTITUDES), device=self._device)
        states, attitudes = batch.observation[rows % len(batch.reward)], rows // run
        actor_loss = self._optimiser.step(self.actor_loss(states, attitudes))
        self.delayed.follow(self.critic.polyak)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def served(self) -> Served:
        return ServedProposals(self.actor, self.critic.online, self._actions).to(self._device)

    def state(self) -> State:
        actors = [network.state_dict() for network in (self.actor, self.delayed.network)]
        optimiser = self._optimiser.state()
        return {"critic": self.critic.state(), "actors": actors, "optimiser": optimiser}

    def restore(self, state: State) -> None:
        self.critic.restore(state["critic"])
        self.actor.load_state_dict(state["actors"][0])
        self.delayed.network.load_state_dict(state["actors"][1])
        self._optimiser.restore(state["optimiser"])

    def _next_candidates(self, observations: Tensor) -> Tensor:
        """Those for the mean cost a quarter. The run ends on all, since all are served."""
        # With no discount, nothing shrinks what the early backups got wrong.
        first = None if self.critic.settling or self.settings.gamma == 1 else NEUTRAL
        proposals: Tensor = self.delayed.network(observations, first)
        return proposals
