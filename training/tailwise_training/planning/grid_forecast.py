"""The categorical forecast. Its atoms are the plan's targets, so it can lean on the plan's odds."""

import torch
from torch import Tensor, nn

from tailwise.planning import Utility
from tailwise_training.distributions import categorical
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.layers import Linear
from tailwise_training.planning.forecast import Forecast, Question
from tailwise_training.planning.grid import Grid
from tailwise_training.planning.plan import FEATURES
from tailwise_training.representations.categorical import DISTANCE_WEIGHT

# Atoms this many cells from the target also get a logit for that distance.
NEAR = 24


class GridForecast(Forecast):
    def __init__(self, body: nn.Module, grid: Grid) -> None:
        super().__init__(body, grid, len(grid.points))
        self.head = Linear(FEATURES, len(grid.points))
        self.near = Linear(FEATURES, 2 * NEAR + 1)
        self.correction = Linear(FEATURES, 1)

    def forward(self, question: Question) -> Atoms:
        return Atoms(self.grid.points, self._logits(question).softmax(-1))

    def target(self, returns: Atoms) -> Tensor:
        values, probabilities = returns
        below, share = (part.expand_as(probabilities) for part in self.grid.bracket(values))
        return categorical.spread(probabilities, below, share, self.atoms)

    def loss(self, question: Question, target: Tensor) -> Tensor:
        return categorical.loss(self._logits(question), target, DISTANCE_WEIGHT)

    def _logits(self, question: Question) -> Tensor:
        grid, features = self.grid, self.features(question)
        utilities = question.utilities
        targets = question.targets.clamp(grid.first, grid.last)
        # A plan piles returns up against its target, wherever on the grid that lies.
        distances = (grid.points - targets[..., None] + 0.49).floor().clamp(-NEAR, NEAR)
        places = (distances + NEAR).long().expand(-1, features.shape[1], -1)
        logits = self.head(features) + self.near(features).gather(-1, places)
        short = (distances < (utilities == Utility.MISS)[..., None]).float()
        shift = self._shift(features, logits, short, question)
        shifted: Tensor = logits + shift[..., None] * short
        return shifted

    def _shift(self, features: Tensor, logits: Tensor, short: Tensor, question: Question) -> Tensor:
        """Sets the odds of falling short to the plan's own figure, times a learnt correction.

        A softmax leaves a trace of mass everywhere, and over many steps that adds up to a tail.
        """
        odds = self.planned_odds(question)
        masses = logits.softmax(-1)
        below, above = ((masses * side).sum(-1) + 1e-12 for side in (short, 1 - short))
        shift = (odds * above / below).log() + self.correction(features)[..., 0]
        return torch.where(question.utilities == Utility.SQUARE, 0, shift)
