"""The distribution of the return when an action is taken and the plan is followed from there."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailwise.planning import Utility
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.layers import Linear
from tailwise_training.planning.grid import Grid
from tailwise_training.planning.plan import FEATURES

# Knots of the two codes of a target. The coarse one lets neighbouring targets learn together.
COARSE_KNOTS = 17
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
    """Its returns are in cells from the state's origin. `body` is as a plan's."""

    def __init__(self, body: nn.Module, grid: Grid, atoms: int) -> None:
        super().__init__()
        self.body, self.grid, self.atoms = body, grid, atoms
        self.fine = _TargetCode(len(grid.points))
        self.coarse = _TargetCode(COARSE_KNOTS)
        self.hints = Linear(HINTS, FEATURES)
        self.joint = nn.Sequential(
            nn.LayerNorm(FEATURES), nn.ReLU(), Linear(FEATURES, FEATURES), nn.ReLU()
        )

    @abstractmethod
    def forward(self, question: Question) -> Atoms:
        """[rows, n, atoms]."""

    @abstractmethod
    def target(self, returns: Atoms) -> Tensor:
        """What `loss` needs of [rows, n or 1, atoms] distributions."""

    @abstractmethod
    def loss(self, question: Question, target: Tensor) -> Tensor: ...

    def features(self, question: Question) -> Tensor:
        observations, actions, utilities, targets, curves, means = question
        grid = self.grid
        along = grid.position(targets) / (len(grid.points) - 1)
        targets = targets.clamp(grid.first, grid.last)
        features: Tensor = self.joint(
            self.body(observations, actions)[0]
            + self.fine(utilities, along)
            + self.coarse(utilities, along)
            + self.hints(self._hints(targets, curves, means))
        )
        return features

    def planned_odds(self, question: Question) -> Tensor:
        """Of falling short, from the plan's chance of a miss or the size of its shortfall."""
        shortfall, miss, *_ = question.curves.unbind(-1)
        chance = miss.clamp(_TINY, 1 - _TINY)
        size = (shortfall / self.grid.spread).clamp(min=_TINY)
        return torch.where(question.utilities == Utility.MISS, chance / (1 - chance), size)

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
