"""`tailwise evaluate`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from tailwise.cli.opening import Connection, connection_options
from tailwise.cli.options import json_option, parse_objectives, playing_options

MAX_EPISODES = 100_000


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.option(
    "--objective",
    "objectives",
    multiple=True,
    default=["cvar:0.05", "cvar:0.1", "cvar:0.25", "cvar:0.5"],
    help="Repeat it to compare. The mean is always played.",
)
@click.option(
    "--episodes", type=click.IntRange(1, MAX_EPISODES), default=1000, help="For each objective."
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="The first episode's seed.")
@playing_options
@click.option("--server", help="Ask the server at HOST:PORT for MODEL.")
@connection_options
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The HTML file to write.  [default: NAME-VERSION.html]",
)
@click.option("--log/--no-log", default=True, help="Log the figures and the report to MLflow.")
@json_option
def evaluate(
    model: str,
    objectives: tuple[str, ...],
    server: str | None,
    connection: Connection,
    report: Path | None,
    log: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Play fresh episodes, and set what a model earns beside what it forecasts.

    MODEL is a folder, or NAME, NAME@ALIAS or NAME/VERSION in the registry.
    """
    from tailwise import tables
    from tailwise_training.evaluation import command

    asked = parse_objectives(objectives)
    # MLflow and some environments print, and stdout is for the result alone.
    with redirect_stdout(sys.stderr):
        policy = command.opened(model, connection.open(server) if server else None)
        description = policy.describe()
        report = command.report_path(report, description)
        evaluation, page = command.evaluate(policy, asked, **options)
    if as_json:
        about = {"model": description.name, "version": description.version}
        click.echo(json.dumps(about | evaluation.model_dump() | {"report": str(report)}))
    else:
        click.echo(tables.as_text(evaluation))
    command.write(report, page)
    click.echo(f"Wrote {report}", err=True)
    if log:
        with redirect_stdout(sys.stderr):
            run_id = command.log(description, evaluation, report)
        click.echo(f"Logged it to MLflow run {run_id}", err=True)
