"""Gives a share of the calls to a canary. An episode's token keeps it on its side."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise import tokens
from tailwise.decisions import Decision, Decisions, Progress
from tailwise.server.catalog import Route
from tailwise.server.questions import Answer, Question


def sides_for(route: Route, question: Question) -> list[bool]:
    """Whether the canary answers: for the whole request, or for each of its episodes."""
    if route.canary is None:
        return [False]
    return [
        tokens.is_for_canary(token) if token else random.random() < route.share
        for token in [step.token for step in question.episodes] or [b""]
    ]


def answer(
    route: Route, sides: list[bool], question: Question, before_part: Callable[[], None]
) -> Answer:
    if route.canary is None or not any(sides):
        return question.ask(route.main.policy, before_part)
    # Each is asked every row, so that an error names the row as the caller counts it.
    theirs = _marked(question.ask(route.canary.policy, before_part))
    if all(sides):
        return theirs
    ours = question.ask(route.main.policy, before_part)
    assert isinstance(ours, Decisions)
    assert isinstance(theirs, Decisions)
    return _joined(ours, theirs, np.array(sides))


def _marked(answer: Answer) -> Answer:
    def mark(progress: Progress) -> Progress:
        return progress._replace(token=tokens.for_canary(progress.token))

    if isinstance(answer, Decision):
        return replace(answer, progress=answer.progress and mark(answer.progress))
    return replace(answer, progress=tuple(map(mark, answer.progress)))


def _joined(main: Decisions, canary: Decisions, sides: NDArray[np.bool_]) -> Decisions:
    """The version with fewer atoms gets more at its top, with no mass."""
    atoms = max(main.values.shape[1], canary.values.shape[1])

    def widened(side: Decisions) -> list[NDArray[Any]]:
        extra = (0, 0), (0, atoms - side.values.shape[1])
        padded = np.pad(side.values, extra, "edge"), np.pad(side.probabilities, extra)
        return [side.actions, *padded, side.scores, side.extrapolated]

    actions, values, probabilities, scores, extrapolated = (
        np.where(sides, theirs.T, ours.T).T
        for ours, theirs in zip(widened(main), widened(canary), strict=True)
    )
    each = [canary if side else main for side in sides]
    return replace(
        main,
        actions=actions,
        values=values,
        probabilities=probabilities,
        scores=scores,
        extrapolated=extrapolated,
        progress=tuple(side.progress[row] for row, side in enumerate(each)),
        versions=tuple(side.version for side in each),
    )
