"""NDQFN (Zhou, Zhu, Kuang and Zhang, 2021): straight pieces, each of which can only rise."""

import torch
from torch import Tensor

from tailwise_training.layers import linear, quiet_linear
from tailwise_training.representations.quantile_function import SHARPENING, QuantileFunction

PIECES = 64
# The log of a slope. With a plain slope, a jump between two modes would take long to learn.
STEEPEST = 8.0


class PiecewiseLinear(QuantileFunction):
    crosses = False

    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.median, self.rises = quiet_linear(width, 1), quiet_linear(width, PIECES)

    def at(self, features: Tensor, positions: Tensor) -> Tensor:
        """The median, plus the part of each piece's rise that lies between it and the position."""
        pieces = torch.arange(PIECES, device=positions.device)
        climbed = (PIECES * positions[:, None] - pieces).clamp(0, 1) - (
            pieces < PIECES // 2
        ).float()
        units: Tensor = self.median(features) + linear(
            (SHARPENING * self.rises(features)).clamp(max=STEEPEST).exp(), climbed * (2 / PIECES)
        )
        return units
