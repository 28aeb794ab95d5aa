"""What a model earned in fresh episodes, beside what it forecast."""

from typing import Literal

from pydantic import BaseModel

# `episode` plans for the whole episode. `decision` applies the objective anew at every step.
Scope = Literal["episode", "decision"]
Scopes = Literal["auto", "episode", "decision", "both"]


def trial_label(objective: str, scope: Scope) -> str:
    if objective == "mean":
        return "mean (neutral)"
    return f"{objective}, {'whole episode' if scope == 'episode' else 'repeated'}"


class Estimate(BaseModel, frozen=True):
    """With its 95% interval, unless there were too few episodes for one."""

    value: float
    low: float | None = None
    high: float | None = None


class Measure(BaseModel, frozen=True):
    """One objective's score on the discounted returns of the episodes."""

    objective: str
    realised: Estimate
    # Absent where the first step's distribution does not describe the policy that was played.
    forecast: float | None = None
    # What acting for the mean scored on the same seeds, and how much more this policy did.
    neutral: float
    gain: Estimate

    @property
    def is_chance(self) -> bool:
        """Every other score is in units of reward."""
        return self.objective.startswith("chance-above")


class Trial(BaseModel, frozen=True):
    """The episodes that were played for one objective. Its own measure is the first."""

    objective: str
    scope: Scope
    measures: tuple[Measure, ...]
    # The mean of the plain sums of rewards, as far as the episodes were played.
    undiscounted: Estimate
    # The Wasserstein-1 distance from forecast to returns, in deviations of the neutral returns.
    forecast_error: float | None = None
    # The share of episodes that a time limit cut.
    cut: float

    @property
    def label(self) -> str:
        return trial_label(self.objective, self.scope)


class Evaluation(BaseModel, frozen=True):
    environment: str
    discount: float
    horizon: int | None = None
    # For each trial, on the seeds from `seed` up.
    episodes: int
    seed: int
    trials: tuple[Trial, ...]
    # What a reader must know to read the figures rightly.
    notes: tuple[str, ...] = ()
