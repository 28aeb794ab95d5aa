"""Settings from a preset, a config file and flags. Each wins over those before it."""

import json
from importlib.resources import as_file, files
from importlib.resources.abc import Traversable
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from tailwise.errors import InvalidArgument
from tailwise.redaction import redacted
from tailwise_training import reading
from tailwise_training.hints import nearest
from tailwise_training.kinds import SETTINGS

Given = dict[str, Any]

# What other libraries call them.
_ALSO_KNOWN_AS = {
    "lr": "learning_rate",
    "discount": "gamma",
    "total_timesteps": "steps",
    "buffer_size": "replay_size",
    "learning_starts": "warmup",
    "tau": "polyak",
    "env_kwargs": "env_args",
    "kwargs": "env_args",
}
_COMMAND_LINE_ONLY = "agent", "env", "env_id", "environment", "name", "out", "resume"


def given_settings(agent: str, config: Path | None, flags: Given) -> Given:
    """Those that were asked for, checked. `preset` may be among the flags, or in the file."""
    written = reading.read_config(config) if config else {}
    return merged_settings(agent, (f"{config}: ", written), ("", flags))


def merged_settings(agent: str, *layers: tuple[str, Given]) -> Given:
    """Each layer comes with how a message names its place. Nothing there means a flag."""
    if agent not in SETTINGS:
        raise InvalidArgument(f"agent: got {agent!r:.80}, want one of {', '.join(SETTINGS)}")
    if asked := [layer["preset"] for _, layer in layers if "preset" in layer]:
        layers = ((f"preset {asked[-1]}: ", _preset(agent, str(asked[-1]))), *layers)
    merged: Given = {}
    for place, layer in layers:
        own = {k: _checked(agent, k, v, place) for k, v in layer.items() if k != "preset"}
        if "env_args" in own:
            own["env_args"] = merged.get("env_args", {}) | own["env_args"]
        merged |= own
    return merged


def presets(agent: str) -> list[str]:
    return sorted(_preset_files(agent))


def flag_name(setting: str) -> str:
    one = {"env_args": "env_arg", "wrappers": "wrapper"}.get(setting, setting)
    return "--" + one.replace("_", "-")


def flag_words(setting: str, value: Any) -> list[str]:
    """For a value as JSON has it."""
    if isinstance(value, bool):
        return [flag_name(setting if value else f"no_{setting}")]
    if setting == "env_args":
        texts = [f"{key}={json.dumps(own)}" for key, own in value.items()]
    elif setting == "wrappers":
        texts = [json.dumps({w["name"]: w["args"]}) if w.get("args") else w["name"] for w in value]
    else:
        texts = [str(value)]
    return [word for text in texts or ["none"] for word in (flag_name(setting), text)]


def _preset_files(agent: str) -> dict[str, Traversable]:
    folders = (files(__package__) / "presets" / own for own in SETTINGS[agent].preset_folders)
    return {file.name.removesuffix(".yaml"): file for own in folders for file in own.iterdir()}


def _preset(agent: str, name: str) -> Given:
    known = presets(agent)
    if (name := name.strip().lower()) not in known:
        hint = nearest(name, known, f"It has: {', '.join(known)}.")
        raise InvalidArgument(f"preset: {name!r:.80} is not one of {agent}'s. {hint}")
    with as_file(_preset_files(agent)[name]) as path:
        written = reading.read_config(path)
    # Agents share presets, and not all have every setting.
    return {key: value for key, value in written.items() if key in SETTINGS[agent].model_fields}


def _checked(agent: str, key: str, value: Any, place: str) -> Any:
    kind = SETTINGS[agent]
    if key not in kind.model_fields:
        raise InvalidArgument(
            f"{place}{key!r:.80} is not a setting of {agent}. {_hint(agent, key)}"
        )
    field, place = kind.model_fields[key], place + key if place else flag_name(key)
    if key == "wrappers":
        value = None if value is None else _wrappers(value, place)
    elif key == "env_args":
        value = {} if value is None else value
    elif value is None and field.default is None:
        return None
    elif not isinstance(value, Real | str) or (
        isinstance(value, bool) and field.annotation is not bool
    ):
        # pydantic would take `true` for 1.
        came = value if isinstance(value, bool) else "nothing" if value is None else "a group"
        raise InvalidArgument(f"{place}: got {came}, want one number or word")
    elif isinstance(value, str):
        value = value.strip().lower()
    try:
        alone = kind(**{key: value})
        # The manifest will be JSON, and a failure there would come after training.
        alone.model_dump_json()
    except ValidationError as error:
        first = error.errors()[0]
        came = redacted(first["input"])
        raise InvalidArgument(f"{place}: got {came!r:.80}. {first['msg']}.") from None
    except PydanticSerializationError:
        raise InvalidArgument(f"{place}: it holds text that is not valid Unicode") from None
    checked = getattr(alone, key)
    typed = value.text if isinstance(value, reading.TypedFloat) else value
    if isinstance(checked, int) and reading.MAYBE_THOUSANDS.fullmatch(str(typed)):
        raise InvalidArgument(
            f"{place}: got {typed}, which is ambiguous. Write {checked}, or {1000 * checked}."
        )
    return checked


def _wrappers(given: Any, place: str) -> list[Given]:
    wrappers: list[Given] = []
    for each in given if isinstance(given, list | tuple) else [given]:
        match each:
            case "none" | "None" | None:
                pass
            case str():
                wrappers.append({"name": each.strip()})
            case {"name": str(name), **rest} if rest.keys() <= {"args"}:
                wrappers.append({"name": name, "args": rest.get("args") or {}})
            case dict() if len(each) == 1:
                wrappers += [{"name": name, "args": args or {}} for name, args in each.items()]
            case _:
                raise InvalidArgument(
                    f"{place}: got {redacted(each)!r:.80}, want each as NAME or as "
                    "NAME: {KEY: VALUE}, in a list. Its arguments are indented past its name."
                )
    return wrappers


def _hint(agent: str, key: str) -> str:
    if key in _COMMAND_LINE_ONLY:
        return "It goes in the command itself."
    if owners := [other for other, kind in SETTINGS.items() if key in kind.model_fields]:
        return f"It is one of {owners[0]}."
    known = [*SETTINGS[agent].model_fields, "preset"]
    return nearest(_ALSO_KNOWN_AS.get(key, key), known, f"See `tailwise train {agent} --help`.")
