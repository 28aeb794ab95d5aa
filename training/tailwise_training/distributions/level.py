"""The level of returns in each state, so that atoms need only cover what varies around it."""

from typing import Self

import torch
from torch import Tensor, nn

from tailwise_training.archive import State

MAX_TERMS = 512
# With fewer, a level would pass through the returns' noise, and leave the atoms no width at all.
SAMPLES_A_TERM = 2
# An input with more distinct values than its share of the terms is taken to be smooth.
SMOOTH_RAMPS = 16


class Level(nn.Module):
    """A constant plus weighted ramps, each from 0 to 1 along one input, and products of two.

    It is solved for, not trained: gradient descent cannot place a level of 10,000 to within 1.
    """

    inputs: Tensor
    starts: Tensor
    widths: Tensor
    pairs: Tensor
    weights: Tensor

    def __init__(self, inputs: Tensor, starts: Tensor, widths: Tensor, pairs: Tensor) -> None:
        super().__init__()
        self.register_buffer("inputs", inputs)
        self.register_buffer("starts", starts)
        self.register_buffer("widths", widths)
        self.register_buffer("pairs", pairs)
        self.register_buffer("weights", starts.new_zeros(len(starts) + len(pairs)))
        self.constant = 0.0
        # How many inputs a term reads at most.
        self.order = (len(starts) > 0) + (len(pairs) > 0)

    @classmethod
    def flat(cls, device: torch.device) -> Self:
        nothing = torch.empty(0, device=device)
        return cls(nothing.long(), nothing, nothing, nothing.long())

    def forward(self, observations: Tensor) -> Tensor:
        """[rows, 1]; or [1, 1], shared by all rows, where it does not vary."""
        if self.order == 0:
            return observations.new_full((1, 1), self.constant)
        return self._terms(observations) @ self.weights[:, None] + self.constant

    def fit(self, observations: Tensor, rewards: Tensor, discounts: Tensor, ends: Tensor) -> Self:
        """Solve level(observation) = reward + discount·level(end) on average, as LSTD does."""
        here = self._design(observations)
        change = here - discounts[:, None] * self._design(ends)
        # The pseudo-inverse, since inputs often repeat each other.
        solution = torch.linalg.pinv(here.T @ change, rtol=1e-12) @ (here.T @ rewards.double())
        self.constant, self.weights = solution[0].float().item(), solution[1:].float()
        return self

    def state(self) -> State:
        return {"constant": self.constant, **dict(self.named_buffers(remove_duplicate=False))}

    @classmethod
    def restored(cls, state: State) -> Self:
        level = cls(state["inputs"], state["starts"], state["widths"], state["pairs"])
        level.constant, level.weights = state["constant"], state["weights"]
        return level

    def _terms(self, observations: Tensor) -> Tensor:
        ramps = ((observations.index_select(1, self.inputs) - self.starts) / self.widths).clamp(
            0, 1
        )
        if self.order < 2:
            return ramps
        left, right = (ramps.index_select(1, side) for side in self.pairs.unbind(1))
        return torch.cat([ramps, left * right], 1)

    def _design(self, observations: Tensor) -> Tensor:
        return nn.functional.pad(self._terms(observations), (1, 0), value=1.0).double()


def candidate_levels(observations: Tensor, samples: int) -> list[Level]:
    """Unfitted levels of each order, with no more terms than so many samples can support."""
    flat, most_terms = Level.flat(observations.device), min(MAX_TERMS, samples // SAMPLES_A_TERM)
    share = most_terms // observations.shape[1]
    if share == 0:
        return [flat]
    knots = [_knots(column, share) for column in observations.T]
    inputs = torch.cat([torch.full_like(k[1:], index) for index, k in enumerate(knots)]).long()
    ramps = inputs, torch.cat([k[:-1] for k in knots]), torch.cat([k.diff() for k in knots])
    pairs = (inputs[:, None] < inputs).nonzero()
    joint = [Level(*ramps, pairs)] if 0 < len(pairs) <= most_terms - len(inputs) else []
    return [flat, Level(*ramps, flat.pairs), *joint]


def _knots(column: Tensor, most_ramps: int) -> Tensor:
    knots: Tensor = column.unique()
    if len(knots) > min(most_ramps + 1, len(column) // 8):
        shares = torch.linspace(0, 1, min(most_ramps, SMOOTH_RAMPS) + 1, device=column.device)
        knots = column.quantile(shares, interpolation="nearest").unique()
    return knots
