"""What a served policy really earns, to set beside what it forecasts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv
from numpy.typing import NDArray

from tailwise.decisions import Distribution
from tailwise.interface import Policy
from tailwise.objectives import MEAN, Objective
from tailwise_training.environment import open_envs
from tailwise_training.tasks.solver import Doubles

COPIES = 500


def episode_totals(
    policy: Policy, env_id: str, seeds: Sequence[int], objective: Objective = MEAN
) -> Doubles:
    """The undiscounted return of one episode for each seed."""

    def choose(observations: list[Any]) -> NDArray[Any]:
        return policy.act_batch(observations, objective).actions

    with open_envs(env_id, min(len(seeds), COPIES)) as envs:
        starts = range(0, len(seeds), COPIES)
        return np.concatenate([play(choose, envs, seeds[i : i + COPIES]) for i in starts])


def play(
    choose: Callable[[list[Any]], NDArray[Any]],
    envs: SyncVectorEnv,
    seeds: Sequence[int],
    discount: float = 1.0,
    most_steps: float = math.inf,
) -> Doubles:
    """The return of one episode for each seed, on a copy each."""
    returns, step = np.zeros(len(seeds)), 0
    live = {row: envs.envs[row].reset(seed=seed)[0] for row, seed in enumerate(seeds)}
    while live and step < most_steps:
        for row, action in zip(list(live), choose(list(live.values())), strict=True):
            live[row], reward, terminated, truncated, _ = envs.envs[row].step(action)
            returns[row] += discount**step * float(reward)
            if terminated or truncated:
                del live[row]
        step += 1
    return returns


def wasserstein(forecast: Distribution, values: Doubles, probabilities: Doubles) -> float:
    """∫ |F − G| dz, between a forecast and the returns that followed."""
    points = np.concatenate([forecast.values, values])
    order = points.argsort()
    difference = np.concatenate([forecast.probabilities, -probabilities])[order].cumsum()
    return float(np.abs(difference[:-1]) @ np.diff(points[order]))
