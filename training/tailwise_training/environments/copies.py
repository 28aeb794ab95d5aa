"""Copies of an environment that step together, and give flat rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from tailwise.decisions import Doubles
from tailwise.errors import InvalidArgument
from tailwise.masks import MASK_KEY, Mask, flags_of
from tailwise.spaces import Box, Choices
from tailwise_training.environments import spaces
from tailwise_training.environments.adapter import MASK_METHOD, METHOD_KEY, Adapter
from tailwise_training.environments.generators import seeded_globals
from tailwise_training.images import images_in

Rows = NDArray[np.intp]
# Actions, and the masks that they were chosen under.
Taken = tuple[NDArray[Any], Mask | None]
# By its key in `info`, each source of masks: the mask of each copy, or None where it gave none.
GivenMasks = dict[str, Sequence[Any]]
_SOURCES = {MASK_KEY: f"info[{MASK_KEY!r}]", METHOD_KEY: f"{MASK_METHOD}()"}


class Seen(NamedTuple):
    """[copies, size], and [copies, flags] if the environment gives masks."""

    observations: NDArray[Any]
    masks: Mask | None

    def where(self, kept: NDArray[Any]) -> "Seen":
        return Seen(self.observations[kept], None if self.masks is None else self.masks[kept])

    def replaced(self, rows: NDArray[Any], new: "Seen") -> "Seen":
        """A copy, with `new` in those rows."""
        observations, masks = self.where(np.arange(len(self.observations)))
        observations[rows] = new.observations
        if masks is not None:
            masks[rows] = new.masks
        return Seen(observations, masks)


class Stepped(NamedTuple):
    # Where an episode has ended, its final observation. After termination it may be invalid.
    seen: Seen
    rewards: Doubles
    terminated: Mask
    truncated: Mask


class Copies(ABC):
    """`given` are Gymnasium's two spaces. `limit` is the environment's own time limit."""

    # The objects that hold the episodes.
    members: list[object]
    # The wrappers of the copies that are in this process.
    _adapters: Sequence[Adapter] = ()

    def __init__(
        self,
        name: str,
        count: int,
        given: tuple[gymnasium.Space[Any], gymnasium.Space[Any]],
        limit: int | None,
    ) -> None:
        self.name, self.count, self.given, self.limit = name, count, given, limit
        self.observation_space = spaces.observation_space(given[0])
        self.action_space = spaces.action_space(given[1])
        self.mask_columns = spaces.mask_in(self.observation_space, self.action_space)
        # Known after a reset.
        self.masked = self.mask_columns is not None
        # Set once it shows that episodes which are played side by side are no fair sample.
        self.one_at_a_time = False
        # Doubles show what rounding would lose, and are too dear for images.
        self._dtype = np.float32 if images_in(self.observation_space) else np.float64

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> Seen:
        """Of the first copies, one for each seed."""

    @abstractmethod
    def step(self, actions: NDArray[Any], rows: Rows) -> Stepped: ...

    @abstractmethod
    def restart(self, rows: Rows) -> Seen | None:
        """After their episodes' ends. None if that takes a step, which is then no transition."""

    @abstractmethod
    def close(self) -> None: ...

    def beginnings(self) -> list[Any]:
        """Each copy's random state as its present episode began, where that is known."""
        return []

    def retrace(self, row: int, beginning: Any, steps: Sequence[Taken]) -> Seen | None:
        """Play an episode again, as far as it had come. None if it goes otherwise."""
        return None

    @contextmanager
    def set_apart(self, seed: int) -> Iterator[None]:
        """Episodes within it are fixed by their seeds and this one, and move no other's draws."""
        with seeded_globals(seed):
            try:
                yield
            finally:
                for adapter in reversed(self._adapters):
                    adapter.restore_generators()

    def found_late_generators(self) -> bool:
        """True once, if the copies made generators in their first episodes."""
        return sum(adapter.search_again() for adapter in self._adapters) > 0

    def _note_masks(self, given: GivenMasks) -> None:
        discrete = not isinstance(self.action_space, Box)
        self.masked |= discrete and any(m is not None for each in given.values() for m in each)

    def _seen(self, rows: NDArray[Any], given: GivenMasks, terminated: Mask | None = None) -> Seen:
        """An action is allowed unless some mask forbids it."""
        if isinstance(space := self.action_space, Box) or not (self.masked or given):
            return Seen(rows, None)
        present = {key: each for key, each in given.items() if any(m is not None for m in each)}
        if not self.masked:
            if present:
                raise InvalidArgument(
                    f"{self.name} gives {_SOURCES[next(iter(present))]} from `step`. "
                    "Give it from `reset` too."
                )
            return Seen(rows, None)
        allowed = np.ones((len(rows), space.flags), np.bool_)
        for key, masks in present.items():
            allowed &= self._flags(masks, space, _SOURCES[key])
        if self.mask_columns:
            own = rows[:, self.mask_columns]
            own = own if terminated is None else np.where(terminated[:, None], 1, own)
            allowed &= self._checked(own, own, f"observation[{MASK_KEY!r}]")
        return Seen(rows, allowed)

    def _flags(self, given: Sequence[Any], space: Choices, source: str) -> Mask:
        rows = [np.ones(space.flags) if m is None else flags_of(m, space) for m in given]
        whole = all(row.shape == (space.flags,) for row in rows)
        return self._checked(np.array(rows) if whole else None, given, source)

    def _checked(self, flags: NDArray[Any] | None, given: Any, source: str) -> Mask:
        assert not isinstance(self.action_space, Box)
        if flags is None or (flags != (flags > 0)).any():
            raise InvalidArgument(
                f"{self.name} gave {source} as {list(given)!r:.200}. Each must be "
                f"{self.action_space.flags} flags: 1 or true where an action is allowed."
            )
        return flags > 0
