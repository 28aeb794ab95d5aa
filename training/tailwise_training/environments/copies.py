"""Copies of an environment that step together, and give flat rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from tailwise.decisions import Doubles
from tailwise.errors import InvalidArgument
from tailwise.masks import Mask, flags_of
from tailwise.spaces import Box
from tailwise_training.environments import spaces
from tailwise_training.images import images_in

MASK = "action_mask"
Rows = NDArray[np.intp]
# Actions, and the masks that they were chosen under.
Taken = tuple[NDArray[Any], Mask | None]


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
    # Where an episode has ended, its final observation.
    seen: Seen
    rewards: Doubles
    terminated: Mask
    truncated: Mask


class Copies(ABC):
    """`given` are Gymnasium's two spaces. `limit` is the environment's own time limit."""

    # The objects that hold the episodes.
    members: list[object]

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
        # Known after a reset.
        self.masked = False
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

    def _note_masks(self, given: Sequence[Any]) -> None:
        discrete = not isinstance(self.action_space, Box)
        self.masked |= discrete and any(mask is not None for mask in given)

    def _masks(self, given: Sequence[Any]) -> Mask | None:
        """A copy that gives none allows all."""
        if isinstance(space := self.action_space, Box):
            return None
        if not self.masked:
            if any(mask is not None for mask in given):
                raise InvalidArgument(
                    f"{self.name} gives info[{MASK!r}] from `step`. Give it from `reset` too."
                )
            return None
        rows = [np.ones(space.flags) if m is None else flags_of(m, space) for m in given]
        if (
            any(row.shape != (space.flags,) for row in rows)
            or ((f := np.array(rows)) != (f > 0)).any()
        ):
            raise InvalidArgument(
                f"{self.name} gave info[{MASK!r}] as {list(given)!r:.200}. "
                f"Each must be {space.flags} flags: 1 or true where an action is allowed."
            )
        return f > 0
