"""An episode's first target. It is all that an objective's level decides."""

import torch
from torch import Tensor

from tailwise.planning import Utility
from tailwise_training.planning.grid import Grid
from tailwise_training.planning.plan import MEAN, MISS, SAFE_SHORTFALL, SHORTFALL, VARIANCE

# VaR falls off a cliff if the chance of a miss is underestimated, so it keeps two margins: this
# many deviations of one episode's hit or miss, and off a lattice this many cells, for the blur.
CHANCE_MARGIN = 0.04
BLUR_MARGIN = 1.5


def first_targets(grid: Grid, curves: Tensor, utilities: Tensor, levels: Tensor) -> Tensor:
    """From the best actions' [rows, 4, points] curves, and α or λ in cells: all [rows, 1]."""
    points = grid.points

    # CVaR α = max over b of b − E[max(b − G, 0)]/α (Rockafellar and Uryasev, 2000).
    shortfall = curves[:, SHORTFALL].clamp(min=SAFE_SHORTFALL * grid.spread)
    for_cvar = points[(levels.clamp(min=1e-6) * points - shortfall).argmax(1, keepdim=True)]

    # VaR α exceeds every b with Pr(G ≤ b) < α.
    shares = levels.clamp(max=1)
    margin = torch.minimum(CHANCE_MARGIN * (shares * (1 - shares)).sqrt(), shares / 2)
    missed = (curves[:, MISS] >= shares - margin).float().cumsum(1)
    for_var = points[((missed == 0).sum(1, keepdim=True) - 1).clamp(min=0)]
    for_var = for_var + (0.5 if grid.on_lattice else -BLUR_MARGIN)

    # E[G] − λ·Var[G] = max over b of b − λ·E[(G − b)²] − 1/(4λ), at b = E[G] + 1/(2λ).
    aversions = levels.clamp(1e-12, 1e12)
    best = (curves[:, MEAN] - aversions * curves[:, VARIANCE]).argmax(1, keepdim=True)
    for_variance = curves[:, MEAN].gather(1, best) + 0.5 / aversions

    for_tails = torch.where(utilities == Utility.SHORTFALL, for_cvar, for_var)
    return torch.where(utilities == Utility.SQUARE, for_variance, for_tails)
