"""The distribution of the return when an action is taken and the plan is followed from there."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailwise.planning import Utility
from tailwise_training.agents.layers import Linear
from tailwise_training.planning.grid import Grid
from tailwise_training.planning.plan import FEATURES

# Knots of the two codes of a target. The coarse one lets neighbouring targets learn together.
COARSE_KNOTS = 17
# Atoms this many cells from the target also get a logit for that distance.
NEAR = 24
HINTS = 6
_TINY = 1e-6


class Question(NamedTuple):
    """A row has n actions or one, and n targets or one. No actions means all discrete ones."""

    observations: Tensor
    actions: Tensor | None
    utilities: Tensor
    targets: Tensor
    # What the plan, [rows, n, 4], and the critic, [rows, n], expect.
    curves: Tensor
    means: Tensor


class Forecast(nn.Module):
    """Logits over the grid's points. `body` is as a plan's."""

    def __init__(self, body: nn.Module, grid: Grid) -> None:
        super().__init__()
        self.body, self.grid = body, grid
        self.fine = _TargetCode(len(grid.points))
        self.coarse = _TargetCode(COARSE_KNOTS)
        self.hints = Linear(HINTS, FEATURES)
        self.joint = nn.Sequential(
            nn.LayerNorm(FEATURES), nn.ReLU(), Linear(FEATURES, FEATURES), nn.ReLU()
        )
        self.head = Linear(FEATURES, len(grid.points))
        self.near = Linear(FEATURES, 2 * NEAR + 1)
        self.correction = Linear(FEATURES, 1)

    def forward(self, question: Question) -> Tensor:
        """[rows, n, points]."""
        observations, actions, utilities, targets, curves, means = question
        grid = self.grid
        along = grid.position(targets) / (len(grid.points) - 1)
        targets = targets.clamp(grid.first, grid.last)
        features = self.joint(
            self.body(observations, actions)[0]
            + self.fine(utilities, along)
            + self.coarse(utilities, along)
            + self.hints(self._hints(targets, curves, means))
        )
        # A plan piles returns up against its target, wherever on the grid that lies.
        distances = (grid.points - targets[..., None] + 0.49).floor().clamp(-NEAR, NEAR)
        places = (distances + NEAR).long().expand(-1, features.shape[1], -1)
        logits = self.head(features) + self.near(features).gather(-1, places)
        short = (distances < (utilities == Utility.MISS)[..., None]).float()
        shift = self._shift(features, logits, short, utilities, curves)
        shifted: Tensor = logits + shift[..., None] * short
        return shifted

    def _shift(
        self, features: Tensor, logits: Tensor, short: Tensor, utilities: Tensor, curves: Tensor
    ) -> Tensor:
        """Sets the odds of falling short to the plan's own figure, times a learnt correction.

        A softmax leaves a trace of mass everywhere, and over many steps that adds up to a tail.
        """
        shortfall, miss, *_ = curves.unbind(-1)
        chance = miss.clamp(_TINY, 1 - _TINY)
        size = (shortfall / self.grid.spread).clamp(min=_TINY)
        odds = torch.where(utilities == Utility.MISS, chance / (1 - chance), size)
        masses = logits.softmax(-1)
        below, above = ((masses * side).sum(-1) + 1e-12 for side in (short, 1 - short))
        shift = (odds * above / below).log() + self.correction(features)[..., 0]
        return torch.where(utilities == Utility.SQUARE, 0, shift)

    def _hints(self, targets: Tensor, curves: Tensor, means: Tensor) -> Tensor:
        shortfall, miss, mean, variance = curves.unbind(-1)
        spread = self.grid.spread
        hints = [
            ((means - targets) / spread).tanh(),
            (means / spread / 3).tanh(),
            (shortfall / spread + 1e-3).log().clamp(max=2) / 4,
            2 * miss - 1,
            (mean / spread / 3).tanh(),
            (variance / spread**2 + 1e-3).log() / 4,
        ]
        return torch.stack(hints, -1)


class _TargetCode(nn.Module):
    """A learnt vector for each utility and knot, and a straight line between knots."""

    def __init__(self, knots: int) -> None:
        super().__init__()
        self.knots = knots
        self.table = nn.Embedding(len(Utility) * knots, FEATURES)
        nn.init.normal_(self.table.weight, std=0.1)

    def forward(self, utilities: Tensor, along: Tensor) -> Tensor:
        place = along * (self.knots - 1)
        below = place.long().clamp(max=self.knots - 2)
        lower, upper = (self.table(utilities * self.knots + below + step) for step in (0, 1))
        code: Tensor = lower + (place - below)[..., None] * (upper - lower)
        return code
