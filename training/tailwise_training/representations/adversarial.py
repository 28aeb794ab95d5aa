"""VDGL (Freirich, Shimkin, Meir and Tamar, 2019): a generator, and a discriminator against it.

The discriminator learns to tell the generator's samples from their own Bellman backup.
"""

import torch
from torch import Tensor, nn

from tailwise_training.distributions import quantiles
from tailwise_training.layers import Linear
from tailwise_training.representations.samples import Samples

# The penalty on the discriminator's last weights, as a share of its features' mean square.
RIDGE = 1e-2


class Adversarial(Samples):
    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.discriminator = nn.Sequential(Linear(width, width), nn.ReLU())

    def loss(self, features: Tensor, target: Tensor) -> Tensor:
        """The discriminator f(x | s, a) maximises E f(generated) − E f(backed up) − ∫ (df/dx)²/2.

        By parts, the first two terms are ∫ (df/dx)·(the gap between the two CDFs), so f is given by
        its slope at each sample. The third is the gradient penalty. The generator descends f.
        """
        positions = self.drawn_positions()
        samples = self.at(features, positions)
        gaps = quantiles.misses(samples, positions, *target.chunk(2, -1)).flatten(0, -2)
        seen = self.discriminator(features.detach()).flatten(0, -2)
        slopes = seen @ _best_weights(seen.detach(), gaps)
        won: Tensor = (slopes * gaps - slopes.square() / 2).mean()
        return quantiles.pushed(samples, slopes.view_as(samples)) - won


def _best_weights(seen: Tensor, gaps: Tensor) -> Tensor:
    """The last layer is solved for. One that lags behind the generator chases it without end."""
    gram = seen.T @ seen
    gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-12)
    weights: Tensor = torch.linalg.solve_ex(gram, seen.T @ gaps).result
    return weights
