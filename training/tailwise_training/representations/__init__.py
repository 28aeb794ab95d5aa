"""Ways to represent a return distribution. Each is a critic's last layer, with its loss."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.support import Support


class Representation(nn.Module):
    """Features are [..., width]. Returns are counted from the state's level."""

    # How many times longer and faster than usual it is refitted to a new support.
    copying_effort: ClassVar[int] = 1
    # If so, its outputs still hold on a support that only reaches further.
    learns_values: ClassVar[bool] = False

    def __init__(self, width: int, atoms: int) -> None:
        super().__init__()
        self.atoms = atoms

    @abstractmethod
    def forward(self, features: Tensor, support: Support) -> Atoms:
        """It draws nothing at random, so a request always gets the same answer."""

    @abstractmethod
    def target(self, returns: Atoms, support: Support) -> Tensor:
        """What `loss` needs of these distributions, with one last axis for each."""

    @abstractmethod
    def loss(self, features: Tensor, target: Tensor) -> Tensor:
        """The mean over the leading axes, along which the target broadcasts."""

    def copying_loss(self, features: Tensor, target: Tensor) -> Tensor:
        """For a target that is the whole truth, and not one sample of it."""
        return self.loss(features, target)

    def move(self, old: Support, new: Support, drift: Tensor) -> None:
        """Get a start for the refit on a new support, whose level is higher by `drift`."""
