"""A sweep's candidates, best first."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from tailwise.results import Estimate, Scope, trial_label
from tailwise.tables import Rows, aligned
from tailwise_training.config import Given, flag_words
from tailwise_training.sweep.trial import Contest, Outcome


class Seeded(BaseModel):
    seed: int
    run_id: str
    score: Estimate | None
    scope: Scope | None
    failure: str | None


class Standing(BaseModel):
    settings: Given
    # The mean over its seeds. None if any failed: leaving that one out would flatter it.
    score: float | None
    trials: list[Seeded]

    def best(self) -> Seeded:
        return max(self.trials, key=lambda trial: trial.score.value if trial.score else -math.inf)


class Ranking(BaseModel):
    run_id: str
    objective: str
    episodes: int
    discount: float
    candidates: list[Standing]
    # The best seed of the best candidate, once registered.
    uri: str | None = None
    path: Path | None = None

    def summary(self) -> str:
        seeds = [trial.seed for trial in self.candidates[0].trials]
        rows: Rows = [("settings", "mean", *(f"seed {seed}" for seed in seeds))]
        for standing in self.candidates:
            mean = "failed" if standing.score is None else f"{standing.score:.4g}"
            rows.append((_flags(standing.settings), mean, *map(_cell, standing.trials)))
        trials = [trial for standing in self.candidates for trial in standing.trials]
        labels = dict.fromkeys(trial_label(self.objective, t.scope) for t in trials if t.scope)
        lines = [
            f"Ranked by {' or '.join(labels) or self.objective}, with discount {self.discount:g}, "
            f"over {self.episodes:,} episodes each. Intervals are 95%.\n",
            aligned(rows, labels=1) + "\n",
            *(f"Run {t.run_id[:8] or '(none)'} failed: {t.failure}" for t in trials if t.failure),
            f"The trials are nested under MLflow run {self.run_id}.",
        ]
        if self.uri:
            lines.append(
                f"Registered seed {self.candidates[0].best().seed} of the first row as {self.uri}. "
                "A winner's score runs high, so check it with `tailwise evaluate`."
            )
        return "\n".join(lines + [f"Wrote {self.path}"] * bool(self.path))


def ranked(
    contest: Contest,
    discount: float,
    candidates: Sequence[Given],
    seeds: Sequence[int],
    outcomes: Sequence[Outcome],
) -> Ranking:
    """`outcomes` run through the seeds of each candidate in turn."""
    standings, remaining = [], iter(outcomes)
    for settings in candidates:
        trials = [Seeded(seed=seed, **dict(next(remaining))) for seed in seeds]
        scores = [trial.score.value for trial in trials if trial.score]
        mean = fmean(scores) if len(scores) == len(trials) else None
        standings.append(Standing(settings=settings, score=mean, trials=trials))
    standings.sort(key=lambda standing: math.inf if standing.score is None else -standing.score)
    return Ranking(
        run_id=contest.parent,
        objective=contest.objective,
        episodes=contest.episodes,
        discount=discount if contest.discounted else 1,
        candidates=standings,
    )


def _flags(settings: Given) -> str:
    words = [word for key, value in settings.items() for word in flag_words(key, value)]
    return shlex.join(words) or "as given"


def _cell(trial: Seeded) -> str:
    score = trial.score
    return f"{score.value:.4g} [{score.low:.4g}, {score.high:.4g}]" if score else "failed"
