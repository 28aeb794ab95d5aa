"""The plan: for each action and target b, the least expected cost of the return G against b.

Those costs obey a Bellman equation in b′ = (b − r)/γ, as risk measures do not (Bäuerle and Ott,
2011). Targets and curves are in a grid's cells, from the state's origin.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tailwise.planning import Utility
from tailwise_training.planning.grid import Grid

FEATURES = 128
SHORTFALL_WEIGHT = 3.0
# The curves: E[max(b − G, 0)]; Pr(G ≤ b); and E[G] and Var[G] where E[(G − b)²] is least.
SHORTFALL, MISS, MEAN, VARIANCE = range(4)

# Below these a target counts as safe, so that noise in a cost of zero picks no action.
SAFE_SHORTFALL = 3e-4
SAFE_MISS = 2e-3
# What one spread of mean return is worth against each cost. It breaks ties, and near ties.
EARNING = 3e-3
# In widths of the grid. Further off, the rest of the return is too small to matter to a variance.
FARTHEST = 100.0


class Plan(nn.Module):
    """`body` maps observations and actions to [1, rows, actions, FEATURES]."""

    def __init__(self, body: nn.Module, grid: Grid) -> None:
        super().__init__()
        self.body, self.grid = body, grid
        self.head = nn.Linear(FEATURES, 4 * len(grid.points), device=grid.points.device)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            rising = (1.7 * grid.points / grid.spread).clamp(-8, 8)
            self.head.bias.copy_(torch.cat([rising, rising, 0 * rising, 0 * rising]))

    def forward(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        """The curves, [rows, actions, 4, points]."""
        return self.curves(self.outputs(observations, actions))

    def outputs(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        outputs: Tensor = self.head(self.body(observations, actions)[0]).unflatten(-1, (4, -1))
        return outputs

    def curves(self, outputs: Tensor) -> Tensor:
        slopes, miss, mean, variance = outputs.unbind(-2)
        points, spread = self.grid.points, self.grid.spread
        # The shortfall's slope in b is a probability.
        gaps = torch.cat([points[1:2] - points[:1], points[1:] - points[:-1]])
        shortfall = (slopes.sigmoid() * gaps).cumsum(-1)
        variance = spread**2 * variance.clamp(max=20).exp()
        return torch.stack([shortfall, miss.sigmoid(), spread * mean, variance], -2)

    def loss(self, observations: Tensor, actions: Tensor, wanted: Tensor) -> Tensor:
        """Against [rows, 4, points] samples of the curves. Each term is least at their mean.

        Errors count for more where a cost is small, since that is where a tail is decided.
        """
        outputs = self.outputs(observations, actions[:, None])[:, 0]
        spread = self.grid.spread
        shortfall, _, mean, variance = self.curves(outputs).unbind(1)
        doubt = (variance.detach() / spread**2 + 0.01).rsqrt()
        squares = wanted[:, VARIANCE] + (wanted[:, MEAN] - mean.detach()).square()
        terms = (
            SHORTFALL_WEIGHT
            * (shortfall - wanted[:, SHORTFALL]).square()
            / (shortfall.detach().clamp(max=spread) + 1e-3 * spread)
            / spread
            + functional.binary_cross_entropy_with_logits(
                outputs[:, MISS], wanted[:, MISS], reduction="none"
            )
            + doubt * ((mean - wanted[:, MEAN]) / spread).square() / 2
            + doubt * (variance - squares * outputs[:, VARIANCE]) / spread**2 / 2
        )
        return terms.mean()


def read(grid: Grid, curves: Tensor, targets: Tensor) -> Tensor:
    """[rows, actions, 4, points] at [rows, n] targets, on the grid or off: [rows, actions, 4, n]."""
    below, share = (part[:, None, None] for part in grid.bracket(targets))
    below = below.expand(-1, curves.shape[1], 4, -1)
    lower, upper = curves.gather(-1, below), curves[..., 1:].gather(-1, below)
    shortfall, miss, mean, variance = lower.lerp(upper, share).unbind(2)
    targets = targets[:, None]
    # No return lies beyond the grid. That anchors the miss, which no discount shrinks.
    reachable = targets >= grid.first
    shortfall = reachable * (shortfall + (targets - grid.last).clamp(min=0))
    miss = torch.where(targets > grid.last, 1.0, reachable * miss)
    return torch.stack([shortfall, miss, mean, variance], 2)


def costs(grid: Grid, curves: Tensor, targets: Tensor, means: Tensor) -> Tensor:
    """What ranks the actions for each utility, [rows, actions, utilities, n]. Least is best.

    `curves` are read at the [rows or 1, n] `targets`. `means` are the critic's, [rows, actions].
    """
    shortfall, miss, mean, variance = curves.unbind(2)
    forgone = EARNING * (means.amax(1, keepdim=True) - means)[..., None] / grid.spread
    each = {
        Utility.SHORTFALL: (shortfall / grid.spread).clamp(min=SAFE_SHORTFALL) + forgone,
        Utility.MISS: miss.clamp(SAFE_MISS, 1 - SAFE_MISS) + forgone,
        # E[(G − b)²] less b², which all actions share and which would swamp their differences.
        Utility.SQUARE: variance + mean * (mean - 2 * targets[:, None]),
    }
    return torch.stack([each[utility] for utility in Utility], 2)


def settled(grid: Grid, utilities: Tensor, targets: Tensor) -> Tensor:
    """Where the target is so far off that all that is left to do is to earn."""
    slack = (utilities == Utility.SQUARE) * (FARTHEST * (grid.last - grid.first))
    return (targets < grid.first - slack) | (targets > grid.last + slack)


def of_best_actions(
    grid: Grid, curves: Tensor, means: Tensor, masks: Tensor | None = None
) -> Tensor:
    """At each point, the curves of the action that its utility picks there: [rows, 1, 4, points]."""
    each = costs(grid, curves, grid.points[None], means)
    if masks is not None:
        each = torch.where(masks[:, :, None, None], each, torch.inf)
    # Several times quicker than argmin and gather, which torch does not vectorise on this axis.
    best = (each == each.amin(1, keepdim=True)).float()
    best = best / best.sum(1, keepdim=True)
    return (torch.cat([best, best[:, :, -1:]], 2) * curves).sum(1, keepdim=True)


def after_reward(
    points: Tensor, grid: Grid, later: Tensor, gains: Tensor, discounts: Tensor
) -> Tensor:
    """The Bellman backup of [rows, 1, 4, points] curves on `grid` in the next state, to `points`.

    The return is gains + discounts·(the next state's return), each from its own origin.
    """
    ahead, going_on = points - gains, discounts > 0
    targets = next_targets(points, gains, discounts)
    shortfall, miss, mean, variance = read(grid, later, targets)[:, 0].unbind(1)
    return torch.stack(
        [
            torch.where(going_on, discounts * shortfall, ahead.clamp(min=0)),
            # A return on the point itself is a miss, whichever way float32 rounds it.
            torch.where(going_on, miss, ahead > -0.01),
            gains + discounts * mean,
            discounts**2 * variance,
        ],
        1,
    )


def next_targets(targets: Tensor, gains: Tensor, discounts: Tensor) -> Tensor:
    return (targets - gains) / torch.where(discounts > 0, discounts, 1)


def averaged(samples: Tensor) -> Tensor:
    """The curves of an even mixture: [rows, outcomes, 4, points] to [rows, 4, points]."""
    mixed = samples.mean(1)
    mixed[:, VARIANCE] += (samples[:, :, MEAN] - mixed[:, None, MEAN]).square().mean(1)
    return mixed
