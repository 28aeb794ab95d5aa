"""Experience, kept on the training device; all but images, which are kept on the host."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from tailwise_training.archive import State
from tailwise_training.frames import Frames
from tailwise_training.images import Image

# Work outside the updates takes no more observations at once than hold this many numbers.
MOST_NUMBERS = 2**24


class Transitions(NamedTuple):
    """Row-aligned tensors. `discount` is 0 at termination and γ otherwise, at truncation too."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor
    # [rows, actions], where the environment gives masks.
    mask: Tensor | None = None
    next_mask: Tensor | None = None

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns: Any = zip(*(part.tensors() for part in parts), strict=True)
        return cls(*map(torch.cat, columns))

    def tensors(self) -> list[Tensor]:
        return [column for column in self if column is not None]

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(*map(change, self.tensors()))

    def select(self, rows: Tensor | slice) -> Self:
        return self.map(lambda column: column[rows])

    def split(self, rows: int) -> list[Self]:
        return [self.select(slice(at, at + rows)) for at in range(0, len(self.reward), rows)]


class Replay:
    """A ring of the latest transitions."""

    def __init__(
        self, capacity: int, like: Transitions, device: torch.device, images: Sequence[Image] = ()
    ) -> None:
        self.device, self.images, self._size = device, images, like.observation.shape[1]
        self._frames = Frames(images, self._size, 0) if images else None
        self._allocate(capacity, self._without_images(like))
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    @property
    def rewards(self) -> Tensor:
        return self._columns.reward[: len(self)]

    @property
    def discounts(self) -> Tensor:
        return self._columns.discount[: len(self)]

    def add(self, transitions: Transitions) -> None:
        start, count = self._added % self.capacity, len(transitions.reward)
        if start + count > self.capacity:
            self.add(transitions.select(slice(self.capacity - start)))
            self.add(transitions.select(slice(self.capacity - start, None)))
        elif count:
            rows, rest = slice(start, start + count), self._without_images(transitions)
            for column, new in zip(self._columns.tensors(), rest.tensors(), strict=True):
                column[rows] = new
            if self._frames:
                self._frames.put(rows, transitions.observation, transitions.next_observation)
            self._added += count

    def draw_rows(self, count: int) -> Tensor:
        return torch.randint(len(self), (count,), device=self.device)

    def select(self, rows: Tensor) -> Transitions:
        held = self._columns.map(lambda column: column.index_select(0, rows))
        if not self._frames:
            return held
        before, after = self._frames.get(rows, held.observation, held.next_observation)
        return held._replace(observation=before, next_observation=after)

    def sample(self, count: int) -> Transitions:
        return self.select(self.draw_rows(count))

    def affordable(self, rows: int) -> int:
        return min(rows, max(MOST_NUMBERS // self._size, 256))

    def contents(self) -> Transitions:
        """Views of all that is held; or, of images, as much as is affordable, evenly spaced."""
        if not self._frames:
            return self._columns.select(slice(len(self)))
        count = self.affordable(len(self))
        return self.select(torch.arange(count, device=self.device) * len(self) // count)

    def state(self) -> State:
        return {
            "added": self._added,
            "columns": self._columns.select(slice(len(self))).tensors(),
            "frames": self._frames and self._frames.state(len(self)),
        }

    def restore(self, state: State) -> None:
        self._added = state["added"]
        # A migrated run may hold more than this release would make room for.
        if (saved_rows := len(state["columns"][0])) > self.capacity:
            self._allocate(saved_rows, self._columns)
        for column, saved in zip(self._columns.tensors(), state["columns"], strict=True):
            column[: len(self)] = saved
        if self._frames:
            self._frames.restore(state["frames"])

    def _allocate(self, capacity: int, like: Transitions) -> None:
        self.capacity = capacity
        self._frames = Frames(self.images, self._size, capacity) if self.images else None
        self._columns: Transitions = like.map(
            lambda column: column.new_empty((capacity, *column.shape[1:]), device=self.device)
        )

    def _without_images(self, transitions: Transitions) -> Transitions:
        if not self._frames:
            return transitions
        before, after = map(self._frames.rest, (transitions[0], transitions.next_observation))
        return transitions._replace(observation=before, next_observation=after)
