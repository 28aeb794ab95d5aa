"""Distributions as values and probabilities, which is what every representation gives."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Atoms(NamedTuple):
    """Each part is [..., atoms], or just [atoms] where all share it. The values ascend."""

    values: Tensor
    probabilities: Tensor

    def means(self) -> Tensor:
        own, other = self if self.probabilities.dim() == 1 else self[::-1]
        return own @ other if other.dim() == 1 else (own * other).sum(-1)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Atoms":
        """Along the leading axes, which a shared part does not have."""
        return Atoms(*(part if part.dim() == 1 else change(part) for part in self))

    def of(self, actions: Tensor) -> "Atoms":
        """From [rows, actions, atoms], by one index a row."""
        return self.map(lambda part: one_each(part, actions))

    def averaged(self) -> "Atoms":
        """Over the first axis: a mixture if the values are shared, and else mean quantiles."""
        return self.map(lambda part: part[0] if part.shape[0] == 1 else part.mean(0))

    def by_action(self) -> Tensor:
        """The values with axes for rows and actions, each of 1 where they are shared."""
        return self.values[None, None] if self.values.dim() == 1 else self.values


def one_each(table: Tensor, index: Tensor) -> Tensor:
    """From [rows, n, width] and [rows] to [rows, width]."""
    return table.gather(1, index[:, None, None].expand(-1, 1, table.shape[-1]))[:, 0]
