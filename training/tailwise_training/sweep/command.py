"""All of `tailwise sweep`: check, run the trials, rank them, and register the winner."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.objectives import parse_objective
from tailwise.redaction import redacted
from tailwise.registry import Registry
from tailwise_training.config import Given
from tailwise_training.environments import Source
from tailwise_training.evaluation.statistics import episodes_needed
from tailwise_training.kinds import SETTINGS
from tailwise_training.pipeline import check_free, written
from tailwise_training.stopping import Stop
from tailwise_training.sweep.ranking import Ranking, ranked
from tailwise_training.sweep.trial import Contest, Outcome
from tailwise_training.tracking import TrackedRun
from tailwise_training.training import open_training

# Takes the contest, each trial's settings, and MLflow's address.
Runner = Callable[[Contest, Sequence[Given], str], list[Outcome]]


def checked_objective(text: str, episodes: int) -> str:
    objective = parse_objective(text)
    if episodes < (needed := episodes_needed(objective)):
        raise InvalidArgument(
            f"{objective} needs {needed:,} episodes for an interval. Raise --episodes, or choose "
            "a wider level."
        )
    return str(objective)


def check_trainable(contest: Contest, given: Given) -> None:
    """So that a mistake is named once and at once, and not by every trial."""
    # The devices are the nodes', and may not be here.
    settings = SETTINGS[contest.agent].model_validate(
        given | {"device": "cpu", "cuda_graph": False}
    )
    source = Source.given(contest.env_id, settings.env_args, settings.wrappers)
    with open_training(contest.agent, source, settings):
        pass


def sweep(
    contest: Contest,
    given: Given,
    candidates: Sequence[Given],
    seeds: Sequence[int],
    out: Path | None,
    runner: Runner,
) -> Ranking:
    registry = Registry(create=True)
    check_free(registry, contest.name, out)
    about = contest.model_dump(exclude={"parent"}) | {"seeds": seeds}
    # As plain data, so that a wrapper's arguments are redacted too.
    about |= redacted(SETTINGS[contest.agent](**given).model_dump(mode="json", include=set(given)))
    parent = TrackedRun.create(registry, f"sweep {contest.name}", about)
    contest = contest.model_copy(update={"parent": parent.id})
    trials = [given | candidate | {"seed": seed} for candidate in candidates for seed in seeds]
    try:
        with Stop().listening():
            outcomes = runner(contest, trials, registry.uri)
        discount = SETTINGS[contest.agent](**given).gamma
        ranking = ranked(contest, discount, candidates, seeds, outcomes)
        try:
            _publish(registry, parent, contest.name, ranking, outcomes, out)
        except TailwiseError as error:
            raise type(error)(f"{error}\nThe trials are done:\n{ranking.summary()}") from None
    except BaseException as error:
        parent.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", str(error))
        raise
    finally:
        parent.end_children()
    parent.end("FINISHED" if ranking.uri else "FAILED")
    return ranking


def _publish(
    registry: Registry,
    parent: TrackedRun,
    name: str,
    ranking: Ranking,
    outcomes: list[Outcome],
    out: Path | None,
) -> None:
    if (first := ranking.candidates[0]).score is not None:
        winner = next(each for each in outcomes if each.run_id == first.best().run_id)
        version = TrackedRun(registry, name, winner.run_id).register(winner.evaluation)
        ranking.uri = f"models:/{name}/{version}"
        ranking.path = out and written(registry.fetch(name, version), name, version, out)
        parent.log(0, {"sweep_score": first.score})
    with TemporaryDirectory() as scratch:
        (file := Path(scratch, "ranking.json")).write_text(ranking.model_dump_json())
        parent.log_file(file)
