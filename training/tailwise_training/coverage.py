"""The range of all the observations that a run has acted on, including those gone from replay."""

import numpy as np
import torch
from torch import Tensor

from tailwise.ranges import Categories
from tailwise.spaces import Space
from tailwise_training.archive import State
from tailwise_training.environments.spaces import as_seen


class Coverage:
    def __init__(self, space: Space) -> None:
        self._space, self._categories = space, Categories(space)
        self._low, self._high = (np.full(space.size, end, np.float32) for end in (np.inf, -np.inf))
        self._visited = np.zeros(self._categories.count, np.bool_)

    def add(self, observations: Tensor) -> None:
        """[rows, size] on the CPU. A horizon's step may follow as a last column."""
        rows = observations.numpy()[:, : self._space.size]
        np.minimum(self._low, rows.min(0, initial=np.inf), out=self._low)
        np.maximum(self._high, rows.max(0, initial=-np.inf), out=self._high)
        if self._categories.count:
            self._visited[self._categories.places(rows)] = True

    def space(self) -> Space:
        """With each Box's bounds at its range."""
        return as_seen(self._space, torch.from_numpy(np.stack([self._low, self._high])))

    def visited(self) -> str | None:
        """As a manifest holds it."""
        return self._categories.packed(self._visited)

    def state(self) -> State:
        return {"low": self._low, "high": self._high, "visited": self._visited}

    def restore(self, state: State) -> None:
        self._low, self._high, self._visited = (state[name].numpy() for name in self.state())
