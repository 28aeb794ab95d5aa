"""An episode's first target. It is all that an objective's level decides."""

import torch
from torch import Tensor

from tailwise import risk
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.planning.curves import FARTHEST, SAFE_SHORTFALL, Curves, by_utility
from tailwise_training.planning.grid import Grid

# VaR falls off a cliff if the chance of a miss is underestimated, so it keeps two margins: this
# many deviations of one episode's hit or miss, and off a lattice this many cells, for the blur.
CHANCE_MARGIN = 0.04
BLUR_MARGIN = 1.5


def first_targets(
    grid: Grid, best: Curves, neutral: Atoms, utilities: Tensor, levels: Tensor
) -> Tensor:
    """[rows, 1], from the best actions' curves, the return of acting for the mean, and α or λ."""
    best, shares = best.map(lambda curve: curve[:, 0]), levels.clamp(1e-6, 1.0)
    return by_utility(
        utilities,
        _for_cvar(grid, best.shortfall, shares),
        _for_var(grid, best.miss, neutral, shares),
        _for_mean_variance(best, levels.clamp(1e-12, 1e12)),
    )


def _for_cvar(grid: Grid, shortfall: Tensor, shares: Tensor) -> Tensor:
    """CVaR α = max over b of b − E[max(b − G, 0)]/α (Rockafellar and Uryasev, 2000)."""
    scaled = shares * grid.points - shortfall.clamp(min=SAFE_SHORTFALL * grid.spread)
    return grid.points[scaled.argmax(1, keepdim=True)]


def _for_var(grid: Grid, miss: Tensor, neutral: Atoms, shares: Tensor) -> Tensor:
    """VaR α exceeds every b with Pr(G ≤ b) < α."""
    margin = torch.minimum(CHANCE_MARGIN * (shares * (1 - shares)).sqrt(), shares / 2)
    missed = (miss >= shares - margin).float().cumsum(1)
    last_met = grid.points[((missed == 0).sum(1, keepdim=True) - 1).clamp(min=0)]
    targets = last_met + (0.5 if grid.on_lattice else -BLUR_MARGIN)
    # Where the margins give up more than planning gains, aim below the grid: act for the mean.
    outdone = risk.chance_above(*neutral, targets + 1)[:, None] > 1 - shares
    return torch.where(outdone, -FARTHEST * (grid.last - grid.first), targets)


def _for_mean_variance(best: Curves, aversions: Tensor) -> Tensor:
    """E[G] − λ·Var[G] = max over b of b − λ·E[(G − b)²] − 1/(4λ), at b = E[G] + 1/(2λ)."""
    point = (best.mean - aversions * best.variance).argmax(1, keepdim=True)
    return best.mean.gather(1, point) + 0.5 / aversions
