"""Tries a model all over the range that it was trained on, before it may answer anyone."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tailwise.decisions import Decisions, EpisodeStep, Floats
from tailwise.errors import BadBundle
from tailwise.objectives import MEAN, ChanceAbove, CVaR, MeanVariance, VaR
from tailwise.policy import LocalPolicy
from tailwise.spaces import Box, Space

ROWS = 256
# Large observations get fewer rows.
MOST_NUMBERS = 2**20
TIMINGS = 5
_OBJECTIVES = [MEAN, CVaR(0.1), VaR(0.1), MeanVariance(0.1), ChanceAbove(0)]


class Costs(NamedTuple):
    """CPU seconds for a call of one row."""

    decision: float
    episode_step: float


def probe(policy: LocalPolicy) -> Costs:
    """Refuses a model that gives what is no distribution or no action. It also warms it."""
    manifest, random = policy.manifest, np.random.default_rng(0)
    rows = _observations(manifest.observation_space, random)
    objectives = [_OBJECTIVES[row % len(_OBJECTIVES)] for row in range(len(rows))]
    steps = random.integers(manifest.horizon or 1, size=len(rows))
    try:
        _check(policy.act_batch(rows, objectives, steps=steps), manifest.action_space)
        single = _seconds(partial(policy.act, rows[0], CVaR(0.1), step=0))
        if not manifest.plan:
            return Costs(single, single)
        episodes = [EpisodeStep()] * len(rows)
        for _ in range(min(manifest.horizon or 2, 2)):
            decisions = policy.act_batch(rows, objectives, episodes=episodes)
            _check(decisions, manifest.action_space)
            episodes = [EpisodeStep(progress.token, 0.0) for progress in decisions.progress]
        return Costs(single, _seconds(partial(policy.act, rows[0], episode=EpisodeStep())))
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise BadBundle(f"it fails within the range that it was trained on: {error}") from None


def _observations(space: Space, random: np.random.Generator) -> Floats:
    """Both ends of the range, and draws from between."""
    if isinstance(space, Box):
        count = min(max(MOST_NUMBERS // space.size, len(_OBJECTIVES)), ROWS)
        drawn = random.uniform(space.low, space.high, (count - 2, space.size))
        return np.vstack([space.low, space.high, drawn]).astype(np.float32)
    return np.linspace([space.start], [space.start + space.n - 1], ROWS, dtype=np.float32).round()


def _check(decisions: Decisions, actions: Space) -> None:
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
