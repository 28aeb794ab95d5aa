"""Tries a model all over the range that it was trained on, before it may answer anyone."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tailwise.decisions import Decisions, EpisodeStep, Floats
from tailwise.errors import BadBundle
from tailwise.masks import mask_columns
from tailwise.objectives import MEAN, ChanceAbove, CVaR, MeanVariance, VaR
from tailwise.policy import LocalPolicy
from tailwise.spaces import ActionSpace, Box, Space

ROWS = 256
# Large observations, and many actions, get fewer rows.
MOST_NUMBERS, MOST_CANDIDATES = 2**20, 2**15
TIMINGS = 2
_OBJECTIVES = [MEAN, CVaR(0.1), VaR(0.1), MeanVariance(0.1), ChanceAbove(0)]


class Cost(NamedTuple):
    """In CPU seconds."""

    call: float
    row: float

    def of(self, rows: int) -> float:
        return self.call + self.row * (rows - 1)


class Costs(NamedTuple):
    decision: Cost
    episode_step: Cost


def probe(policy: LocalPolicy) -> Costs:
    """Refuses a model that gives what is no distribution or no action. It also warms it."""
    manifest, random = policy.manifest, np.random.default_rng(0)
    candidates = len(manifest.examples[0].means)
    rows = _observations(manifest.observation_space, random, MOST_CANDIDATES // candidates)
    if own_mask := mask_columns(manifest.observation_space, manifest.action_space):
        rows[:, own_mask] = 1
    objectives = [_OBJECTIVES[row % len(_OBJECTIVES)] for row in range(len(rows))]

    def tried(**given: Any) -> Decisions:
        decisions = policy.act_batch(rows, objectives, **given)
        _check(decisions, manifest.action_space)
        return decisions

    def cost(**given: Any) -> Cost:
        """Of what has been tried, since a first run takes several times as long."""

        def seconds(count: int) -> float:
            first = {name: column[:count] for name, column in given.items()}
            return _seconds(partial(policy.act_batch, rows[:count], objectives[:count], **first))

        many = len(rows) // 4 + 1
        return Cost(seconds(1), seconds(many) / many)

    try:
        tried(steps=(steps := random.integers(manifest.horizon or 1, size=len(rows))))
        single = cost(steps=steps)
        if not manifest.plan:
            return Costs(single, single)
        opened = tried(episodes=(episodes := [EpisodeStep()] * len(rows)))
        if manifest.horizon != 1:
            episodes = [EpisodeStep(progress.token, 0.0) for progress in opened.progress]
            tried(episodes=episodes)
        return Costs(single, cost(episodes=episodes))
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise BadBundle(f"it fails within the range that it was trained on: {error}") from None


def _observations(space: Space, random: np.random.Generator, most: int) -> Floats:
    """Both ends of the range, and draws from between."""
    count = max(min(MOST_NUMBERS // space.size, most, ROWS), len(_OBJECTIVES))
    columns = space.columns
    drawn = random.uniform(columns.low, columns.high, (count - 2, space.size))
    rows = np.vstack([columns.low, columns.high, drawn])
    return np.where(columns.whole, rows.round(), rows).astype(np.float32)


def _check(decisions: Decisions, actions: ActionSpace) -> None:
    masses = decisions.probabilities
    if not ((masses >= 0).all() and np.allclose(masses.sum(1), 1, atol=1e-3)):
        raise ValueError("its probabilities are negative, or do not sum to 1")
    if not (np.diff(decisions.values) >= 0).all():
        raise ValueError("its values do not ascend")
    if isinstance(actions, Box) and actions.outside(decisions.actions).any():
        raise ValueError("its actions are out of bounds")


def _seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(TIMINGS):
        started = time.thread_time()
        call()
        times.append(time.thread_time() - started)
    return min(times)
