"""All of `tailwise evaluate`: open a model, play it, write the report, and log it."""

import os
from collections.abc import Sequence
from pathlib import Path

from tailwise.client import Client
from tailwise.decisions import Description
from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.interface import Policy
from tailwise.names import URI_PREFIX, is_reference
from tailwise.objectives import Objective
from tailwise.registry import Registry
from tailwise.results import Evaluation, Scopes
from tailwise.sources import load
from tailwise_training.environments import Source, blame, open_envs
from tailwise_training.evaluation.report import render
from tailwise_training.evaluation.runs import check_spaces, trials_for
from tailwise_training.evaluation.sampling import Sampler
from tailwise_training.evaluation.summary import summarise
from tailwise_training.progress import bar
from tailwise_training.reading import read_arguments
from tailwise_training.tracking import TrackedRun


def opened(model: str, client: Client | None) -> Policy:
    if client:
        # By its version, so that neither a canary nor a moved alias plays some of the episodes.
        about = client.policy(model).describe()
        return client.policy(f"{about.name}/{about.version}")
    registered = is_reference(model) and not Path(model).is_dir()
    policy = load(URI_PREFIX + model if registered else model)
    policy.refuses_far_observations = False
    return policy


def report_path(given: Path | None, model: Description) -> Path:
    """Refuse now, not after the episodes, a place that cannot take the report."""
    path = given.expanduser() if given else Path(Path(f"{model.name}-{model.version}.html").name)
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InvalidArgument(f"--report: {path.parent} is not a folder that can be written to")
    return path


def evaluate(
    policy: Policy,
    objectives: Sequence[Objective],
    scope: Scopes,
    episodes: int,
    seed: int,
    env_id: str | None,
    env_args: Sequence[str],
    envs: int,
    max_steps: int | None,
) -> tuple[Evaluation, str]:
    """The figures, and their HTML page."""
    model = policy.describe()
    trials = trials_for(model, objectives, scope)
    source = Source.of(policy, env_id, read_arguments(env_args))
    with open_envs(source, min(envs, episodes), model.horizon) as copies:
        check_spaces(model, copies)
        with bar(len(trials) * episodes, "episode") as progress, blame(source.id):
            sampler = Sampler(policy, copies, max_steps, progress.update)
            samples = [sampler.sample(*trial, range(seed, seed + episodes)) for trial in trials]
    evaluation = summarise(model, samples, str(source), seed)
    return evaluation, render(model, evaluation, samples)


def write(report: Path, page: str) -> None:
    try:
        report.write_text(page, "utf-8")
    except OSError as error:
        raise TailwiseError(f"could not write {report}: {error.strerror}") from None


def log(model: Description, evaluation: Evaluation, report: Path) -> str:
    """As a run of its own, so that one evaluation never replaces another."""
    reference = f"{model.name}/{model.version}"
    parameters = {"model": reference, "env_id": evaluation.environment, "gamma": model.discount}
    parameters |= evaluation.model_dump(include={"episodes", "seed"})
    try:
        run = TrackedRun.create(Registry(create=True), f"evaluate {reference}", parameters)
        try:
            run.log_evaluation(evaluation)
            run.log_file(report)
        except TailwiseError as error:
            run.end("FAILED", str(error))
            raise
    except TailwiseError as error:
        raise TailwiseError(
            f"{error}\nThe report is safe at {report}. --no-log skips MLflow."
        ) from None
    run.end("FINISHED")
    return run.id
