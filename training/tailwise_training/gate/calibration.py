"""Finds forecasts that are surely far from what real episodes earned."""

from collections.abc import Iterable, Iterator

import numpy as np

from tailwise.decisions import Distribution, Doubles
from tailwise.objectives import ChanceAbove, MeanVariance, Objective
from tailwise.results import Estimate, trial_label
from tailwise_training.evaluation import statistics
from tailwise_training.evaluation.sampling import Sample

# Where this share of the episodes earn one total, as on a solved CartPole, the returns' deviation
# is next to nothing. It is then taken to be at least this share of their size.
ALIKE, LEAST_SPREAD = 0.9, 0.1
# The largest deviation that a chance's outcome can have.
CHANCE_SPREAD = 0.5


def spread_of(neutral: Sample) -> float:
    _, counts = np.unique(neutral.totals, return_counts=True)
    alike = counts.max() >= ALIKE * len(neutral.totals)
    size = abs(neutral.returns.mean()) or 1.0
    return float(max(neutral.returns.std(), LEAST_SPREAD * size * alike))


def faults(
    sample: Sample, objectives: Iterable[Objective], spread: float, tolerance: float
) -> Iterator[str]:
    """The forecast gets an interval too, so a rare outcome that it foresees need not come up."""
    foreseen = _even_draws(sample.forecast, len(sample.returns))
    for objective in dict.fromkeys(objectives):
        forecast = statistics.estimate(objective, foreseen)
        realised = statistics.estimate(objective, sample.returns)
        allowed = tolerance * _unit(objective, spread)
        if max(_lead(forecast, realised), _lead(realised, forecast)) > allowed:
            yield (
                f"Badly calibrated: acting for {trial_label(str(sample.objective), sample.scope)}, "
                f"it forecast {objective} of {sample.forecast.score(objective):.5g} and realised "
                f"{realised.value:.5g} [{realised.low:.5g}, {realised.high:.5g}]. "
                f"It may be off by {allowed:.3g}."
            )


def _lead(upper: Estimate, lower: Estimate) -> float:
    """How far one surely lies above the other."""
    return 0.0 if upper.low is None or lower.high is None else upper.low - lower.high


def _unit(objective: Objective, spread: float) -> float:
    if isinstance(objective, ChanceAbove):
        return CHANCE_SPREAD
    # An error of one deviation moves the variance by about two.
    return spread * (1 + 2 * objective.level * spread * isinstance(objective, MeanVariance))


def _even_draws(forecast: Distribution, count: int) -> Doubles:
    levels = (np.arange(count) + 0.5) / count
    values, weights = forecast.values.astype(np.float64), forecast.probabilities
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
