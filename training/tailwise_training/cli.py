"""`tailwise train`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from tailwise_training import api
from tailwise_training.kinds import KINDS
from tailwise_training.options import given_flags, training_options


@click.group()
def train() -> None:
    """Train an agent, log it to MLflow, and register it as a new version."""


def _command(agent: str) -> click.Command:
    @click.command(agent, help=KINDS[agent].summary, params=training_options(agent))
    @click.option("--resume", is_flag=True, help="Go on with this command's unfinished run.")
    @click.option("--run", help="With --resume: that run's id, or its start.")
    def command(env_id: str, as_json: bool, resume: bool, run: str | None, **flags: Any) -> None:
        # MLflow and some environments print, and stdout is for the result alone.
        with redirect_stdout(sys.stderr):
            try:
                result = api.train(agent, env_id, resume=run or resume, **given_flags(flags))
            except KeyboardInterrupt as stop:
                raise click.ClickException(str(stop) or "interrupted") from None
        click.echo(json.dumps(result.model_dump(mode="json")) if as_json else result.summary())

    return command


for _agent in KINDS:
    train.add_command(_command(_agent))
