"""Which observations are images, and how their numbers are laid out."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from tailwise.spaces import Box, Leaf, Space, leaves

SHORTEST_SIDE = 7


class Layout(NamedTuple):
    """An image as (before, height, width, after). Its planes are those of both outer axes."""

    before: int
    height: int
    width: int
    after: int

    @classmethod
    def of(cls, space: Leaf) -> Self | None:
        if not isinstance(space, Box):
            return None
        match space.shape:
            case (height, width) if space.pixels:
                layout = cls(1, height, width, 1)
            case (first, middle, last):
                channels_last = last < first or first == middle
                layout = cls(1, *space.shape) if channels_last else cls(first, middle, last, 1)
            case (_, _, _, _):
                layout = cls(*space.shape)
            case _:
                return None
        return layout if min(layout.height, layout.width) >= SHORTEST_SIDE else None

    @property
    def planes(self) -> int:
        return self.before * self.after

    def to_planes(self, rows: Tensor) -> Tensor:
        """From [rows, size] to [rows, planes, height, width]."""
        return torch.unflatten(rows, 1, self).permute(0, 1, 4, 2, 3).flatten(1, 2)

    def to_rows(self, planes: Tensor) -> Tensor:
        shape = -1, self.before, self.after, self.height, self.width
        return planes.view(shape).permute(0, 1, 3, 4, 2).flatten(1)


class Image(NamedTuple):
    space: Box
    layout: Layout
    # Its place in a row.
    columns: slice


def images_in(space: Space) -> list[Image]:
    return [
        Image(leaf, layout, columns)
        for _, leaf, columns in leaves(space)
        if isinstance(leaf, Box) and (layout := Layout.of(leaf))
    ]
