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


def first_targets(
    grid: Grid, best: Curves, neutral: tuple[Tensor, Tensor], utilities: Tensor, levels: Tensor
) -> Tensor:
    """[rows, 1], from the best actions' curves, and α or λ in cells.

    `neutral` holds the values and the probabilities of acting for the mean.
    """
    points = grid.points
    shortfall, miss, mean, variance = best.map(lambda curve: curve[:, 0])

    # CVaR α = max over b of b − E[max(b − G, 0)]/α (Rockafellar and Uryasev, 2000).
    shortfall = shortfall.clamp(min=SAFE_SHORTFALL * grid.spread)
    for_cvar = points[(levels.clamp(min=1e-6) * points - shortfall).argmax(1, keepdim=True)]

    # VaR α exceeds every b with Pr(G ≤ b) < α.
    shares = levels.clamp(max=1)
    margin = torch.minimum(CHANCE_MARGIN * (shares * (1 - shares)).sqrt(), shares / 2)
    missed = (miss >= shares - margin).float().cumsum(1)
    for_var = points[((missed == 0).sum(1, keepdim=True) - 1).clamp(min=0)]
    for_var = for_var + (0.5 if grid.on_lattice else -BLUR_MARGIN)
    # Where the margins give up more than planning gains, aim below the grid: act for the mean.
    outdone = risk.chance_above(*neutral, for_var + 1) > 1 - shares[:, 0]
    for_var = torch.where(outdone[:, None], -FARTHEST * (grid.last - grid.first), for_var)

    # E[G] − λ·Var[G] = max over b of b − λ·E[(G − b)²] − 1/(4λ), at b = E[G] + 1/(2λ).
    aversions = levels.clamp(1e-12, 1e12)
    point = (mean - aversions * variance).argmax(1, keepdim=True)
    return by_utility(utilities, for_cvar, for_var, mean.gather(1, point) + 0.5 / aversions)
