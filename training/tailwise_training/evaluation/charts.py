"""The report's pictures."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from tailwise.decisions import Distribution, Doubles
from tailwise.objectives import MEAN, CVaR, Objective
from tailwise.results import Estimate, Trial
from tailwise_training.evaluation.sampling import Sample
from tailwise_training.evaluation.statistics import CONFIDENCE, estimate
from tailwise_training.lattice import lattice_unit

BINS = 45
WIDTH = 9.0
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
_NEUTRAL, _INK = "#8a8a8a", "#1a1a1a"

Played = Sequence[tuple[Trial, Sample]]


def histograms(played: Played, level: float, discount: float) -> Figure:
    figure = Figure((WIDTH, 0.9 + 1.35 * len(played)), layout="constrained")
    column = figure.subplots(len(played), 1, sharex=True, squeeze=False)[:, 0]
    edges = _edges(np.concatenate([sample.returns for _, sample in played]))
    for axes, (trial, sample), colour in zip(column, played, _colours(played), strict=True):
        shares = np.histogram(sample.returns, edges)[0] / len(sample.returns)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.55, label="realised")
        if sample.was_promised:
            axes.stairs(_binned(sample.forecast, edges), edges, color=_INK, label="forecast")
        tail = CVaR(worst=level).score(np.sort(sample.returns), np.ones(len(sample.returns)))
        axes.axvline(tail, color=_INK, linestyle="--", label=f"mean of the worst {_percent(level)}")
        axes.axvline(sample.returns.mean(), color=_INK, linestyle=":", label="mean")
        axes.set_title(trial.label, loc="left", fontsize=10, fontweight="bold")
        axes.yaxis.set_major_formatter(lambda share, _: _percent(share))
        _tidy(axes)
    column[-1].set_xlabel(f"Return of an episode (discount {discount:g})")
    figure.supylabel("Share of episodes", fontsize=10)
    handles = column[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper right", ncols=4, frameon=False)
    return figure


def frontier(played: Played, level: float) -> Figure:
    figure = Figure((WIDTH, 4.6), layout="constrained")
    axes = figure.subplots()
    for (trial, sample), colour in zip(played, _colours(played), strict=True):
        tail, mean = (_realised(trial, sample, o) for o in (CVaR(worst=level), MEAN))
        axes.errorbar(
            tail.value,
            mean.value,
            xerr=_arms(tail),
            yerr=_arms(mean),
            fmt="o" if sample.was_promised else "s",
            color=colour,
            markerfacecolor=colour if sample.was_promised else "white",
            markersize=8,
            label=trial.label,
        )
    axes.set_xlabel(f"Mean of the worst {_percent(level)} of returns (safer to the right)")
    axes.set_ylabel("Mean return")
    figure.legend(loc="outside right upper", frameon=False)
    _tidy(axes)
    return figure


def calibration(played: Played) -> Figure:
    figure = Figure((WIDTH, 3.9), layout="constrained")
    episodes = len(played[0][1].ranks)
    for axes, most in zip(figure.subplots(1, 2), (1.0, 0.2), strict=True):
        levels = np.linspace(0, most, 101)
        band = np.array(stats.binom.interval(CONFIDENCE, episodes, levels)) / episodes
        axes.fill_between(levels, *band, color="#e3e3e3", label="chance alone")
        axes.plot(levels, levels, color=_INK, linewidth=0.7)
        for (trial, sample), colour in zip(played, _colours(played), strict=True):
            if sample.was_promised:
                below = np.searchsorted(np.sort(sample.ranks, None), levels) / sample.ranks.size
                axes.plot(levels, below, color=colour, label=trial.label)
        axes.set_title("All returns" if most == 1 else "The lower tail", loc="left", fontsize=10)
        axes.set_xlabel("Promised quantile")
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(lambda share, _: _percent(share))
        axes.locator_params(nbins=5)
        _tidy(axes)
    figure.axes[0].set_ylabel("Returns that fell below it")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _realised(trial: Trial, sample: Sample, objective: Objective) -> Estimate:
    """A trial holds its tail at its own level only."""
    held = {measure.objective: measure.realised for measure in trial.measures}
    return held.get(str(objective)) or estimate(objective, sample.returns)


def _edges(returns: Doubles) -> Doubles:
    """Where returns lie on a lattice, each bin holds as many of its points as the next."""
    distinct = np.unique(returns.astype(np.float32)).astype(np.float64)
    span = np.ptp(distinct) or abs(distinct[0]) / 10 or 1.0
    lattice = lattice_unit(distinct - distinct[0], finest=span / 1000)
    unit = min(lattice or np.diff(distinct).min(initial=span), span / 20)
    width = unit * math.ceil(span / BINS / unit)
    return np.asarray(distinct[0] - unit / 2 + width * np.arange(-1, span // width + 3))


def _binned(forecast: Distribution, edges: Doubles) -> Doubles:
    """Each atom's mass is spread up to its neighbours. What lies outside goes in the end bins."""
    values, cumulative = forecast.values, forecast.probabilities.cumsum(dtype=np.float64)
    inner = np.interp(edges[1:-1], (values[1:] + values[:-1]) / 2, cumulative[:-1], 0, 1)
    return np.asarray(np.diff(inner, prepend=0, append=1))


def _colours(played: Played) -> list[str]:
    """One for each objective, whatever its scope."""
    asked = list(dict.fromkeys(s.objective for _, s in played if not s.is_neutral))
    return [
        _NEUTRAL if s.is_neutral else _PALETTE[asked.index(s.objective) % len(_PALETTE)]
        for _, s in played
    ]


def _arms(given: Estimate) -> list[list[float]] | None:
    if given.low is None or given.high is None:
        return None
    return [[max(given.value - given.low, 0)], [max(given.high - given.value, 0)]]


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
