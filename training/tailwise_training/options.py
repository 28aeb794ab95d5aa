"""The options that `tailwise train` and `tailwise sweep` share. Each setting is one."""

from pathlib import Path
from typing import Any, get_args

import click
from pydantic.fields import FieldInfo

from tailwise_training.config import Given, flag_name, presets
from tailwise_training.kinds import SETTINGS
from tailwise_training.reading import read_arguments, read_value
from tailwise_training.settings import CHECKPOINTS


def training_options(agent: str) -> list[click.Parameter]:
    folder = click.Path(file_okay=False, path_type=Path)
    return [
        click.Argument(["env_id"]),
        click.Option(["--name"], help="The model's name.  [default: the environment's]"),
        click.Option(
            ["--out"], type=folder, help="Also write the model to DIRECTORY/NAME/VERSION/."
        ),
        click.Option(
            ["--checkpoints"],
            type=folder,
            default=CHECKPOINTS,
            show_default=True,
            help="Their folder.",
        ),
        click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."),
        click.Option(
            ["--config"],
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="A YAML, JSON or TOML file of the settings below. Flags win.",
        ),
        click.Option(["--preset"], help=f"Settings to start from: {', '.join(presets(agent))}."),
        *(_option(*setting) for setting in SETTINGS[agent].model_fields.items()),
    ]


def given_flags(flags: dict[str, Any]) -> Given:
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    if "env_args" in given:
        given["env_args"] = read_arguments(given["env_args"])
    if "wrappers" in given:
        given["wrappers"] = [read_value(text, "--wrapper") for text in given["wrappers"]]
    return given


def _option(setting: str, field: FieldInfo) -> click.Option:
    if setting in ("env_args", "wrappers"):
        return click.Option([flag_name(setting), setting], multiple=True, help=field.description)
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
