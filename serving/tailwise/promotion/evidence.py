"""What the gate is asked and what it finds, as it is stored on a version."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from tailwise.results import Estimate, Scope, Scopes


class Terms(BaseModel, frozen=True):
    objectives: tuple[str, ...]
    scope: Scopes
    # Both in standard deviations of the returns.
    margin: float
    max_forecast_error: float
    episodes: int
    max_episodes: int
    seed: int
    env_id: str | None
    # As typed. They may hold secrets, so only the findings' redacted `environment` is stored.
    env_args: tuple[str, ...] = Field(default=(), exclude=True, repr=False)
    envs: int
    max_steps: int | None


class Comparison(BaseModel, frozen=True):
    """One objective's score on the discounted returns. With no incumbent, only the candidate's."""

    objective: str
    scope: Scope
    episodes: int
    candidate: Estimate
    incumbent: float | None = None
    gain: Estimate | None = None
    # The loss that the interval must rule out, in the score's units.
    margin: float | None = None
    verdict: Literal["passed", "worse", "inconclusive"] = "passed"


class Findings(BaseModel, frozen=True):
    environment: str = ""
    discount: float | None = None
    # Of each gain's interval.
    confidence: float | None = None
    comparisons: tuple[Comparison, ...] = ()
    # Why the candidate may not pass.
    faults: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Evidence(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    alias: str
    outcome: Literal["passed", "refused", "forced", "rolled back"]
    # The incumbent, or the version that a rollback gave the alias to.
    other_version: str | None
    terms: Terms | None = None
    findings: Findings = Findings()
