"""The level of returns in each state, so that atoms need only cover what varies around it."""

from typing import Self

import torch
from torch import Tensor, nn

MAX_RAMPS = 512
# An input with more distinct values than its share of the ramps is taken to be smooth.
SMOOTH_RAMPS = 16


class Level(nn.Module):
    """A constant, plus a piecewise-linear function of each input.

    It is solved for, not trained: gradient descent cannot place a level of 10,000 to within 1.
    """

    inputs: Tensor
    starts: Tensor
    widths: Tensor
    weights: Tensor

    def __init__(self, inputs: Tensor, starts: Tensor, widths: Tensor) -> None:
        super().__init__()
        self.register_buffer("inputs", inputs)
        self.register_buffer("starts", starts)
        self.register_buffer("widths", widths)
        self.register_buffer("weights", torch.zeros_like(starts))
        self.constant = 0.0

    @classmethod
    def flat(cls, device: torch.device) -> Self:
        nothing = torch.empty(0, device=device)
        return cls(nothing.long(), nothing, nothing)

    @classmethod
    def with_knots_at(cls, observations: Tensor) -> Self:
        share = MAX_RAMPS // observations.shape[1]
        if share == 0:
            return cls.flat(observations.device)
        inputs, starts, widths = [], [], []
        for index, column in enumerate(observations.T):
            knots = column.unique()
            if len(knots) > min(share + 1, len(column) // 8):
                grid = torch.linspace(0, 1, min(share, SMOOTH_RAMPS) + 1, device=column.device)
                knots = column.quantile(grid, interpolation="nearest").unique()
            inputs.append(torch.full_like(knots[1:], index, dtype=torch.long))
            starts.append(knots[:-1])
            widths.append(knots.diff())
        return cls(torch.cat(inputs), torch.cat(starts), torch.cat(widths))

    @property
    def varies(self) -> bool:
        return self.weights.numel() > 0

    def forward(self, observations: Tensor) -> Tensor:
        """[rows, 1]; or [1, 1], shared by all rows, where it does not vary."""
        if not self.varies:
            return observations.new_full((1, 1), self.constant)
        return self._ramps(observations) @ self.weights[:, None] + self.constant

    def fit(self, observations: Tensor, rewards: Tensor, discounts: Tensor, ends: Tensor) -> Self:
        """Least squares for level(observation) = reward + discount·level(end)."""
        design = self._design(observations) - discounts[:, None] * self._design(ends)
        # The pseudo-inverse, since inputs often repeat each other.
        inverse = torch.linalg.pinv(design.T @ design, rtol=1e-12, hermitian=True)
        solution = inverse @ (design.T @ rewards.double())
        self.constant, self.weights = solution[0].float().item(), solution[1:].float()
        return self

    def _ramps(self, observations: Tensor) -> Tensor:
        return ((observations.index_select(1, self.inputs) - self.starts) / self.widths).clamp(0, 1)

    def _design(self, observations: Tensor) -> Tensor:
        return nn.functional.pad(self._ramps(observations), (1, 0), value=1.0).double()
