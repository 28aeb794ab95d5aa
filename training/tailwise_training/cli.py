"""`tailwise train`."""

import json
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, get_args

import click
from pydantic.fields import FieldInfo

from tailwise_training.config import flag_name, resolve_settings
from tailwise_training.settings import SETTINGS

_SUMMARIES = {
    "c51": "Train C51 on a Gymnasium environment with Discrete actions.",
    "dpo": "Train DPO on a Gymnasium environment with Box actions.",
}


@click.group()
def train() -> None:
    """Train an agent, log it to MLflow, and register it as a new version."""


def _command(agent: str) -> click.Command:
    @click.command(agent, help=_SUMMARIES[agent])
    @click.argument("env_id")
    @click.option("--name", help="The model's name.  [default: the environment's]")
    @click.option(
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        help="Also write the model to DIRECTORY/NAME/VERSION/.",
    )
    @click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A YAML, JSON or TOML file of the settings below. Flags win.",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    def command(
        env_id: str,
        name: str | None,
        out: Path | None,
        config: Path | None,
        as_json: bool,
        **flags: Any,
    ) -> None:
        given = {key: value for key, value in flags.items() if value is not None}
        settings = resolve_settings(agent, config, given)
        # Only now, so that help and mistakes do not wait for torch.
        from tailwise_training.pipeline import train_and_register

        # So that a scheduler's stop also marks the MLflow run as killed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # MLflow and some environments print, and stdout is for the result alone.
        with redirect_stdout(sys.stderr):
            result = train_and_register(agent, env_id, settings, name, out)
        click.echo(json.dumps(result.model_dump(mode="json")) if as_json else result.summary())

    command.params += [_option(*setting) for setting in SETTINGS[agent].model_fields.items()]
    return command


def _option(setting: str, field: FieldInfo) -> click.Option:
    if field.annotation is bool:
        names = f"{flag_name(setting)}/{flag_name(f'no_{setting}')}"
        default = "on" if field.default else "off"
        return click.Option(
            [names], default=None, help=f"{field.description}  [default: {default}]"
        )
    kind: Any = get_args(field.annotation)[0] if field.default is None else field.annotation
    if choices := get_args(kind):
        kind = click.Choice(choices, case_sensitive=False)
    default = "" if field.default is None else f"  [default: {field.default}]"
    return click.Option([flag_name(setting)], type=kind, help=f"{field.description}{default}")


for _agent in SETTINGS:
    train.add_command(_command(_agent))
