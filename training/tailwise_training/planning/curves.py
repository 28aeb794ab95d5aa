"""The least expected cost of the return G against a target b, and its Bellman equation.

Those costs obey one, with the next target at (b − r)/γ, as risk measures do not (Bäuerle and Ott,
2011). Returns and targets are in a grid's cells, from the state's origin.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tailwise.planning import Utility
from tailwise_training.planning.grid import Grid

# Below these a target counts as safe, so that noise in a cost of zero picks no action.
SAFE_SHORTFALL = 3e-4
SAFE_MISS = 2e-3
# What one spread of mean return is worth against each cost. It breaks ties, and near ties.
EARNING = 3e-3
# In widths of the grid. Further off, the rest of the return is too small to matter to a variance.
FARTHEST = 100.0


class Curves(NamedTuple):
    """Each is [rows, actions, targets], under the policy that makes its own cost least."""

    # E[max(b − G, 0)]
    shortfall: Tensor
    # Pr(G ≤ b)
    miss: Tensor
    # E[G] and Var[G], where E[(G − b)²] is least. In this form that cost extrapolates exactly.
    mean: Tensor
    variance: Tensor

    def map(self, change: Callable[[Tensor], Tensor]) -> "Curves":
        return Curves(*map(change, self))


def read(grid: Grid, curves: Curves, targets: Tensor) -> Curves:
    """Curves on the grid's points, at [rows, n] targets, which may lie off the grid."""
    below, share = (part[:, None] for part in grid.bracket(targets))
    below = below.expand(-1, curves.miss.shape[1], -1)

    def between_points(curve: Tensor) -> Tensor:
        lower = curve.gather(2, below)
        return lower + share * (curve[..., 1:].gather(2, below) - lower)

    shortfall, miss, mean, variance = curves.map(between_points)
    # No return lies beyond the grid. That anchors the miss, which no discount shrinks.
    reachable, beyond = (targets >= grid.first).float(), (targets - grid.last).clamp(min=0)
    shortfall = reachable[:, None] * shortfall + beyond[:, None]
    miss = torch.maximum(reachable[:, None] * miss, beyond.sign()[:, None])
    return Curves(shortfall, miss, mean, variance)


def costs(grid: Grid, curves: Curves, targets: Tensor, means: Tensor) -> list[Tensor]:
    """What ranks the actions, for each Utility in order. Least is best.

    `curves` are read at the [rows or 1, n] `targets`. `means` are the critic's, [rows, actions].
    """
    forgone = EARNING * (means.amax(1, keepdim=True) - means)[..., None] / grid.spread
    return [
        (curves.shortfall / grid.spread).clamp(min=SAFE_SHORTFALL) + forgone,
        curves.miss.clamp(SAFE_MISS, 1 - SAFE_MISS) + forgone,
        # E[(G − b)²] less b², which all actions share and which would swamp their differences.
        curves.variance + curves.mean * (curves.mean - 2 * targets[:, None]),
    ]


def by_utility(utilities: Tensor, shortfall: Tensor, miss: Tensor, square: Tensor) -> Tensor:
    for_tails = torch.where(utilities == Utility.SHORTFALL, shortfall, miss)
    return torch.where(utilities == Utility.SQUARE, square, for_tails)


def settled(grid: Grid, utilities: Tensor, targets: Tensor) -> Tensor:
    """Where the target is so far off that all that is left to do is to earn."""
    slack = (utilities == Utility.SQUARE) * (FARTHEST * (grid.last - grid.first))
    far: Tensor = (targets < grid.first - slack) | (targets > grid.last + slack)
    return far


def best_actions(
    grid: Grid, curves: Curves, means: Tensor, masks: Tensor | None = None
) -> list[Tensor]:
    """For each Utility, weights that sum to 1 over the actions that it picks at each point."""
    weights = []
    for cost in costs(grid, curves, grid.points[None], means):
        allowed = cost if masks is None else torch.where(masks[..., None], cost, torch.inf)
        # Several times quicker than argmin and gather, which torch does not vectorise on this axis.
        best = (allowed == allowed.amin(1, keepdim=True)).float()
        weights.append(best / best.sum(1, keepdim=True))
    return weights


def of_best_actions(
    grid: Grid, curves: Curves, means: Tensor, masks: Tensor | None = None
) -> Curves:
    shortfall, miss, square = best_actions(grid, curves, means, masks)
    pairs = zip((shortfall, miss, square, square), curves, strict=True)
    return Curves(*((weights * curve).sum(1, keepdim=True) for weights, curve in pairs))


def next_targets(targets: Tensor, gains: Tensor, discounts: Tensor) -> Tensor:
    return (targets - gains) / torch.where(discounts > 0, discounts, 1)


def backup(points: Tensor, grid: Grid, later: Curves, gains: Tensor, discounts: Tensor) -> Curves:
    """From one action's curves on `grid` in the next state, to the curves at `points` in this.

    The return is gains + discounts·(the next state's return). Both are [rows, 1].
    """
    then = read(grid, later, next_targets(points, gains, discounts))
    gains, discounts = gains[..., None], discounts[..., None]
    ahead, ended = points - gains, (discounts == 0).float()
    return Curves(
        discounts * then.shortfall + ended * ahead.clamp(min=0),
        # A return on the point itself is a miss, whichever way float32 rounds it.
        (1 - ended) * then.miss + ended * (ahead > -0.01),
        gains + discounts * then.mean,
        discounts**2 * then.variance,
    )


def within(points: Tensor, curves: Curves, least: Tensor, most: Tensor) -> Curves:
    """Held to what they can be when every return lies within these [rows, 1] limits."""
    least, most = least[..., None], most[..., None]
    return curves._replace(
        shortfall=curves.shortfall.clamp(points - most, (points - least).clamp(min=0)),
        miss=curves.miss.clamp((points > most + 0.01).float(), (points > least - 0.01).float()),
        mean=curves.mean.clamp(least, most),
    )


def averaged(samples: Curves, rows: int) -> Curves:
    """The curves of `rows` even mixtures, each of a run of consecutive samples."""
    runs = samples.map(lambda curve: curve.reshape(rows, -1, curve.shape[-1]))
    mixed = runs.map(lambda curve: curve.mean(1, keepdim=True))
    between = (runs.mean - mixed.mean).square().mean(1, keepdim=True)
    return mixed._replace(variance=mixed.variance + between)
