"""Where the atoms lie, and how that is found from the returns that training meets."""

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from tailwise import risk
from tailwise_training.archive import State
from tailwise_training.distributions.categorical import bracket, quantiles
from tailwise_training.distributions.level import Level, candidate_levels

# The atoms reach past this quantile, at both ends, of every distribution examined.
TAIL = 1e-3
# Room beyond that, as a share of the range, so that it can grow for a while.
PADDING = 0.2
# How much a level of each order must narrow the bulk of returns to be worth learning around.
LEVEL_GAINS = (1, 5, 10)
# Moving atoms costs accuracy for a while, so only a clear gain in resolution does it.
MOVE_GAIN = 1.6
# Beside returns of 1, float32 cannot tell apart the atoms of a narrower bulk than this.
FINEST = 1e-5
# For returns that are all zero.
SMALLEST_SCALE = 1e-15
# Far beyond any support, and short of where exp overflows.
MOST_UNITS = 30.0

Range = tuple[float, float]
UNBOUNDED = -math.inf, math.inf


def possible_returns(rewards: Tensor, gamma: float) -> Range:
    """The least and the most that these rewards can add up to, in an episode of any length."""
    steps = 1 / (1 - gamma) if gamma < 1 else math.inf
    least, most = (bound.item() for bound in rewards.aminmax())
    return least * steps if least < 0 else 0.0, most * steps if most > 0 else 0.0


class Returns(NamedTuple):
    """Return distributions in given states: [rows, size], [rows, n] ascending, [rows, n]."""

    observations: Tensor
    values: Tensor
    probabilities: Tensor


class Support(nn.Module):
    """Where a state's returns lie: around its level, and within offsets that all states share.

    The offsets are even within about `scale` of the level, and ever wider beyond, as sinh is.
    They are the categorical atoms. Other representations learn values in those even units.
    """

    offsets: Tensor

    def __init__(self, level: Level, offsets: Tensor, scale: float) -> None:
        super().__init__()
        self.level, self.scale = level, scale
        self.register_buffer("offsets", offsets)

    def to_units(self, residuals: Tensor) -> Tensor:
        """A rising map keeps quantiles, and brings a far disaster within a few gradient steps."""
        scaled = residuals.clamp(self.offsets[0], self.offsets[-1]) / self.scale
        # asinh, which torch computes ten times more slowly.
        return (scaled.abs() + (scaled.square() + 1).sqrt()).log().copysign(scaled)

    def from_units(self, units: Tensor) -> Tensor:
        growth = units.clamp(-MOST_UNITS, MOST_UNITS).exp()
        residuals = self.scale / 2 * (growth - growth.reciprocal())
        return residuals.clamp(self.offsets[0], self.offsets[-1])

    def can_stretch(self, other: "Support", coarsely: bool) -> bool:
        """Its level must have this one's shape. Unless `coarsely`, they must be as fine."""
        shift = other.level.constant - self.level.constant
        alike = abs(shift) < self.scale and 1 / MOVE_GAIN < other.scale / self.scale < MOVE_GAIN
        return self.level.weights.equal(other.level.weights) and (alike or coarsely)

    def stretched_to(self, other: "Support") -> "Support":
        """This level and scale, with the other's reach."""
        shift = other.level.constant - self.level.constant
        return Support(self.level, other.offsets + shift, self.scale)

    def state(self) -> State:
        return {"level": self.level.state(), "offsets": self.offsets, "scale": self.scale}

    def restored(self, state: State) -> "Support":
        """Another, on this one's device."""
        # A checkpoint with no scale is of a categorical critic, to which it makes no difference.
        parts = Level.restored(state["level"]), state["offsets"], state.get("scale", 1.0)
        return Support(*parts).to(self.offsets.device)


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
        low, high = tails.min().item(), tails.max().item()
        # The middle fifth decides where some states have far smaller stakes than the rest.
        width = min((bulk[-1] - bulk[0]).item() / 2, 10 * (bulk[11] - bulk[7]).item())
        # Returns that are mostly one value must still leave atoms for the others.
        deviation = (body - bulk.median()).abs().mean().item()
        magnitude = max((body + level(returns.observations)).abs().max().item(), high - low)
        scale = max(width, deviation / 50, FINEST * magnitude, SMALLEST_SCALE)
        return cls(level, low, high, bulk, scale)

    @property
    def cost(self) -> float:
        return self.scale * LEVEL_GAINS[self.level.order]

    def place(self, atoms: int, possible: Range) -> Support:
        """Atoms even across the bulk and ever wider beyond it, as sinh is.

        One rare disaster would leave evenly spaced atoms too coarse for all ordinary returns.
        """
        centre = self.bulk.median().item()
        padding = PADDING * max(self.high - self.low, 2 * self.scale)
        least, most = self._limits(possible)
        ends = max(self.low - padding, least), min(self.high + padding, most)
        first, last = (math.asinh((end - centre) / self.scale) for end in ends)
        even = torch.linspace(first, last, atoms, dtype=torch.float64, device=self.bulk.device)
        # The centre goes into the level, so that float32 keeps the offsets apart.
        level = deepcopy(self.level)
        level.constant += centre
        return Support(level, (self.scale * even.sinh()).float(), self.scale)

    def fits(self, support: Support, possible: Range) -> bool:
        first, last = self._offsets_of(support)[[0, -1]].tolist()
        least, most = self._limits(possible)
        rounding = FINEST * (last - first)
        return bool(
            first - rounding <= max(self.low, least) and min(self.high, most) <= last + rounding
        )

    def spacing(self, support: Support) -> float:
        """The mean gap between atoms where the bulk lies."""
        below, _ = bracket(self.bulk, self._offsets_of(support))
        return support.offsets.diff()[below].mean().item()

    def _limits(self, possible: Range) -> Range:
        """Shared atoms stop where returns must. Noise beyond that would outweigh small risks."""
        least, most = (bound - self.level.constant for bound in possible)
        usable = (
            self.level.order == 0
            and least < min(most, self.high + self.scale)
            and most > self.low - self.scale
        )
        return (least, most) if usable else UNBOUNDED

    def _offsets_of(self, support: Support) -> Tensor:
        """From this level, which differs from the support's by a constant at most."""
        return support.offsets + (support.level.constant - self.level.constant)


def wider_support(current: Support, returns: Returns, possible: Range) -> Support:
    """In the same units, and with a reach that does not clip these returns."""
    extent = Extent.measure(current.level, returns)
    if extent.fits(current, possible):
        return current
    return current.stretched_to(extent.place(len(current.offsets), possible))


def better_support(
    current: Support, returns: Returns, possible: Range, samples: int, only_if_clipped: bool = False
) -> Support | None:
    """A new support, if the current one clips these returns or is needlessly coarse.

    The returns were drawn, with repeats, from so many `samples`.
    """
    kept = Extent.measure(current.level, returns)
    if only_if_clipped and kept.fits(current, possible):
        return None
    states = returns.observations
    means = risk.mean(returns.values.double(), returns.probabilities.double())
    levels = (
        level.fit(states, means, torch.zeros_like(means), states)
        for level in candidate_levels(states, samples)
    )
    fresh = min((Extent.measure(level, returns) for level in levels), key=lambda e: e.cost)
    if fresh.cost * MOVE_GAIN < kept.cost:
        return fresh.place(len(current.offsets), possible)
    moved = kept.place(len(current.offsets), possible)
    if kept.fits(current, possible) and kept.spacing(current) < MOVE_GAIN * kept.spacing(moved):
        return None
    return moved
