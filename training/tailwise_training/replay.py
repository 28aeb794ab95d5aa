"""Experience, kept on the training device."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Transitions(NamedTuple):
    """Row-aligned tensors. `discount` is 0 at termination and γ otherwise, at truncation too."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor

    def select(self, rows: Tensor) -> Self:
        return type(self)(*(column[rows] for column in self))

    def split(self, rows: int) -> list[Self]:
        parts = zip(*(column.split(rows) for column in self), strict=True)
        return [type(self)(*part) for part in parts]


class Replay:
    """A ring of the latest transitions."""

    def __init__(self, capacity: int, like: Transitions, device: torch.device) -> None:
        self._columns = Transitions(
            *(torch.empty(capacity, *c.shape[1:], dtype=c.dtype, device=device) for c in like)
        )
        self.capacity = capacity
        self._device = device
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, transitions: Transitions) -> None:
        count = len(transitions.reward)
        rows = torch.arange(self._added, self._added + count, device=self._device) % self.capacity
        for column, new in zip(self._columns, transitions, strict=True):
            column[rows] = new.to(self._device)
        self._added += count

    def draw_rows(self, count: int) -> Tensor:
        return torch.randint(len(self), (count,), device=self._device)

    def sample(self, count: int) -> Transitions:
        return self._columns.select(self.draw_rows(count))

    def contents(self) -> Transitions:
        """Views of all that is held."""
        return Transitions(*(column[: len(self)] for column in self._columns))
