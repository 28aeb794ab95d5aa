"""A decision as text for the terminal, or as JSON."""

import json
import math
from typing import Any

import numpy as np

from tailwise.cli.histogram import histogram
from tailwise.decisions import Action, Alternative, Decision, Distribution, Progress
from tailwise.interface import Observation
from tailwise.objectives import Objective
from tailwise.observations import IN_ONE, feature_name, one_observation
from tailwise.spaces import Space
from tailwise.tables import Rows, aligned

_FOR_MEAN = "acting for the mean"


def as_text(decision: Decision, objective: Objective) -> str:
    distribution = decision.distribution
    widest = max(other.distribution.std for other in decision.alternatives)
    # Three digits of the spread, whatever the scale and the level of returns.
    decimals = max(2 - math.floor(math.log10(widest or 1)), 0)
    score_decimals = 4 if objective.name == "chance-above" else decimals
    rows: Rows = [("", "action", "score", "mean", "std")]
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
    action, progress = _action_text(decision.action), decision.progress
    scope, then = (
        (" over the episode", "going on with the episode") if progress else ("", _FOR_MEAN)
    )
    return "\n".join(
        [
            f"{decision.model}/{decision.version}, for {objective}{scope}: action {action}",
            "",
            aligned(rows),
            "",
            f"Return of {action}, then {then} (discount {decision.discount:g}):",
            *histogram(distribution),
            f"Its atoms near the median lie about {_spacing(distribution):.2g} apart.",
            *(_episode_lines(progress, objective) if progress else []),
        ]
    )


def as_json(decision: Decision, objective: Objective) -> str:
    progress = decision.progress
    return json.dumps(
        {
            "model": decision.model,
            "version": decision.version,
            "discount": decision.discount,
            "objective": str(objective),
            **_option(decision),
            "extrapolated": decision.extrapolated,
            "alternatives": [_option(other) for other in decision.alternatives],
            "progress": progress and progress._asdict() | {"token": progress.token.hex()},
        }
    )


def caution(observation: Observation, space: Space) -> str:
    """For a decision that is extrapolated."""
    numbers = one_observation(observation, space)[0]
    cause = "training never saw one of the observation's discrete values"
    if (outside := space.outside(numbers)).any():
        column, trained = int(outside.argmax()), space.columns
        cause = (
            f"{feature_name(space, IN_ONE, 0, column)} is {numbers[column]:g}, and training saw "
            f"only {trained.low[column]:g} to {trained.high[column]:g}"
        )
    return f"Caution: {cause}. These numbers are extrapolated."


def _episode_lines(progress: Progress, objective: Objective) -> list[str]:
    return [
        "",
        f"Scores are of the whole episode: {progress.earned:g} earned, plus {progress.weight:g} "
        "times that return. The plan picks the action.",
        f"Next step: --objective {objective} --reward REWARD --token {progress.token.hex()}",
    ]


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
