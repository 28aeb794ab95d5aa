"""Gives a share of the calls to a canary. An episode's token keeps it on its side."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise import tokens
from tailwise.decisions import Decision, Decisions, Progress
from tailwise.server.catalog import Route, Served
from tailwise.server.questions import Answer, Question


def choose(route: Route, question: Question) -> tuple[Served, ...]:
    """Who answers. New episodes in a batch join those under way, so two are seldom needed."""
    if route.canary is None:
        return (route.main,)
    sides = {tokens.is_for_canary(step.token) for step in question.episodes if step.token}
    chosen = sorted(sides) or [random.random() < route.share]
    return tuple(route.canary if side else route.main for side in chosen)


def answer(
    route: Route, chosen: tuple[Served, ...], question: Question, before_part: Callable[[], None]
) -> Answer:
    # Each is asked every row, so that an error names the row as the caller counts it.
    first, *second = (question.ask(served.policy, before_part) for served in chosen)
    if not second:
        return first if chosen[0] is route.main else _marked(first)
    theirs = _marked(second[0])
    assert isinstance(first, Decisions)
    assert isinstance(theirs, Decisions)
    sides = np.array([tokens.is_for_canary(step.token) for step in question.episodes])
    return _joined(first, theirs, sides)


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
        return [side.actions, *padded, side.scores]

    actions, values, probabilities, scores = (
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
        progress=tuple(side.progress[row] for row, side in enumerate(each)),
        versions=tuple(side.version for side in each),
    )
