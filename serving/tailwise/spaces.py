"""The spaces that a model observes and acts in."""

import math
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveInt, model_validator


class Discrete(BaseModel, frozen=True):
    """The whole numbers from `start` to `start + n - 1`."""

    kind: Literal["discrete"] = "discrete"
    n: PositiveInt
    start: int = 0

    @property
    def size(self) -> int:
        return 1


class Box(BaseModel, frozen=True):
    """Arrays of one shape. `low` and `high` are row-major.

    For actions they are the bounds. For observations they are the range seen in training.
    """

    kind: Literal["box"] = "box"
    shape: tuple[PositiveInt, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.low)

    def outside(self, rows: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Which numbers are not within their bounds, as [rows, size]. NaN is not."""
        flat, (low, high) = rows.reshape(-1, self.size), self._bounds
        return ~((flat >= np.frombuffer(low, "f")) & (flat <= np.frombuffer(high, "f")))

    @cached_property
    def _bounds(self) -> tuple[bytes, bytes]:
        # Not arrays, which would break `==` between two spaces.
        return np.array(self.low, "f").tobytes(), np.array(self.high, "f").tobytes()

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.low) == len(self.high) == math.prod(self.shape):
            raise ValueError(f"low and high must each fill the shape {self.shape}")
        return self


Space = Annotated[Discrete | Box, Field(discriminator="kind")]
