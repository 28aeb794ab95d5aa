"""Plays one episode on each copy of an environment, with all their decisions batched."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import SyncVectorEnv
from numpy.typing import NDArray

from tailwise.decisions import Doubles
from tailwise.errors import TailwiseError
from tailwise.inputs import LARGEST_REWARD


class Turn(NamedTuple):
    """The episodes that have taken `step` steps, and what the last of those paid each."""

    step: int
    rows: NDArray[np.intp]
    observations: NDArray[Any]
    rewards: Doubles

    def where(self, kept: NDArray[np.bool_]) -> "Turn":
        return Turn(self.step, self.rows[kept], self.observations[kept], self.rewards[kept])


class Games(NamedTuple):
    # Discounted, and not.
    returns: Doubles
    totals: Doubles
    steps: int
    # Where episodes stood that a time limit cut, and that had not terminated.
    cut: list[Turn]


def play(
    choose: Callable[[Turn], NDArray[Any]],
    envs: SyncVectorEnv,
    seeds: Sequence[int],
    discount: float,
    most_steps: float = math.inf,
) -> Games:
    returns, totals, steps, cut = np.zeros(len(seeds)), np.zeros(len(seeds)), 0, []
    first = [env.reset(seed=seed)[0] for env, seed in zip(envs.envs, seeds, strict=False)]
    turn = Turn(0, np.arange(len(seeds)), np.array(first), np.zeros(len(seeds)))
    while len(rows := turn.rows):
        results = (envs.envs[row].step(a)[:4] for row, a in zip(rows, choose(turn), strict=True))
        observations, rewards, terminated, truncated = map(np.array, zip(*results, strict=True))
        if not (usable := np.abs(rewards) <= LARGEST_REWARD).all():
            raise TailwiseError(
                f"the environment gave the reward {rewards[~usable][0]} on seed "
                f"{seeds[rows[~usable][0]]}. Fix it: every reward must be a finite float32."
            )
        returns[rows] += discount**turn.step * rewards
        totals[rows] += rewards
        steps += len(rows)
        turn = Turn(turn.step + 1, rows, observations, rewards)
        stopped = (truncated | (turn.step >= most_steps)) & ~terminated
        if stopped.any():
            cut.append(turn.where(stopped))
        turn = turn.where(~(stopped | terminated))
    return Games(returns, totals, steps, cut)
