"""The spaces that a model observes and acts in."""

import math
from typing import Annotated, Literal, Self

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

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.low) == len(self.high) == math.prod(self.shape):
            raise ValueError(f"low and high must each fill the shape {self.shape}")
        return self


Space = Annotated[Discrete | Box, Field(discriminator="kind")]
