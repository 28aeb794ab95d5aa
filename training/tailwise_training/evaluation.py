"""What a served policy really earns, to set beside what it forecasts."""

from collections.abc import Sequence

import numpy as np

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
    totals = np.zeros(len(seeds))
    with open_envs(env_id, min(len(seeds), COPIES)) as envs:
        for start in range(0, len(seeds), COPIES):
            live = dict(zip(range(start, len(seeds)), envs.envs, strict=False))
            observations = {row: env.reset(seed=seeds[row])[0] for row, env in live.items()}
            while live:
                decisions = policy.act_batch([observations[row] for row in live], objective)
                for row, action in zip(list(live), decisions.actions, strict=True):
                    observations[row], reward, terminated, truncated, _ = live[row].step(action)
                    totals[row] += float(reward)
                    if terminated or truncated:
                        del live[row]
    return totals


def wasserstein(forecast: Distribution, values: Doubles, probabilities: Doubles) -> float:
    """∫ |F − G| dz, between a forecast and the returns that followed."""
    points = np.concatenate([forecast.values, values])
    order = points.argsort()
    difference = np.concatenate([forecast.probabilities, -probabilities])[order].cumsum()
    return float(np.abs(difference[:-1]) @ np.diff(points[order]))
