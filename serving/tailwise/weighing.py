"""Scores every action of a single decision, and finds the best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise import risk
from tailwise.decisions import Doubles, Floats, Progress
from tailwise.errors import TailwiseError
from tailwise.inputs import Mask
from tailwise.objectives import Mean, Objective
from tailwise.runtime import Runtime


class Weighed(NamedTuple):
    """The graph's outputs, each action's score [rows, actions], and each row's best [rows]."""

    values: Floats
    probabilities: Floats
    proposals: Floats | None
    scores: Doubles
    best: NDArray[np.intp]
    progress: Sequence[Progress] = ()

    def of_best(self) -> tuple[Floats, Floats, Doubles]:
        """The values, the probabilities and the score of every row's best action."""
        best = np.arange(len(self.best)), self.best
        values = np.broadcast_to(self.values, self.probabilities.shape)[best]
        return values, self.probabilities[best], self.scores[best]


class Weigher:
    def __init__(self, runtime: Runtime, model: str) -> None:
        self._runtime, self._model = runtime, model

    def weigh(self, rows: Floats, objectives: list[Objective], masks: Mask | None) -> Weighed:
        values, probabilities, *proposals = self._runtime.run(rows)
        precise = values.astype(np.float64), probabilities.astype(np.float64)
        means = risk.mean(*precise)
        self.check_finite(means, *proposals)
        each = scores(objectives, *precise, means)
        ranked = each if masks is None else np.where(masks, each, -np.inf)
        best = np.lexsort((-means, -ranked))[:, 0]
        return Weighed(values, probabilities, proposals[0] if proposals else None, each, best)

    def check_finite(self, means: Doubles, proposals: Floats | None = None) -> None:
        """Any NaN or infinity in a distribution reaches its mean."""
        if not (
            math.isfinite(np.vdot(means, means))
            and (proposals is None or np.isfinite(proposals).all())
        ):
            raise TailwiseError(
                f"{self._model} gave an action or a distribution that is not finite. "
                "The model is faulty: serve another version."
            )


def scores(
    objectives: list[Objective], values: Doubles, probabilities: Doubles, means: Doubles
) -> Doubles:
    """With one objective for all rows, or one for each."""
    if len(objectives) == 1:
        (objective,) = objectives
        return means if isinstance(objective, Mean) else objective.score(values, probabilities)
    kinds = np.array([type(objective) for objective in objectives])
    levels = np.array([objective.level for objective in objectives])[:, None, None]
    each = means.copy()
    for kind in set(kinds) - {Mean}:
        rows = np.flatnonzero(kinds == kind)
        each[rows] = kind.measure(values[rows % len(values)], probabilities[rows], levels[rows])
    return each
