"""`tailwise sweep`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import click

from tailwise.cli.options import Number
from tailwise.errors import FailedPrecondition, InvalidArgument
from tailwise_training.config import merged_settings
from tailwise_training.kinds import SETTINGS
from tailwise_training.options import given_flags, training_options
from tailwise_training.reading import by_name, read_config, read_pairs
from tailwise_training.sweep.search import candidates, seeds_of


@click.group()
def sweep() -> None:
    """Train many seeds and settings on Ray Tune, rank them, and register the best."""


def _command(agent: str) -> click.Command:
    @click.command(agent, help=f"Sweep {agent}. Its settings are those of `tailwise train`.")
    @click.option("--search", multiple=True, help="KEY=A,B,C tries each. KEY=LOW..HIGH draws.")
    @click.option(
        "--draws", type=click.IntRange(1), default=8, show_default=True, help="From the ranges."
    )
    @click.option("--seeds", default="3", show_default=True, help="How many, or a list: 1,2,3.")
    @click.option("--objective", default="cvar:0.1", show_default=True, help="To rank by.")
    @click.option(
        "--episodes",
        type=click.IntRange(1, 100_000),
        default=1000,
        show_default=True,
        help="To score each trial.",
    )
    @click.option(
        "--address", envvar="RAY_ADDRESS", help="A Ray cluster's.  [default: start one here]"
    )
    @click.option("--storage", help="For Tune: a path or URI that all nodes share.")
    @click.option(
        "--jobs", type=click.IntRange(1), help="Trials at a time.  [default: all that fit]"
    )
    @click.option(
        "--gpus", type=Number(0, 1), help="A trial's share of a GPU.  [default: 1, if any]"
    )
    def command(**options: Any) -> None:
        as_json = options.pop("as_json")
        # MLflow, Ray and some environments print, and stdout is for the result alone.
        with redirect_stdout(sys.stderr):
            ranking = _run(agent, **options)
        click.echo(ranking.model_dump_json() if as_json else ranking.summary())
        if not ranking.uri:
            raise FailedPrecondition(
                "every candidate had a trial that failed. Nothing is registered."
            )

    command.params += training_options(agent)
    return command


def _run(
    agent: str,
    env_id: str,
    search: tuple[str, ...],
    draws: int,
    seeds: str,
    objective: str,
    episodes: int,
    address: str | None,
    storage: str | None,
    jobs: int | None,
    gpus: float | None,
    name: str | None,
    out: Path | None,
    checkpoints: Path,
    config: Path | None,
    **flags: Any,
) -> Any:
    written, flags = read_config(config) if config else {}, given_flags(flags)
    if not isinstance(listed := written.pop("search", None) or {}, dict):
        raise InvalidArgument(
            f"{config}: search: want a setting a line, such as `hidden: [64, 128]`"
        )
    given = merged_settings(agent, (f"{config}: ", written), ("", flags))
    asked = by_name(read_pairs(search, "--search").items(), "--search")
    if both := asked.keys() & flags:
        raise InvalidArgument(f"{both.pop()} is both searched and given. Keep one.")
    searched = {
        key: v for key, v in by_name(listed.items(), config).items() if key not in flags
    } | asked
    each = seeds_of(agent, seeds, given.get("seed", 0))
    choices = candidates(agent, searched, draws, len(each), each[0])
    # Only now, so that help and mistakes do not wait for torch.
    from tailwise_training.pipeline import model_name
    from tailwise_training.sweep import cluster, command
    from tailwise_training.sweep.trial import Contest

    contest = Contest(
        agent=agent,
        env_id=env_id,
        name=model_name(env_id, name),
        objective=command.checked_objective(objective, episodes),
        episodes=episodes,
        discounted="gamma" not in searched,
    )
    command.check_trainable(contest, given | choices[0])
    # Ray takes "local" to mean a new cluster, which must have the safeguards of one.
    address = None if address == "local" else address
    where = cluster.Cluster(address, _storage(storage or str(checkpoints)), jobs, gpus)
    with cluster.connected(address):
        return command.sweep(contest, given, choices, each, out, partial(cluster.run_trials, where))


def _storage(text: str) -> str:
    return text if "://" in text else str(Path(text).expanduser().absolute())


for _agent in SETTINGS:
    sweep.add_command(_command(_agent))
