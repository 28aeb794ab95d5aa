"""The first layer of every network. It takes observations as flat rows, unscaled."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.spaces import BRIGHTEST, Box, Discrete, Space, leaves
from tailwise_training.images import LARGE_SIDE, Image, images_in
from tailwise_training.layers import Linear

# In standardised units; training data stays within 10. It keeps wild inputs from overflowing.
_LIMIT = 100.0
# Channels, kernel and stride: DQN's (Mnih et al., 2015), and MinAtar's for smaller images.
LARGE_TORSO, SMALL_TORSO = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], [(16, 3, 1)]


class _Reader(nn.Module):
    """It reads some of a row's numbers."""

    columns: Tensor | None

    def __init__(self, columns: list[int], size: int) -> None:
        super().__init__()
        some = None if len(columns) == size else torch.tensor(columns)
        self.register_buffer("columns", some, persistent=False)

    def read(self, observations: Tensor) -> Tensor:
        return observations if self.columns is None else observations.index_select(1, self.columns)


class CategoryEncoder(_Reader):
    """A learnt vector for each value of each number, summed."""

    offsets: Tensor

    def __init__(self, columns: list[int], space: Space, width: int) -> None:
        super().__init__(columns, space.size)
        low, high = (
            bound[columns].astype(int) for bound in (space.columns.low, space.columns.high)
        )
        ends = np.cumsum(high - low + 1)
        self.register_buffer("offsets", torch.from_numpy(ends - high - 1), persistent=False)
        self.table = nn.Embedding(int(ends[-1]), width)
        nn.init.normal_(self.table.weight, std=0.1)

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.table(self.read(observations).long() + self.offsets)
        return features[:, 0] if len(self.offsets) == 1 else features.sum(1)


class NumberEncoder(_Reader):
    """Standardises each input, then a linear layer. An input never seen to vary is ignored."""

    centre: Tensor
    gain: Tensor

    def __init__(self, columns: list[int], size: int, width: int) -> None:
        super().__init__(columns, size)
        self.linear = Linear(len(columns), width)
        self.register_buffer("centre", torch.zeros(len(columns)))
        self.register_buffer("gain", torch.zeros(len(columns)))

    def forward(self, observations: Tensor) -> Tensor:
        standard = (self.read(observations) - self.centre).mul_(self.gain).clamp_(-_LIMIT, _LIMIT)
        features: Tensor = self.linear(standard)
        return features

    def scales(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        # By columns, since torch is slow to reduce a narrow table down its rows.
        columns = self.read(observations).T.contiguous()
        deviation, centre = torch.std_mean(columns, dim=1, correction=0)
        span = columns.amax(1) - columns.amin(1)
        # The span bounds an input that is rarely anything but one value.
        return centre, torch.where(span > 0, 1 / torch.maximum(deviation, span / 10), 0)

    @torch.no_grad()
    def standardise(self, centre: Tensor, gain: Tensor, keep_outputs: bool) -> None:
        if keep_outputs:
            self.linear.bias.addmv_(self.linear.weight, (centre - self.centre) * self.gain)
            self.linear.weight.mul_(torch.where(gain > 0, self.gain / gain, 0))
        self.centre.copy_(centre)
        self.gain.copy_(gain)


class ImageEncoder(nn.Module):
    """Convolutions, over an image less its usual background."""

    background: Tensor
    gain: Tensor

    def __init__(self, image: Image, width: int) -> None:
        super().__init__()
        self._image, (_, rows, columns, _) = image, image.layout
        channels, self.torso = image.layout.planes, nn.Sequential()
        self.register_buffer("background", torch.zeros(channels, rows, columns))
        self.register_buffer("gain", torch.ones(channels, 1, 1))
        for out, kernel, stride in LARGE_TORSO if min(rows, columns) >= LARGE_SIDE else SMALL_TORSO:
            self.torso += nn.Sequential(nn.Conv2d(channels, out, kernel, stride), nn.ReLU(True))
            channels, rows, columns = (
                out,
                *((side - kernel) // stride + 1 for side in (rows, columns)),
            )
        self.linear = Linear(channels * rows * columns, width)

    def forward(self, observations: Tensor) -> Tensor:
        scaled = (self._planes(observations) - self.background).mul_(self.gain)
        if not self._image.space.pixels:
            scaled.clamp_(-_LIMIT, _LIMIT)
        if not torch.compiler.is_exporting():
            scaled = scaled.contiguous(memory_format=torch.channels_last)
        features: Tensor = self.linear(self.torso(scaled).permute(0, 2, 3, 1).flatten(1))
        return features

    @torch.no_grad()
    def standardise(self, observations: Tensor) -> None:
        planes, space = self._planes(observations), self._image.space
        span = planes.amax((0, 2, 3)) - planes.amin((0, 2, 3))
        if space.pixels:
            # What has not shown yet may still reach the space's own bound.
            span = span.clamp(min=min(max(space.high), BRIGHTEST))
        self.background.copy_(planes.mean(0))
        self.gain.copy_(torch.where(span > 0, 1 / span, 1).view_as(self.gain))

    def _planes(self, observations: Tensor) -> Tensor:
        return self._image.layout.to_planes(observations[:, self._image.columns])


class Encoder(nn.Module):
    def __init__(self, space: Space, width: int) -> None:
        super().__init__()
        images, (numbers, categories) = images_in(space), _columns(space)
        self.parts = nn.ModuleList(ImageEncoder(image, width) for image in images)
        if categories:
            self.parts.append(CategoryEncoder(categories, space, width))
        if numbers:
            self.parts.append(reader := NumberEncoder(numbers, space.size, width))
            # To the scale of the other parts, which it would otherwise drown.
            for parameter in reader.parameters() if len(self.parts) > 1 else ():
                parameter.data.mul_(0.1)
        self.norm = nn.LayerNorm(width)

    def forward(self, observations: Tensor) -> Tensor:
        first, *others = (part(observations) for part in self.parts)
        features: Tensor = self.norm(sum(others, first))
        return features.relu_()


def _columns(space: Space) -> tuple[list[int], list[int]]:
    """Those read as numbers, and as categories. A count is both, and a flag needs no vectors."""
    if isinstance(space, Discrete):
        return [], [0]
    in_images = [image.columns for image in images_in(space)]
    numbers, categories = list[int](), list[int]()
    for _, leaf, own in leaves(space):
        columns = range(own.start, own.stop)
        numbers += columns if own not in in_images else ()
        if not isinstance(leaf, Box):
            categories += [c for c, n in zip(columns, np.ravel(leaf.n), strict=True) if n > 2]
    return numbers, categories


def standardise_inputs(
    networks: Iterable[nn.Module], observations: Tensor, keep_outputs: bool
) -> None:
    """Fit every encoder to the scale of `observations`. An image's is fitted only at first."""
    scales = None
    for module in (module for network in networks for module in network.modules()):
        if isinstance(module, NumberEncoder):
            scales = scales or module.scales(observations)
            module.standardise(*scales, keep_outputs)
        elif isinstance(module, ImageEncoder) and not keep_outputs:
            module.standardise(observations)
