"""The agents, and what the run loop asks of one."""

from abc import abstractmethod
from typing import Protocol

from torch import Tensor, nn

from tailwise_training.agents.critic import Critic
from tailwise_training.agents.critic_learner import CriticLearner
from tailwise_training.archive import State
from tailwise_training.replay import Transitions


class Served(nn.Module):
    """The graph to export: observations to the outputs that docs/bundles.md lists."""

    def __init__(self, critic: Critic) -> None:
        super().__init__()
        self.critic = critic

    @abstractmethod
    def for_mean(self, observations: Tensor, masks: Tensor | None = None) -> Tensor:
        """The actions that it would serve for the mean, in the agent's own units."""

    def state(self) -> State:
        return {"support": self.critic.support.state(), "weights": self.state_dict()}

    def restore(self, state: State) -> None:
        self.critic.support = self.critic.support.restored(state["support"])
        self.load_state_dict(state["weights"])


class Agent(Protocol):
    """Observations are [rows, size] as the environment gives them, and masks [rows, actions].

    Actions are the agent's own: an index from 0, or a point in [−1, 1] on each dimension.
    """

    critic: CriticLearner
    # Whether `explore` gives the very action that would be served for the mean.
    explores_greedily: bool

    @property
    def networks(self) -> list[nn.Module]:
        """All of them, lagging copies included."""

    def explore(self, observations: Tensor, masks: Tensor | None) -> Tensor: ...

    def perturbed(self, actions: Tensor) -> Tensor:
        """With the noise that `explore` adds, if any."""

    def anneal(self, progress: float) -> None:
        """Set the learning rates. `progress` runs from 0 to 1."""

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        """Learn from one or more batches, end to end, and return the losses.

        Between two reviews it runs the same kernels on the same shapes, and never reads the device.
        """

    def served(self) -> Served:
        """It shares its weights with the networks in training."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...
