"""Which observations are images, and how their numbers are laid out."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from tailwise.spaces import BRIGHTEST, Box, Leaf, Space, leaves

SHORTEST_SIDE, LARGE_SIDE = 7, 36
# Those of an image that is not of uint8 or bool.
IMAGE_BOUNDS = {(0, 1), (-1, 1), (0, BRIGHTEST)}


class Layout(NamedTuple):
    """An image as (before, height, width, after). Its planes are those of both outer axes."""

    before: int
    height: int
    width: int
    after: int

    @classmethod
    def of(cls, space: Leaf) -> Self | None:
        """In doubt it is a table: dense layers can learn an image, but a table's columns need
        the scales of their own that convolutions lack."""
        if not isinstance(space, Box) or not (layout := cls.by_shape(space)):
            return None
        if space.pixels:
            return layout
        bounds = set(zip(space.low, space.high, strict=True))
        scaled = len(bounds) == 1 and bounds <= IMAGE_BOUNDS
        square, large = layout.height == layout.width, min(layout[1:3]) >= LARGE_SIDE
        return layout if scaled and (square or large) else None

    @classmethod
    def by_shape(cls, space: Box) -> Self | None:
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


def torso_text(space: Space) -> str:
    """Which first layers each part gets. The space has the bounds that the environment declares."""
    parts = [(path, Layout.of(leaf)) for path, leaf, _ in leaves(space)]
    images = [path for path, layout in parts if layout]
    if 0 < len(images) < len(parts):
        return f"convolutional for {' and '.join(images)}, dense for the rest"
    return "convolutional" if images else "dense"
