"""The least and the most that the steps left before a horizon can still earn."""

from typing import NamedTuple

from torch import Tensor


class Limits(NamedTuple):
    """Over a long horizon with no discount, nothing else stops a backup's errors from adding up."""

    least_reward: float
    most_reward: float
    gamma: float
    horizon: int

    def at(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Each is [rows, 1]. An episode may also end sooner, so they include 0."""
        left = self.horizon - observations[:, -1:]
        if self.gamma < 1:
            left = ((1 - self.gamma ** left.double()) / (1 - self.gamma)).float()
        return min(self.least_reward, 0) * left, max(self.most_reward, 0) * left
