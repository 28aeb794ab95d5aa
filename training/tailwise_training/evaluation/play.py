"""Plays one episode on each copy of an environment, with all their decisions batched."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise.decisions import Doubles
from tailwise.errors import TailwiseError
from tailwise.inputs import LARGEST_REWARD
from tailwise_training.environments import Copies, Seen
from tailwise_training.evaluation.statistics import SUM_ROUNDING

# For an environment with no time limit of its own: at least, and at most.
MOST_STEPS = 1000, 10_000
NEGLIGIBLE_WEIGHT = 1e-4


class Turn(NamedTuple):
    """The episodes that have taken `step` steps, and what the last of those paid each."""

    step: int
    rows: NDArray[np.intp]
    seen: Seen
    rewards: Doubles

    def where(self, kept: NDArray[np.bool_]) -> "Turn":
        return Turn(self.step, self.rows[kept], self.seen.where(kept), self.rewards[kept])


class Games(NamedTuple):
    # Discounted, and not.
    returns: Doubles
    totals: Doubles
    steps: int
    # Where episodes stood that a time limit cut, and that had not terminated.
    cut: list[Turn]


def longest_episode(envs: Copies, discount: float, horizon: int | None) -> int:
    if limit := horizon or envs.limit:
        return limit
    fading = math.log(NEGLIGIBLE_WEIGHT, discount) if 0 < discount < 1 else discount * 1e9
    return int(np.clip(fading, *MOST_STEPS))


def play(
    choose: Callable[[Turn], NDArray[Any]],
    envs: Copies,
    seeds: Sequence[int],
    discount: float,
    most_steps: float = math.inf,
) -> Games:
    """The seeds fix the episodes, and every random generator is afterwards as it was before."""
    with envs.set_apart(seeds[0]):
        return _played(choose, envs, seeds, discount, most_steps)


def _played(
    choose: Callable[[Turn], NDArray[Any]],
    envs: Copies,
    seeds: Sequence[int],
    discount: float,
    most_steps: float,
) -> Games:
    returns, totals, steps, cut = np.zeros(len(seeds)), np.zeros(len(seeds)), 0, []
    gross = np.zeros(len(seeds))
    turn = Turn(0, np.arange(len(seeds)), envs.reset(seeds), np.zeros(len(seeds)))
    while len(rows := turn.rows):
        seen, rewards, terminated, truncated = envs.step(choose(turn), rows)
        if not (usable := np.abs(rewards) <= LARGEST_REWARD).all():
            raise TailwiseError(
                f"the environment gave the reward {rewards[~usable][0]} on seed "
                f"{seeds[rows[~usable][0]]}. Fix it: every reward must be a finite float32."
            )
        returns[rows] += discount**turn.step * rewards
        totals[rows] += rewards
        gross[rows] += np.abs(discount**turn.step * rewards)
        steps += len(rows)
        turn = Turn(turn.step + 1, rows, seen, rewards)
        stopped = (truncated | (turn.step >= most_steps)) & ~terminated
        if stopped.any():
            cut.append(turn.where(stopped))
        turn = turn.where(~(stopped | terminated))
    # 0.1 + 0.2 − 0.3 is not above 0. An objective forgives rounding only in proportion to a value.
    returns[np.abs(returns) <= SUM_ROUNDING * gross] = 0
    return Games(returns, totals, steps, cut)
