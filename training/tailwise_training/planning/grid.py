"""The targets that a plan is learnt for. They are also the forecast's atoms."""

import math
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from tailwise_training.archive import State
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.support import MOVE_GAIN, Extent, Returns, Support
from tailwise_training.lattice import lattice_unit

# Even cells on each side of the origin: usually, and at the least and most on a lattice.
CORE, FEWEST, MOST = 64, 24, 80
# How many times wider the core is than the middle 90% of returns.
CORE_WIDTH = 1.5
# Beyond the core each cell is this much wider than the last, as a rate.
GROWTH = 0.15


class Grid(nn.Module):
    """Targets are counted in cells from a state's origin: evenly in a core, and ever wider beyond.

    Where all rewards are multiples of one `unit`, it is a whole number of cells. A target then
    lands on a grid point after every reward, and no interpolation blurs the edge of a threshold.
    """

    points: Tensor

    def __init__(
        self, level: Level, cell: float, unit: float | None, core: int, reach: tuple[float, float]
    ) -> None:
        super().__init__()
        self.level, self.cell, self.unit, self.core = level, cell, unit, core
        self.reach, self.on_lattice = reach, unit is not None
        self.below, above = (
            core + 1 + math.ceil(math.log1p(GROWTH * max(end - core, 0)) / GROWTH) for end in reach
        )
        counts = torch.arange(-self.below, above + 1.0, device=level.weights.device)
        inner = counts.clamp(-core, core)
        wings = (GROWTH * (counts - inner).abs()).expm1() / GROWTH
        self.register_buffer("points", inner + counts.sign() * wings)
        self.first, self.last = self.points[[0, -1]].tolist()
        # About one deviation of the returns, in cells.
        self.spread = core / 3

    @classmethod
    def covering(cls, support: Support, returns: Returns, rewards: Tensor | None) -> Self:
        """Fine across the bulk of `returns`. `rewards` are given where they add up undiscounted."""
        extent = Extent.measure(support.level, returns)
        first, last = support.offsets[[0, -1]].tolist()
        least, median, most = extent.bulk[[0, len(extent.bulk) // 2, -1]].tolist()
        # The scale is less than the bulk's where most returns are far smaller than the rest.
        middle = median if most - least > 2.001 * extent.scale else (least + most) / 2
        width = CORE_WIDTH * extent.scale
        low, high = max(middle - width, first), min(middle + width, last)
        centre, half = (low + high) / 2, max(high - low, extent.scale) / 2
        finest = 0.7 * half / MOST
        unit = None if rewards is None else lattice_unit(rewards.cpu().numpy(), finest)
        cell = unit / math.ceil(FEWEST * unit / half) if unit else half / CORE
        level = deepcopy(support.level)
        level.constant += centre
        reach = (centre - first) / cell, (last - centre) / cell
        return cls(level, cell, unit, min(round(half / cell), MOST), reach)

    def state(self) -> State:
        sizes = {name: getattr(self, name) for name in ("cell", "unit", "core", "reach")}
        return {"level": self.level.state(), "sizes": sizes}

    def restored(self, state: State) -> "Grid":
        """Another, on this one's device."""
        return Grid(Level.restored(state["level"]), **state["sizes"]).to(self.points.device)

    def origin(self, observations: Tensor) -> Tensor:
        """In cells, [rows or 1, 1]."""
        origin: Tensor = self.level(observations) / self.cell
        return origin.round() if self.on_lattice else origin

    def position(self, targets: Tensor) -> Tensor:
        """The index of the point at each target, with a fraction where it lies between two."""
        inner = targets.clamp(-self.core, self.core)
        wings = (GROWTH * (targets - inner).abs()).log1p() / GROWTH
        return (inner + targets.sign() * wings + self.below).clamp(0, len(self.points) - 1)

    def bracket(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For each target, the index of the point below it and how far it lies towards the next."""
        below = self.position(targets).long().clamp(max=len(self.points) - 2)
        lower, upper = (
            points.index_select(0, below.flatten()).view_as(targets)
            for points in (self.points, self.points[1:])
        )
        return below, ((targets - lower) / (upper - lower)).clamp(0, 1)

    def serves_for(self, fresh: "Grid", observations: Tensor, coarsely: bool) -> bool:
        """Whether it reaches about as far as a fresh grid and, unless `coarsely`, is as fine."""
        ratio = fresh.cell / self.cell
        shifts = fresh.origin(observations) * ratio - self.origin(observations)
        shift, slack = shifts.mean().item(), 0.1 * (self.last - self.first)
        reaches = (
            shift + fresh.first * ratio > self.first - slack
            and shift + fresh.last * ratio < self.last + slack
        )
        resolves = (
            math.isclose(self.unit or 0, fresh.unit or 0, rel_tol=1e-4)
            and 1 / MOVE_GAIN < fresh.core * ratio / self.core < MOVE_GAIN
            and shifts.abs().mean().item() < self.core / 2
        )
        return reaches and (coarsely or resolves)
