"""The spaces that a model observes and acts in. A value of any of them is a flat row of numbers."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveInt, model_validator

BRIGHTEST = 255


class _Space(BaseModel, frozen=True):
    @cached_property
    def columns(self) -> "Columns":
        return Columns(self)

    def outside(self, rows: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Which numbers are not within their bounds, as [rows, size]. NaN is not."""
        low, high = self.columns.low, self.columns.high
        flat = rows.reshape(-1, len(low))
        within: NDArray[np.bool_] = (flat >= low) & (flat <= high)
        return ~within


class Discrete(_Space, frozen=True):
    """The whole numbers from `start` to `start + n - 1`."""

    kind: Literal["discrete"] = "discrete"
    n: PositiveInt
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def size(self) -> int:
        return 1

    @property
    def count(self) -> int:
        return self.n

    @property
    def flags(self) -> int:
        """The length of a mask."""
        return self.n

    def values_at(self, indices: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(indices + self.start)

    def allowed_by(self, masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return masks


class MultiDiscrete(_Space, frozen=True):
    """Arrays of one shape, whose numbers each run as a Discrete's. `n` and `start` are row-major.

    As actions, its values are counted with the last number changing fastest.
    """

    kind: Literal["multi_discrete"] = "multi_discrete"
    shape: tuple[PositiveInt, ...] = Field(min_length=1)
    n: tuple[PositiveInt, ...]
    start: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.n)

    @property
    def count(self) -> int:
        return math.prod(self.n)

    @property
    def flags(self) -> int:
        """The length of a mask: each number's own flags, end to end."""
        return sum(self.n)

    def values_at(self, indices: NDArray[Any]) -> NDArray[Any]:
        values: NDArray[Any] = self._digits(indices) + self.start
        return values.reshape(-1, *self.shape)

    def allowed_by(self, masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """From [rows, flags] to [rows, count]."""
        allowed = np.ones((len(masks), 1), np.bool_)
        for own in np.split(masks, np.cumsum(self.n)[:-1], 1):
            allowed = (allowed[:, :, None] & own[:, None]).reshape(len(masks), -1)
        return allowed

    def flags_of_values(self) -> NDArray[Any]:
        """[count, size]: where in a mask each value's numbers have their flags."""
        places: NDArray[Any] = self._digits(np.arange(self.count)) + np.cumsum((0, *self.n[:-1]))
        return places

    def _digits(self, indices: NDArray[Any]) -> NDArray[Any]:
        strides = np.cumprod((1, *self.n[:0:-1]))[::-1]
        digits: NDArray[Any] = indices[:, None] // strides % self.n
        return digits

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.n) == len(self.start) == math.prod(self.shape):
            raise ValueError(f"n and start must each fill the shape {self.shape}")
        return self


class Box(_Space, frozen=True):
    """Arrays of one shape. `low` and `high` are row-major.

    For actions they are the bounds. For observations they are the range seen in training.
    """

    kind: Literal["box"] = "box"
    shape: tuple[PositiveInt, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    # An image of whole numbers from 0 to 255, which may travel as bytes.
    pixels: bool = False

    @property
    def size(self) -> int:
        return len(self.low)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.low) == len(self.high) == math.prod(self.shape):
            raise ValueError(f"low and high must each fill the shape {self.shape}")
        return self


class Composite(_Space, frozen=True):
    """A Dict or, with no keys, a Tuple. Its row is those of its parts, end to end."""

    kind: Literal["composite"] = "composite"
    parts: "tuple[Space, ...]" = Field(min_length=1)
    keys: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.keys and not len(set(self.keys)) == len(self.keys) == len(self.parts):
            raise ValueError("each part needs a key of its own")
        return self


Leaf = Discrete | MultiDiscrete | Box
Space = Annotated[Discrete | MultiDiscrete | Box | Composite, Field(discriminator="kind")]
ActionSpace = Annotated[Leaf, Field(discriminator="kind")]
Choices = Discrete | MultiDiscrete
Composite.model_rebuild()


def leaves(space: _Space, path: str = "", start: int = 0) -> Iterator[tuple[str, Leaf, slice]]:
    """Each part that has no parts, with its path, such as ['stock'][0], and its place in a row."""
    if isinstance(space, Composite):
        for key, part in zip(space.keys or range(len(space.parts)), space.parts, strict=True):
            yield from leaves(part, f"{path}[{key!r}]", start)
            start += part.size
    else:
        assert isinstance(space, Leaf)
        yield path, space, slice(start, start + space.size)


class Columns:
    """What holds for each number of a space's rows."""

    def __init__(self, space: _Space) -> None:
        parts = [leaf for _, leaf, _ in leaves(space)]
        sizes = [leaf.size for leaf in parts]
        self.low, self.high = np.hstack([_bounds(leaf) for leaf in parts]).astype(np.float32)
        self.pixels = np.repeat([isinstance(leaf, Box) and leaf.pixels for leaf in parts], sizes)
        self.pixel_count = int(self.pixels.sum())
        self.whole = self.pixels | np.repeat([not isinstance(leaf, Box) for leaf in parts], sizes)
        self.any_whole = bool(self.whole.any())
        # What is valid, and not merely what was seen.
        largest = np.finfo(np.float32).max
        self.least = np.where(self.pixels, 0, np.where(self.whole, self.low, -largest))
        self.most = np.where(self.pixels, BRIGHTEST, np.where(self.whole, self.high, largest))


def _bounds(leaf: Leaf) -> NDArray[Any]:
    if isinstance(leaf, Box):
        return np.array([leaf.low, leaf.high])
    return np.reshape([leaf.start, np.add(leaf.start, leaf.n) - 1], (2, -1))
