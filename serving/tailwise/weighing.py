"""Scores every action of a single decision, and finds the best."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise import risk
from tailwise.decisions import Doubles, Floats, Progress
from tailwise.errors import TailwiseError
from tailwise.heap import keep_freed_blocks
from tailwise.inputs import all_finite
from tailwise.masks import Mask
from tailwise.objectives import Objective
from tailwise.planning import resolved
from tailwise.runtime import Runtime

# So many atoms fit the cache as they are scored.
PART_ATOMS = 200_000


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
        keep_freed_blocks(8)

    def weigh(self, rows: Floats, objectives: list[Objective], masks: Mask | None) -> Weighed:
        values, probabilities, *proposals = self._runtime.run(rows)
        self.check_finite(probabilities, values, *proposals)
        self.check_finite(each := scores(objectives, values, probabilities))
        ranked = each if masks is None else np.where(masks, each, -np.inf)
        best, from_the_end = ranked.argmax(1), ranked[:, ::-1].argmax(1)
        if set((best + from_the_end).tolist()) != {ranked.shape[1] - 1}:
            best = _break_ties(objectives, values, probabilities, ranked)
        return Weighed(values, probabilities, proposals[0] if proposals else None, each, best)

    def check_finite(self, *arrays: NDArray[Any]) -> None:
        if not all(map(all_finite, arrays)):
            raise TailwiseError(
                f"{self._model} gave an action or a distribution that is not finite. "
                "The model is faulty: serve another version."
            )


def _break_ties(
    objectives: list[Objective], values: Floats, probabilities: Floats, ranked: Doubles
) -> NDArray[np.intp]:
    """By the mean; but first by a coarser tail at a level where all tie on the lowest atom."""
    keys = [-risk.mean(values, probabilities), -ranked]
    if (coarser := list(map(resolved, objectives))) != objectives:
        keys.insert(1, -scores(coarser, values, probabilities))
    return np.asarray(np.lexsort(keys)[:, 0])


def scores(
    objectives: list[Objective], values: NDArray[Any], probabilities: NDArray[Any]
) -> Doubles:
    """With one objective for all rows, or one for each."""
    if probabilities.size > PART_ATOMS and len(probabilities) > 1:
        each_row = (
            scores([objectives[row % len(objectives)]], values[row % len(values), None], own[None])
            for row, own in enumerate(probabilities)
        )
        return np.concatenate(list(each_row))
    if len(objectives) == 1:
        return np.asarray(objectives[0].score(values, probabilities))
    kinds = [type(objective) for objective in objectives]
    levels = np.array([objective.level for objective in objectives])[:, None, None]
    if len(set(kinds)) == 1:
        return np.asarray(kinds[0].measure(values, probabilities, levels))
    each = np.empty(probabilities.shape[:-1])
    for kind in set(kinds):
        rows = np.flatnonzero([own is kind for own in kinds])
        each[rows] = kind.measure(values[rows % len(values)], probabilities[rows], levels[rows])
    return each
