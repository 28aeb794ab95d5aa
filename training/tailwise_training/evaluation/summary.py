"""From sampled episodes to the figures of an evaluation, and what a reader must know of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from tailwise.decisions import Description
from tailwise.objectives import MEAN, CVaR, Objective, VaR, parse_objective
from tailwise.results import Evaluation, Measure, Trial
from tailwise_training.evaluation import statistics
from tailwise_training.evaluation.sampling import Sample

USUAL_LEVEL = 0.1
# A forecast is called wrong when it lies this far outside the interval: in deviations of the
# neutral returns, or for a chance, in probability.
WRONG_BY = 0.1
WRONG_CHANCE_BY = 0.03
# Where returns hardly vary, this share of their size stands in for their deviation.
LEAST_SPREAD = 1e-4
MOSTLY_UNPLAYED = 0.5
# A few fresh starts lie just outside any range that was sampled.
OFTEN_EXTRAPOLATED = 0.1


def summarise(
    model: Description, samples: Sequence[Sample], environment: str, seed: int
) -> Evaluation:
    """The first sample is the neutral policy's."""
    neutral, level = samples[0], common_level(samples)
    trials = tuple(_trial(sample, neutral, level) for sample in samples)
    notes = [*_too_few(trials, len(neutral.returns)), *_time_limits(samples)]
    if (share := neutral.extrapolated.sum() / len(neutral.returns)) > OFTEN_EXTRAPOLATED:
        notes.append(
            f"{share:.0%} of the episodes began outside the range that training saw, so their "
            "forecasts are extrapolated. A server refuses a start that is far outside it."
        )
    spread = _spread(neutral)
    if spread > neutral.returns.std():
        notes.append(
            f"The neutral returns hardly vary, so forecast error is in units of {spread:.2g}."
        )
    for trial in trials:
        notes += _faults(trial, spread)
    return Evaluation(
        environment=environment,
        discount=model.discount,
        horizon=model.horizon,
        episodes=len(neutral.returns),
        seed=seed,
        trials=trials,
        notes=tuple(notes),
    )


def common_level(samples: Sequence[Sample]) -> float:
    """The tail at which trials are compared: the usual one if it was asked for, else the first."""
    levels = [s.objective.level for s in samples if isinstance(s.objective, CVaR | VaR)]
    return USUAL_LEVEL if USUAL_LEVEL in levels or not levels else levels[0]


def _trial(sample: Sample, neutral: Sample, level: float) -> Trial:
    own = sample.objective
    level = own.level if isinstance(own, CVaR | VaR) else level
    measured = dict.fromkeys([own, MEAN, CVaR(worst=level), VaR(worst=level)])
    error = None
    if sample.was_promised and sample.unplayed <= MOSTLY_UNPLAYED:
        error = statistics.wasserstein(sample.forecast, sample.returns) / _spread(neutral)
    return Trial(
        objective=str(own),
        scope=sample.scope,
        measures=tuple(_measure(objective, sample, neutral) for objective in measured),
        undiscounted=statistics.estimate(MEAN, sample.totals),
        forecast_error=error,
        cut=float(np.isfinite(sample.cut_weights).mean()),
    )


def _measure(objective: Objective, sample: Sample, neutral: Sample) -> Measure:
    realised = statistics.estimate(objective, sample.returns)
    gain = statistics.gain(objective, sample.returns, neutral.returns)
    return Measure(
        objective=str(objective),
        realised=realised,
        forecast=sample.forecast.score(objective) if sample.was_promised else None,
        neutral=realised.value - gain.value,
        gain=gain,
    )


def _spread(neutral: Sample) -> float:
    return float(max(neutral.returns.std(), LEAST_SPREAD * np.abs(neutral.returns).mean())) or 1.0


def _too_few(trials: Sequence[Trial], episodes: int) -> Iterator[str]:
    short: dict[int, dict[str, None]] = {}
    for measure in (measure for trial in trials for measure in trial.measures):
        needed = statistics.episodes_needed(parse_objective(measure.objective))
        if needed > episodes:
            short.setdefault(needed, {})[measure.objective] = None
    for needed, names in short.items():
        yield (
            f"Too few episodes for {' and '.join(names)}: {episodes:,} were played, and an "
            f"interval needs {needed:,}. Do not rely on those figures."
        )


def _time_limits(samples: Sequence[Sample]) -> Iterator[str]:
    cut = np.mean([np.isfinite(sample.cut_weights).mean() for sample in samples])
    unplayed = max(sample.unplayed for sample in samples)
    if cut:
        yield (
            f"A time limit cut {cut:.1%} of the episodes. The model's return goes on past a time "
            "limit, so the rest of each is drawn from the model's own distribution at the cut, and "
            f"is not checked. It carries up to {unplayed:.2g} of a policy's weight. Undiscounted "
            "totals stop at the cut."
        )
    if unplayed > MOSTLY_UNPLAYED:
        yield (
            "The discounted figures are therefore mostly the model's own, and are no evidence for "
            "it. Go by the undiscounted totals. To optimise those, train with --horizon."
        )


def _faults(trial: Trial, spread: float) -> Iterator[str]:
    own = trial.measures[0]
    if own.gain.high is not None and own.gain.high < 0:
        yield f"{trial.label} scored worse on its own objective than acting for the mean did."
    # The last is VaR, unless that was asked for. It leaps at a trace of mass, so it proves little.
    checked = trial.measures if own.objective.startswith("var") else trial.measures[:-1]
    if wrong := [fault for measure in checked if (fault := _wrong_forecast(measure, spread))]:
        yield f"The forecast for {trial.label} is off: {'; '.join(wrong)}."


def _wrong_forecast(measure: Measure, spread: float) -> str | None:
    forecast, low, high = measure.forecast, measure.realised.low, measure.realised.high
    slack = WRONG_CHANCE_BY if measure.is_chance else WRONG_BY * spread
    if forecast is None or low is None or high is None or low - slack <= forecast <= high + slack:
        return None
    return (
        f"{measure.objective} is too {'high' if forecast > high else 'low'}, at {forecast:.5g} "
        f"against {low:.5g} to {high:.5g} realised"
    )
