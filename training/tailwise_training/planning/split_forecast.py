"""The forecast of a representation that learns its own values."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from tailwise.planning import Utility
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.support import Support
from tailwise_training.layers import quiet_linear
from tailwise_training.planning.forecast import Forecast, Question
from tailwise_training.planning.grid import Grid
from tailwise_training.planning.plan import FEATURES
from tailwise_training.representations import Representation

# In cells. Atoms keep clear of the cut, so that rounding takes none across it or the target.
CLEARANCE = 0.05
# A side is learnt as if it were certain, down to this chance.
RARE = 0.02


class _Cut(NamedTuple):
    """Each is [rows, n, 1]."""

    place: Tensor
    # Of a return below it.
    log_odds: Tensor


class SplitForecast(Forecast):
    """The chance of falling short of the target, and the representation on each side of it.

    A plan piles returns up against its target. One set of quantiles blurs that pile across it,
    and then forecasts 0.65 for a chance of 0.80.
    """

    def __init__(self, body: nn.Module, grid: Grid, like: Representation) -> None:
        super().__init__(body, grid, like.atoms)
        counts = like.atoms // 2, like.atoms - like.atoms // 2
        self.below, self.above = (type(like)(FEATURES, count) for count in counts)
        self.correction = quiet_linear(FEATURES, 1)
        self.support = Support(Level.flat(grid.points.device), grid.points, 2 * grid.spread)

    def forward(self, question: Question) -> Atoms:
        features = self.features(question)
        place, log_odds = self._cut(question, features)
        below, above = self.below(features, self.support), self.above(features, self.support)
        values = (
            below.values.minimum(place - 2 * CLEARANCE),
            above.values.maximum(place + CLEARANCE),
        )
        masses = (
            log_odds.sigmoid() * below.probabilities,
            (-log_odds).sigmoid() * above.probabilities,
        )
        return Atoms(torch.cat(values, -1), torch.cat(masses, -1))

    def target(self, returns: Atoms) -> Tensor:
        return torch.cat(returns, -1)

    def loss(self, question: Question, target: Tensor) -> Tensor:
        features, (values, probabilities) = self.features(question), target.chunk(2, -1)
        place, log_odds = self._cut(question, features)
        fallen, short = probabilities * (values < place), log_odds.detach().sigmoid()
        loss = binary_cross_entropy_with_logits(log_odds, fallen.sum(-1, keepdim=True))
        sides = (self.below, fallen, short), (self.above, probabilities - fallen, 1 - short)
        for head, masses, chance in sides:
            own = head.target(Atoms(values, masses / (chance + RARE)), self.support)
            loss = loss + head.loss(features, own)
        return loss

    def _cut(self, question: Question, features: Tensor) -> _Cut:
        """A return on the target misses it, and has no shortfall. A square is cut at its mean."""
        grid, utilities, means = self.grid, question.utilities, question.curves[..., 2]
        edges = question.targets + torch.where(utilities == Utility.MISS, CLEARANCE, -CLEARANCE)
        square = utilities == Utility.SQUARE
        place = torch.where(square, means, edges).clamp(grid.first - 1, grid.last + 1)
        planned = torch.where(square, 0, self.planned_odds(question).log())
        return _Cut(place[..., None], planned[..., None] + self.correction(features))
