"""QR-DQN (Dabney, Rowland, Bellemare and Munos, 2018): one output for each fixed fraction."""

from torch import Tensor

from tailwise_training.layers import quiet_linear
from tailwise_training.representations.quantile_function import QuantileFunction


class FixedQuantiles(QuantileFunction):
    continuous = False

    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.output = quiet_linear(width, atoms)

    def at(self, features: Tensor, positions: Tensor) -> Tensor:
        units: Tensor = self.output(features) + (2 * positions - 1)
        return units
