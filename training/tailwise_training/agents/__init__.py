"""The agents, and what the run loop asks of one."""

from abc import abstractmethod
from typing import Protocol

from torch import Tensor, nn

from tailwise_training.agents.critic import Critic, CriticLearner
from tailwise_training.replay import Transitions


class Served(nn.Module):
    """The graph to export: observations to the outputs that docs/bundles.md lists."""

    def __init__(self, critic: Critic) -> None:
        super().__init__()
        self.critic = critic

    @abstractmethod
    def for_mean(self, observations: Tensor) -> Tensor:
        """The actions that it would serve for the mean, in the agent's own units."""


class Agent(Protocol):
    """Observations are [rows, size] as the environment gives them.

    Actions are the agent's own: an index from 0, or a point in [−1, 1] on each dimension.
    """

    critic: CriticLearner
    # Every network, delayed copies included.
    networks: nn.Module
    # Whether `explore` gives the very action that would be served for the mean.
    explores_greedily: bool

    def random_actions(self, count: int) -> Tensor: ...

    def explore(self, observations: Tensor) -> Tensor: ...

    def perturbed(self, actions: Tensor) -> Tensor:
        """With the noise that `explore` adds, if any."""

    def update(self, batch: Transitions, progress: float) -> dict[str, Tensor]:
        """Learn from a batch, and return the losses. `progress` runs from 0 to 1."""

    def served(self) -> Served:
        """It shares its weights with the networks in training."""
