"""Scores of sampled returns with their intervals, and how far a forecast lies from the returns."""

import math
from collections.abc import Callable

import numpy as np
from scipy import stats

from tailwise import risk
from tailwise.decisions import Distribution, Doubles, Floats
from tailwise.objectives import ChanceAbove, CVaR, Objective, UpperCVaR, VaR
from tailwise.results import Estimate

CONFIDENCE = 0.95
RESAMPLES = 1000
# Resamples beyond each end of an interval.
FEWEST_OUTSIDE = 10
# Sums of the same rewards in another order differ by less than this share.
SUM_ROUNDING = 1e-12
RANK_DRAWS = 16
# Quantiles gather about a likely return. Within this share of the middle half, they are one atom.
SAME_ATOM = 0.02
# With fewer episodes in the part that an objective looks at, an interval would mislead.
FEWEST_IN_TAIL = 20


def episodes_needed(objective: Objective) -> int:
    share = 1.0
    if isinstance(objective, CVaR | VaR):
        share = objective.level
    elif isinstance(objective, UpperCVaR):
        share = 1 - objective.level
    if isinstance(objective, VaR):
        # Its interval also needs a few episodes above it.
        share = min(share, 4 * (1 - objective.level))
    return math.ceil(round(FEWEST_IN_TAIL / max(share, 1e-12), 6))


def estimate(objective: Objective, returns: Doubles) -> Estimate:
    """Exact intervals for VaR and chances. For the rest, the percentile bootstrap."""
    value = _scorer(objective, returns)(np.ones(len(returns)))
    if len(returns) < episodes_needed(objective):
        return Estimate(value=value)
    if isinstance(objective, ChanceAbove):
        # From the score, which knows that 0.1 + 0.2 is not above 0.3.
        above = round(value * len(returns))
        low, high = stats.binomtest(above, len(returns)).proportion_ci(CONFIDENCE)
    elif isinstance(objective, VaR):
        test = stats.quantile_test(returns, p=objective.level)
        low, high = test.confidence_interval(CONFIDENCE)
    else:
        low, high = _bootstrap(_scorer(objective, returns), len(returns))
    return Estimate(value=value, low=low, high=high)


def gain(
    objective: Objective, returns: Doubles, baseline: Doubles, confidence: float = CONFIDENCE
) -> Estimate:
    """How much more `returns` score. Episodes of one seed are resampled together."""
    ours, theirs = _scorer(objective, returns), _scorer(objective, baseline)
    value = ours(np.ones(len(returns))) - theirs(np.ones(len(returns)))
    if len(returns) < episodes_needed(objective):
        return Estimate(value=value)
    if np.allclose(returns, baseline, rtol=SUM_ROUNDING, atol=0):
        return Estimate(value=0, low=0, high=0)
    low, high = _bootstrap(lambda counts: ours(counts) - theirs(counts), len(returns), confidence)
    return Estimate(value=value, low=low, high=high)


def wasserstein(forecast: Distribution, values: Doubles, weights: Doubles | None = None) -> float:
    """∫ |F − G| dz, between a forecast and the returns that followed."""
    given = forecast.probabilities.astype(np.float64)
    return float(stats.wasserstein_distance(forecast.values, values, given, weights))


def ranks(
    values: Floats, probabilities: Floats, returns: Doubles, random: np.random.Generator
) -> Doubles:
    """Draws of each return's quantile in its own forecast: even on [0, 1] if those are right.

    A return goes to the atom on either side, by nearness as in training, and then to a random
    place within that atom's mass. Otherwise a likely return would look like a bad forecast.
    """
    rows, returns = np.arange(len(returns))[:, None], returns[:, None]
    sides, places = random.random((2, len(rows), RANK_DRAWS))
    below = (values[:, 1:-1] <= returns).sum(1, keepdims=True)
    lower, upper = values[rows, below], values[rows, below + 1]
    atoms = below + (returns - lower > sides * (upper - lower))
    apart = values[:, None] - values[rows, atoms][..., None]
    first, third = (risk.value_at_risk(values, probabilities, share) for share in (0.25, 0.75))
    near = SAME_ATOM * (third - first)[:, None, None]
    shares = probabilities / probabilities.sum(1, keepdims=True, dtype=np.float64)
    under, within = (
        (side * shares[:, None]).sum(-1) for side in (apart < -near, abs(apart) <= near)
    )
    return np.asarray(under + (1 - places) * within)


def _scorer(objective: Objective, returns: Doubles) -> Callable[[Doubles], float]:
    """From how many times each episode counts, to the score."""
    values, places = np.unique(returns, return_inverse=True)
    return lambda counts: float(objective.score(values, np.bincount(places, counts, len(values))))


def _bootstrap(
    statistic: Callable[[Doubles], float], episodes: int, confidence: float = CONFIDENCE
) -> tuple[float, float]:
    random = np.random.default_rng(0)
    resamples = max(RESAMPLES, round(2 * FEWEST_OUTSIDE / (1 - confidence)))
    draws = (random.integers(episodes, size=episodes) for _ in range(resamples))
    scores = [statistic(np.bincount(drawn, minlength=episodes).astype(float)) for drawn in draws]
    low, high = np.quantile(scores, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)
