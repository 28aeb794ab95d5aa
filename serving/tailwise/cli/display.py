"""A decision as text for the terminal, or as JSON."""

import json
import math
from typing import Any

import numpy as np

from tailwise.cli.histogram import histogram
from tailwise.decisions import Action, Alternative, Decision, Distribution
from tailwise.objectives import Objective
from tailwise.spaces import Box, Space


def as_text(decision: Decision, objective: Objective) -> str:
    distribution = decision.distribution
    widest = max(other.distribution.std for other in decision.alternatives)
    # Three digits of the spread, whatever the scale and the level of returns.
    decimals = max(2 - math.floor(math.log10(widest or 1)), 0)
    score_decimals = 4 if objective.name == "chance-above" else decimals
    rows = [("", "action", "score", "mean", "std")]
    for other in decision.alternatives:
        rows.append(
            (
                ">" * np.array_equal(other.action, decision.action),
                _action_text(other.action),
                f"{other.score:.{score_decimals}f}",
                f"{other.distribution.mean:.{decimals}f}",
                f"{other.distribution.std:.{decimals}f}",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    action = _action_text(decision.action)
    return "\n".join(
        [
            f"{decision.model}/{decision.version}, for {objective}: action {action}",
            "",
            *("  ".join(map(str.rjust, row, widths)) for row in rows),
            "",
            f"Return of {action}, then acting for the mean (discount {decision.discount:g}):",
            *histogram(distribution),
            f"Returns near the median are resolved to about {_spacing(distribution):.2g}.",
        ]
    )


def as_json(decision: Decision, objective: Objective) -> str:
    return json.dumps(
        {
            "model": decision.model,
            "version": decision.version,
            "discount": decision.discount,
            "objective": str(objective),
            **_option(decision),
            "alternatives": [_option(other) for other in decision.alternatives],
        }
    )


def caution(observation: list[float], space: Space) -> str | None:
    if isinstance(space, Box):
        for index, value in enumerate(np.array(observation, np.float32).tolist()):
            low, high = space.low[index], space.high[index]
            if not low <= value <= high:
                return (
                    f"Caution: observation[{index}] is {value:g}, and training saw only "
                    f"{low:g} to {high:g}. These numbers are extrapolated."
                )
    return None


def _option(option: Decision | Alternative) -> dict[str, Any]:
    return {
        "action": np.asarray(option.action).tolist(),
        "score": option.score,
        "distribution": {
            "values": option.distribution.values.tolist(),
            "probabilities": option.distribution.probabilities.tolist(),
        },
    }


def _spacing(distribution: Distribution) -> float:
    gaps = np.diff(distribution.values, append=distribution.values[-1])
    median = np.searchsorted(distribution.probabilities.cumsum(), 0.5)
    return float(gaps[max(median - 1, 0) : median + 1].max())


def _action_text(action: Action) -> str:
    return str(action) if isinstance(action, int) else ",".join(f"{x:.4g}" for x in action.flat)
