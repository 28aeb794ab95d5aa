"""NC-QR-DQN (Zhou, Wang and Feng, 2020): fixed fractions, whose quantiles cannot cross."""

from torch import Tensor
from torch.nn.functional import softplus

from tailwise_training.layers import quiet_linear
from tailwise_training.representations.quantile_function import SHARPENING, QuantileFunction


class NonCrossing(QuantileFunction):
    crosses = continuous = False

    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.shape, self.size = quiet_linear(width, atoms), quiet_linear(width, 2)

    def at(self, features: Tensor, positions: Tensor) -> Tensor:
        """α·ψ + β, where ψ sums a softmax. β is the median, so a tail moves without the rest."""
        shape: Tensor = (SHARPENING * self.shape(features)).softmax(-1).cumsum(-1)
        median, slope = self.size(features).chunk(2, -1)
        centred: Tensor = median + 3 * softplus(slope) * (shape - shape[..., self.atoms // 2, None])
        return centred
