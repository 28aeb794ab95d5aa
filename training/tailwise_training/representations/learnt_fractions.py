"""FQF (Yang et al., 2019): an implicit network, at fractions proposed for each state and action."""

import math

from torch import Tensor

from tailwise_training.distributions import quantiles
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.support import Support
from tailwise_training.layers import quiet_linear
from tailwise_training.representations.implicit import Implicit

# The fractions move more slowly than the values, which must follow them.
PROPOSAL_RATE = 0.1
# It bounds the weight of each share, both ways, so that none collapses.
MOST_CHANGE = 3.0


class LearntFractions(Implicit):
    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.proposal = quiet_linear(width, atoms)

    def forward(self, features: Tensor, support: Support) -> Atoms:
        middles, widths = self._shares(features)
        units = _between(self.at(features, self.positions), middles)
        return Atoms(self.ascending(units, support), quantiles.masses(middles, widths))

    def loss(self, features: Tensor, target: Tensor) -> Tensor:
        """The paper fits the fractions to its own quantile function, which is not trained there.

        Ours fits them to the target, which alone knows how rare a disaster is.
        """
        (middles, widths), returns = self._shares(features.detach()), target.chunk(2, -1)
        units = _between(self.at(features, self.positions), middles.detach())
        logs = quantiles.masses(middles, widths).log()
        proposal_loss = quantiles.cross_entropy(units, logs, *returns)
        return quantiles.loss(units, middles.detach(), *returns) + proposal_loss

    def _shares(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The middle and the width of each atom's share, as positions."""
        changes = 2 * (PROPOSAL_RATE * self.proposal(features)).sigmoid() - 1
        widths = (math.log(MOST_CHANGE) * changes).softmax(-1)
        return widths.cumsum(-1) - widths / 2, widths


def _between(curve: Tensor, positions: Tensor) -> Tensor:
    """A straight line through the two nearest of a curve's evenly spaced points.

    Embedding each row's own fractions would cost as many times more as there are cosines.
    """
    places = positions * curve.shape[-1] - 0.5
    below = places.long().clamp(0, curve.shape[-1] - 2)
    lower, upper = curve.gather(-1, below), curve.gather(-1, below + 1)
    return lower + (places - below) * (upper - lower)
