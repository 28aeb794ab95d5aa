"""SPL-DQN (Luo, Liu, Duan, Schulte and Poupart, 2022): a monotonic rational-quadratic spline."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tailwise_training.layers import quiet_linear
from tailwise_training.representations.quantile_function import SHARPENING, QuantileFunction

BINS = 32
# As shares of an even bin. They keep a bin's slope finite.
NARROWEST, LOWEST = 0.2, 1e-3


class Spline(QuantileFunction):
    crosses = False

    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.widths, self.heights = quiet_linear(width, BINS), quiet_linear(width, BINS)
        self.slopes, self.size = quiet_linear(width, BINS + 1), quiet_linear(width, 2)

    def at(self, features: Tensor, positions: Tensor) -> Tensor:
        """Within a bin, y + h·(s·ξ² + d·ξ(1 − ξ)) / (s + (d + e − 2s)·ξ(1 − ξ)).

        s is the bin's mean slope, d and e are those at its ends, and ξ runs from 0 to 1
        (Gregory and Delbourgo, 1982).
        """
        widths = _shares(self.widths(features), NARROWEST)
        heights = _shares(SHARPENING * self.heights(features), LOWEST)
        rights, tops = widths.cumsum(-1), heights.cumsum(-1)
        slopes = softplus(self.slopes(features) + 0.5) + LOWEST
        starts, ends = (d * widths / heights for d in (slopes[..., :-1], slopes[..., 1:]))
        bottoms = tops - heights - tops[..., BINS // 2 - 1, None]
        bins = _bins(rights[..., :-1], positions)
        left, width, bottom, height, start, bend = (
            each.gather(-1, bins)
            for each in (rights - widths, widths, bottoms, heights, starts, starts + ends - 2)
        )
        along = ((positions - left) / width).clamp(0, 1)
        inside = along * (1 - along)
        shape = bottom + height * (along * along + start * inside) / (1 + bend * inside)
        middle, slope = self.size(features).chunk(2, -1)
        units: Tensor = middle + 3 * softplus(slope) * shape
        return units


def _shares(logits: Tensor, least: float) -> Tensor:
    return (1 - least) * logits.softmax(-1) + least / BINS


def _bins(knots: Tensor, positions: Tensor) -> Tensor:
    """How many knots lie below each of the evenly spaced positions. ONNX has no searchsorted."""
    count = len(positions)
    first_above = ((knots.detach() - positions[0]) * count).ceil().long().clamp(0, count)
    marks = first_above.new_zeros(*knots.shape[:-1], count + 1)
    return marks.scatter_add(-1, first_above, torch.ones_like(first_above))[..., :-1].cumsum(-1)
