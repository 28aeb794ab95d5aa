"""An episode's first target. It is all that an objective's level decides."""

import torch
from torch import Tensor

from tailwise import risk
from tailwise_training.planning.curves import FARTHEST, SAFE_SHORTFALL, Curves, by_utility
from tailwise_training.planning.grid import Grid

# VaR falls off a cliff if the chance of a miss is underestimated, so it keeps two margins: this
# many deviations of one episode's hit or miss, and off a lattice this many cells, for the blur.
CHANCE_MARGIN = 0.04
BLUR_MARGIN = 1.5

# The values and the probabilities of acting for the mean.
Neutral = tuple[Tensor, Tensor]


def first_targets(
    grid: Grid, best: Curves, neutral: Neutral, utilities: Tensor, levels: Tensor, patience: float
) -> Tensor:
    """[rows, 1], from the best actions' curves, and α or λ in cells.

    No true plan scores under acting for the mean. One that expects to, by more than `patience`
    spreads, is badly learnt there. Its target is then put out of reach, which acts for the mean.
    """
    best, shares = best.map(lambda curve: curve[:, 0]), levels.clamp(1e-6, 1.0)
    slack = patience * grid.spread
    for_cvar, cvar = _for_cvar(grid, best.shortfall, shares)
    for_var = _for_var(grid, best.miss, shares)
    aversions = levels.clamp(1e-12, 1e12)
    for_variance, mean_variance = _for_mean_variance(best, aversions)
    leads = by_utility(
        utilities,
        risk.cvar(*neutral, shares)[:, None] - cvar - slack,
        # VaR's margins may also give up more than its plan gains.
        risk.chance_above(*neutral, for_var + 1)[:, None] - (1 - shares),
        risk.mean_variance(*neutral, aversions)[:, None] - mean_variance - slack,
    )
    targets = by_utility(utilities, for_cvar, for_var, for_variance)
    return torch.where(leads > 0, 1e3 * FARTHEST * (grid.last - grid.first), targets)


def _for_cvar(grid: Grid, shortfall: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """CVaR α = max over b of b − E[max(b − G, 0)]/α (Rockafellar and Uryasev, 2000)."""
    scaled = shares * grid.points - shortfall.clamp(min=SAFE_SHORTFALL * grid.spread)
    point = scaled.argmax(1, keepdim=True)
    return grid.points[point], scaled.gather(1, point) / shares


def _for_var(grid: Grid, miss: Tensor, shares: Tensor) -> Tensor:
    """VaR α exceeds every b with Pr(G ≤ b) < α."""
    margin = torch.minimum(CHANCE_MARGIN * (shares * (1 - shares)).sqrt(), shares / 2)
    missed = (miss >= shares - margin).float().cumsum(1)
    last_met = grid.points[((missed == 0).sum(1, keepdim=True) - 1).clamp(min=0)]
    return last_met + (0.5 if grid.on_lattice else -BLUR_MARGIN)


def _for_mean_variance(best: Curves, aversions: Tensor) -> tuple[Tensor, Tensor]:
    """E[G] − λ·Var[G] = max over b of b − λ·E[(G − b)²] − 1/(4λ), at b = E[G] + 1/(2λ)."""
    scores = best.mean - aversions * best.variance
    point = scores.argmax(1, keepdim=True)
    return best.mean.gather(1, point) + 0.5 / aversions, scores.gather(1, point)
