"""An evaluation as rows of text, for the terminal and the report alike."""

import math
import textwrap

from tailwise.results import Estimate, Evaluation

Rows = list[tuple[str, ...]]


def headline(evaluation: Evaluation) -> str:
    ending = f", ending after {evaluation.horizon} steps" if evaluation.horizon else ""
    return (
        f"{evaluation.episodes:,} episodes of {evaluation.environment} for each policy, from seed "
        f"{evaluation.seed}. Returns have discount {evaluation.discount:g}{ending}. "
        "Brackets hold 95% intervals, which know nothing of an outcome that never came up: one "
        f"rarer than 1 in {max(evaluation.episodes // 3, 1):,} may be missing."
    )


def scores(evaluation: Evaluation) -> Rows:
    usual = decimals([m.realised for trial in evaluation.trials for m in trial.measures[-3:]])
    rows: Rows = [("policy", "measure", "realised", "forecast", "neutral", "gain over neutral")]
    for trial in evaluation.trials:
        for measure in trial.measures:
            places = 3 if measure.is_chance else usual
            compared = number(measure.neutral, places), interval(measure.gain, places)
            rows.append(
                (
                    trial.label if measure is trial.measures[0] else "",
                    measure.objective,
                    interval(measure.realised, places),
                    number(measure.forecast, places),
                    *(("", "") if trial is evaluation.trials[0] else compared),
                )
            )
    return rows


def totals(evaluation: Evaluation) -> Rows:
    places = decimals([trial.undiscounted for trial in evaluation.trials])
    rows: Rows = [("policy", "undiscounted total", "cut by a time limit", "forecast error")]
    for trial in evaluation.trials:
        total, error = interval(trial.undiscounted, places), number(trial.forecast_error, 2)
        rows.append((trial.label, total, f"{trial.cut:.1%}", error))
    return rows


def as_text(evaluation: Evaluation) -> str:
    parts = [
        textwrap.fill(headline(evaluation), 100),
        aligned(scores(evaluation), labels=2),
        aligned(totals(evaluation), labels=1),
        *(textwrap.fill(f"Note: {note}", 100) for note in evaluation.notes),
    ]
    return "\n\n".join(parts)


def aligned(rows: Rows, labels: int = 0) -> str:
    """The first `labels` columns go to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if index < labels else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def decimals(estimates: list[Estimate]) -> int:
    """Enough for two digits of the widest interval, or else for four of the largest value."""
    widths = [e.high - e.low for e in estimates if e.low is not None and e.high is not None]
    largest = max(abs(estimate.value) for estimate in estimates)
    widest = max(widths, default=0)
    scale = widest if widest > 1e-6 * largest else largest / 100 or 1
    return max(1 - math.floor(math.log10(scale)), 0)


def interval(estimate: Estimate, places: int) -> str:
    value, low, high = (number(x, places) for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} [no interval]" if estimate.low is None else f"{value} [{low}, {high}]"


def number(value: float | None, places: int) -> str:
    return "-" if value is None else f"{value:z.{places}f}"
