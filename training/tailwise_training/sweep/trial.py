"""One trial: a nested MLflow run that trains, logs its bundle, and scores it. It knows no Ray."""

import time
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from tailwise.bundle import Bundle
from tailwise.errors import TailwiseError, Unavailable
from tailwise.objectives import parse_objective
from tailwise.policy import LocalPolicy
from tailwise.registry import Registry
from tailwise.results import Estimate, Evaluation, Scope
from tailwise_training.checkpoints import Checkpoint
from tailwise_training.config import Given
from tailwise_training.environments import Source, blame, open_envs
from tailwise_training.evaluation import statistics
from tailwise_training.evaluation.runs import trials_for
from tailwise_training.evaluation.sampling import Sampler
from tailwise_training.job import Job
from tailwise_training.kinds import SETTINGS
from tailwise_training.training import Training, open_training

# Apart from the seeds of `evaluate` and `promote`, so that those can check the winner afresh.
FIRST_SEED = 2_000_000_000
COPIES = 100
# Seconds that a trial waits for MLflow to come back, and between its tries.
PATIENCE, PAUSE = 1800.0, 15.0


class Contest(BaseModel, frozen=True):
    """What all the trials of a sweep share."""

    agent: str
    env_id: str
    name: str
    objective: str
    episodes: int
    # Scores are of plain totals where the trials' discounts differ.
    discounted: bool
    parent: str = ""


class Outcome(BaseModel, frozen=True):
    run_id: str = ""
    score: Estimate | None = None
    scope: Scope | None = None
    evaluation: Evaluation | None = None
    failure: str | None = None


def run_trial(
    contest: Contest, given: Given, folder: Path, on_saved: Callable[[], None]
) -> Outcome:
    """It goes on from a checkpoint in `folder`. A failure that would only recur is its outcome."""
    settings, job = SETTINGS[contest.agent](**given), None
    deadlines: dict[bool, float] = {}
    while True:
        try:
            source = Source.given(contest.env_id, settings.env_args, settings.wrappers)
            with open_training(contest.agent, source, settings) as training:
                job = _job(contest, training, folder, on_saved)
                return _finished(contest, source, job)
        except TailwiseError as error:
            # A trial needs MLflow to begin and to end, and may wait for it at both.
            outage, trained = isinstance(error, Unavailable), bool(job and job.is_trained)
            deadline = deadlines.setdefault(trained, time.monotonic() + PATIENCE)
            if not outage or time.monotonic() > deadline:
                kept = f" {job.rescue()}" if job and outage and trained else ""
                return Outcome(run_id=job.run.id if job else "", failure=f"{error}{kept}")
        time.sleep(PAUSE)


def _job(contest: Contest, training: Training, folder: Path, on_saved: Callable[[], None]) -> Job:
    if path := next(folder.glob("*.zip"), None):
        job = Job.resume(training, Registry(), contest.name, Checkpoint.open(path))
    else:
        job = Job.begin(training, Registry(), contest.name, folder, contest.parent)
        on_saved()
    job.checkpoint.on_saved = on_saved
    return job


def _finished(contest: Contest, source: Source, job: Job) -> Outcome:
    with job.sitting():
        bundle = job.bundle()
        job.log_bundle()
        score, scope = _score(contest, source, bundle)
        job.run.log(job.steps, {"sweep_score": score.value})
    evaluation = bundle.manifest.evaluation
    return Outcome(run_id=job.run.id, score=score, scope=scope, evaluation=evaluation)


def _score(contest: Contest, source: Source, bundle: Bundle) -> tuple[Estimate, Scope]:
    """On rewards that were really paid: past a time limit, the most hopeful model would win."""
    policy = LocalPolicy(bundle, contest.name, "")
    objective, scope = trials_for(policy.describe(), [parse_objective(contest.objective)], "auto")[
        -1
    ]
    seeds = range(FIRST_SEED, FIRST_SEED + contest.episodes)
    with (
        open_envs(source, min(COPIES, len(seeds)), bundle.manifest.horizon) as envs,
        blame(source.id),
    ):
        sample = Sampler(policy, envs).sample(objective, scope, seeds)
    returns = sample.played if contest.discounted else sample.totals
    return statistics.estimate(objective, returns), scope
