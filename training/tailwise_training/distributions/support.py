"""Where the atoms lie, and how that is found from the returns that training meets."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from tailwise import risk
from tailwise_training.distributions.categorical import bracket, project, quantiles
from tailwise_training.distributions.level import Level

# The atoms reach past this quantile, at both ends, of every distribution examined.
TAIL = 1e-3
# Room beyond that, as a share of the range, so that it can grow for a while.
PADDING = 0.2
# A level per state must narrow the bulk of returns by this much to be worth learning around.
LEVEL_GAIN = 5.0
# Moving atoms costs accuracy for a while, so only a clear gain in resolution does it.
MOVE_GAIN = 1.6


class Returns(NamedTuple):
    """Return distributions in given states: [rows, size], [rows, n] ascending, [rows, n]."""

    observations: Tensor
    values: Tensor
    probabilities: Tensor


class Support(nn.Module):
    """A state's atoms are its level plus offsets that all states share."""

    offsets: Tensor

    def __init__(self, level: Level, offsets: Tensor) -> None:
        super().__init__()
        self.level = level
        self.register_buffer("offsets", offsets)

    def forward(self, observations: Tensor) -> Tensor:
        """[rows or 1, atoms]."""
        values: Tensor = self.level(observations) + self.offsets
        return values

    def project(self, returns: Returns) -> Tensor:
        residuals = returns.values - self.level(returns.observations)
        return project(residuals, returns.probabilities, self.offsets)


@dataclass(frozen=True)
class Extent:
    """What atoms around a level must cover: all from `low` to `high`, and the `bulk` finely."""

    level: Level
    low: float
    high: float
    # Evenly spaced quantiles of all the residuals together.
    bulk: Tensor
    scale: float

    @classmethod
    def measure(cls, level: Level, returns: Returns) -> Self:
        device = returns.values.device
        residuals = returns.values - level(returns.observations)
        tails = quantiles(residuals, returns.probabilities, residuals.new_tensor([TAIL, 1 - TAIL]))
        body = quantiles(
            residuals, returns.probabilities, torch.arange(1, 32, 2, device=device) / 32
        )
        shares = torch.linspace(0.05, 0.95, 19, device=device)
        bulk = body.flatten().quantile(shares)
        # float32 resolves no finer than this; all-zero returns have no scale at all.
        floor = 2e-6 * returns.values.abs().max().item() or 1.0
        # The second term is for returns that are nearly always one value.
        rare = (body - bulk.median()).abs().mean().item() / 10
        scale = max((bulk[-1] - bulk[0]).item() / 2, rare, floor)
        return cls(level, tails.min().item(), tails.max().item(), bulk, scale)

    @property
    def cost(self) -> float:
        return self.scale * (LEVEL_GAIN if self.level.varies else 1)

    def place(self, atoms: int) -> Support:
        """Atoms even across the bulk and ever wider beyond it, as sinh is.

        One rare disaster would leave evenly spaced atoms too coarse for all ordinary returns.
        """
        centre = self.bulk.median().item()
        padding = PADDING * max(self.high - self.low, 2 * self.scale)
        ends = (self.low - padding, self.high + padding)
        first, last = (math.asinh((end - centre) / self.scale) for end in ends)
        even = torch.linspace(first, last, atoms, dtype=torch.float64, device=self.bulk.device)
        return Support(self.level, (centre + self.scale * even.sinh()).float())

    def fits(self, support: Support) -> bool:
        return bool(support.offsets[0] <= self.low and self.high <= support.offsets[-1])

    def spacing(self, support: Support) -> float:
        """The mean gap between atoms where the bulk lies."""
        return support.offsets.diff()[bracket(self.bulk, support.offsets)[0]].mean().item()


def candidate_levels(observations: Tensor) -> list[Level]:
    return [Level.flat(observations.device), Level.with_knots_at(observations)]


def better_support(current: Support, returns: Returns) -> Support | None:
    """A new support, if the current one clips these returns or is needlessly coarse."""
    states = returns.observations
    means = risk.mean(returns.values.double(), returns.probabilities.double())
    kept = Extent.measure(current.level, returns)
    levels = (
        level.fit(states, means, torch.zeros_like(means), states)
        for level in candidate_levels(states)
    )
    fresh = min((Extent.measure(level, returns) for level in levels), key=lambda e: e.cost)
    if fresh.cost * MOVE_GAIN < kept.cost:
        return fresh.place(len(current.offsets))
    moved = kept.place(len(current.offsets))
    if kept.fits(current) and kept.spacing(current) < MOVE_GAIN * kept.spacing(moved):
        return None
    return moved
