"""The images of replay. Each frame is stored once, however many observations show it.

A frame is one plane of an image, as bytes. Equal frames are one object, which Python frees with
the last transition that holds it. So nothing need be known of how an environment stacks them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tailwise_training.archive import Blobs, State
from tailwise_training.images import Image


class Frames:
    def __init__(self, images: Sequence[Image], size: int, capacity: int) -> None:
        self._images, self._size = images, size
        others = torch.ones(size, dtype=torch.bool)
        for image in images:
            others[image.columns] = False
        self._others = others.nonzero()[:, 0]
        # For each image, [transitions, before and after, planes].
        self._held = [np.empty((capacity, 2, image.layout.planes), object) for image in images]
        self._recent: dict[bytes, bytes] = {}

    def rest(self, observations: Tensor) -> Tensor:
        """The numbers that are in no image."""
        return observations[:, self._others]

    def put(self, rows: slice, before: Tensor, after: Tensor) -> None:
        # A frame first shows in a next observation, so the last addition holds all that recur.
        earlier, recent = self._recent, dict[bytes, bytes]()
        for image, held in zip(self._images, self._held, strict=True):
            for side, observations in enumerate((before, after)):
                planes = image.layout.to_planes(observations[:, image.columns].to(_dtype(image)))
                frames = map(np.ndarray.tobytes, planes.flatten(0, 1).numpy())
                shared = [recent.setdefault(frame, earlier.get(frame, frame)) for frame in frames]
                held[rows, side] = np.array(shared, object).reshape(len(observations), -1)
        self._recent = recent

    def get(self, rows: Tensor, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """Whole observations, from the rest of each."""
        whole, places = before.new_empty(2, len(rows), self._size), rows.cpu().numpy()
        whole[:, :, self._others] = torch.stack([before, after])
        for image, held in zip(self._images, self._held, strict=True):
            joined = bytearray().join(held[places].swapaxes(0, 1).ravel().tolist())
            planes = torch.frombuffer(joined, dtype=_dtype(image)).to(whole.device)
            whole.flatten(0, 1)[:, image.columns] = image.layout.to_rows(planes)
        return whole[0], whole[1]

    def state(self, rows: int) -> State:
        numbers: dict[bytes, int] = {}
        places = [
            np.fromiter((numbers.setdefault(f, len(numbers)) for f in held[:rows].flat), np.int64)
            for held in self._held
        ]
        return {"frames": Blobs(numbers), "places": list(map(torch.from_numpy, places))}

    def restore(self, state: State) -> None:
        frames = np.array(state["frames"], object)
        for held, places in zip(self._held, state["places"], strict=True):
            held.reshape(-1)[: len(places)] = frames[places.numpy()]


def _dtype(image: Image) -> torch.dtype:
    return torch.uint8 if image.space.pixels else torch.float32
