"""SDPG (Singh, Lee and Chen, 2020): a generator turns Gaussian noise into samples of the return."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tailwise_training.distributions import quantiles
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.support import Support
from tailwise_training.layers import CosineEmbedding, linear, quiet_linear
from tailwise_training.representations.quantile_function import QuantileFunction

# A plain layer of the noise is too smooth: it leaves a tenth of the mass between two modes.
COSINES = 64
# In deviations. Beyond it, samples go on in a straight line.
REACH = 4.5


class Samples(QuantileFunction):
    """The noise is stratified, and dense in its tails. Sorted samples take the atoms' masses."""

    noise: Tensor

    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.register_buffer("noise", _gaussian(self.positions), persistent=False)
        self.embedding = CosineEmbedding(COSINES, width)
        self.output, self.size = quiet_linear(width, 1), quiet_linear(width, 2)

    def forward(self, features: Tensor, support: Support) -> Atoms:
        values = self.ascending(self._generate(features, self.noise), support)
        return Atoms(values, self.probabilities)

    def at(self, features: Tensor, positions: Tensor) -> Tensor:
        return self._generate(features, _gaussian(positions)).sort(-1).values

    def _generate(self, features: Tensor, noise: Tensor) -> Tensor:
        shape = linear(
            features, self.embedding((noise / (2 * REACH) + 0.5).clamp(0, 1)) * self.output.weight
        )
        middle, spread = self.size(features).chunk(2, -1)
        units: Tensor = middle + softplus(spread) * (noise / 2) + shape
        return units


def _gaussian(positions: Tensor) -> Tensor:
    # From the nearer end, since float32 rounds a fraction near 1 to 1.
    lower: Tensor = torch.special.ndtri(quantiles.fractions(0.5 - (positions - 0.5).abs()))
    return torch.where(positions < 0.5, lower, -lower)
