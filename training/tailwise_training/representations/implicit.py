"""IQN (Dabney, Ostrovski, Silver and Munos, 2018): the fraction is an input."""

from torch import Tensor

from tailwise_training.layers import CosineEmbedding, linear, quiet_linear
from tailwise_training.representations.quantile_function import QuantileFunction

COSINES = 64


class Implicit(QuantileFunction):
    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.embedding = CosineEmbedding(COSINES, width)
        self.output = quiet_linear(width, 1)

    def at(self, features: Tensor, positions: Tensor) -> Tensor:
        """f(ψ ⊙ φ(τ)). With a linear f and fractions that all rows share, it is one product."""
        weights = self.embedding(positions) * self.output.weight
        return linear(features, weights, self.output.bias + 2 * positions - 1)
