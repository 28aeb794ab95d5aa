"""Measures of whole episodes: exact on the tabular tasks, and sampled elsewhere."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from benchmarks.report import Measured
from benchmarks.variants import Variant
from tailwise import ChanceAbove, CVaR, Mean, MeanVariance, Objective, Policy, VaR, risk
from tailwise.results import Scope
from tailwise_training.environments import Source, open_envs
from tailwise_training.evaluation import statistics
from tailwise_training.evaluation.sampling import Sample, Sampler
from tailwise_training.tasks import solver
from tailwise_training.tasks.tabular import TABULAR_TASKS, TabularTask

CVARS = [CVaR(level) for level in (0.05, 0.1, 0.25, 0.5)]
VARS = [VaR(0.1), VaR(0.2)]
AVERSIONS = 0.05, 0.2
# The least gain of any cell, and of the average over a task's cells.
GAINS = {"cvar": (0.7, 0.9), "mean-variance": (0.7, 0.9), "var": (0, 0.6), "chance-above": (0, 0.8)}
# Exact values that are equal differ by rounding.
EQUAL = 1e-9


def neutral_moments(task: TabularTask) -> tuple[float, float]:
    """The best mean, and the spread."""
    neutral = solver.exact_returns(task, solver.neutral_rule(task))
    return float(risk.mean(*neutral)), float(np.sqrt(risk.variance(*neutral)))


def sample(
    policy: Policy, episodes: int, objective: Objective, scope: Scope = "decision"
) -> Sample:
    about = policy.describe()
    source = Source.of(policy, about.environment)
    with open_envs(source, min(episodes, 500), about.horizon) as envs:
        return Sampler(policy, envs).sample(objective, scope, range(episodes))


def tabular_episodes(variant: Variant, policy: Policy) -> Measured:
    task, unit = variant.task, variant.reward_scale
    best, spread = neutral_moments(task)
    objectives: list[Objective] = [*CVARS, *VARS, *(MeanVariance(a / unit) for a in AVERSIONS)]
    objectives += [ChanceAbove(solver.optimum_value(task, var) - unit / 2) for var in VARS]
    gains, errors, misses, chances = defaultdict(list), [], [], []
    for objective in objectives:
        realised = solver.episode_returns(task, policy, objective, variant.observation_scale)
        first, ours = policy.episode(objective).act([0, 0]), objective.score(*realised)
        errors.append(statistics.wasserstein(first.distribution, *realised) / spread)
        if objective in CVARS:
            misses.append(abs(first.score - ours) / spread)
        if isinstance(objective, ChanceAbove):
            chances.append(abs(first.score - ours))
        neutral = solver.neutral_value(task, objective)
        possible = solver.optimum_value(task, objective) - neutral
        if possible > EQUAL * spread:
            gains[objective.name].append(round((ours - neutral) / possible, 9))
            yield (
                f"gain, {objective}",
                gains[objective.name][-1],
                {"least": GAINS[objective.name][0]},
            )
        else:
            floor = {"least": 0.0} if objective in VARS else {}
            yield f"spreads over neutral, {objective}", round((ours - neutral) / spread, 9), floor
    for name, cells in gains.items():
        yield f"average gain, {name}", fmean(cells), {"least": GAINS[name][1]}
    yield "episodes' worst forecast error", max(errors), {"most": 0.1}
    yield "episodes' worst CVaR score error", max(misses), {"most": 0.1}
    yield "episodes' worst error of a chance", max(chances), {}
    safe = ChanceAbove(solver.neutral_value(task, VaR(0.001)) - unit)
    earned = risk.mean(*solver.episode_returns(task, policy, safe, variant.observation_scale))
    yield "mean shortfall with a safe target", (best - earned) / spread, {"most": 0.1}


def continuous_betting_episodes(policy: Policy) -> Measured:
    """Against Betting's exact values, which its own optimum can only exceed."""
    task, gains = TABULAR_TASKS["Betting"], []
    for objective in CVARS:
        returns = sample(policy, 20_000, objective, "episode").returns
        ours, neutral = (
            statistics.estimate(objective, returns),
            solver.neutral_value(task, objective),
        )
        gains.append((ours.value - neutral) / (solver.optimum_value(task, objective) - neutral))
        yield f"episodes' {objective}", ours.value, {"least": 0.4} if objective.level == 0.5 else {}
    yield "average gain, cvar", fmean(gains), {"least": 0.8}
    yield "episodes' mean", sample(policy, 20_000, Mean(), "episode").returns.mean(), {"least": 7}


def outside(episodes: int, must_gain: bool, policy: Policy) -> Measured:
    """CVaR at 0.1 of the discounted return, with the ends of its 95% interval."""
    tail = CVaR(0.1)
    samples = {
        "neutral": sample(policy, episodes, Mean()),
        "repeated": sample(policy, episodes, tail),
        "whole episode": sample(policy, episodes, tail, "episode"),
    }
    for name, played in samples.items():
        for part, value in statistics.estimate(tail, played.returns):
            yield f"{name}, {part}", value, {}
        yield f"{name}, undiscounted mean", played.totals.mean(), {}
    yield "whole episode, forecast", samples["whole episode"].forecast.score(tail), {}
    gain = statistics.gain(tail, samples["whole episode"].returns, samples["neutral"].returns)
    floors = {"high": {"least": 0.0}} | ({"low": {"least": EQUAL}} if must_gain else {})
    for part, value in gain:
        yield f"gain over neutral, {part}", value, floors.get(part, {})
