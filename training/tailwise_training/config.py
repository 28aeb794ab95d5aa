"""Settings from a config file and flags. Flags win."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from tailwise.errors import InvalidArgument
from tailwise_training.settings import SETTINGS, Settings

MAX_CONFIG_BYTES = 64 * 1024


def resolve_settings(agent: str, config: Path | None, flags: dict[str, Any]) -> Settings:
    kind = SETTINGS[agent]
    given = (_read(config) if config else {}) | flags
    for key, value in given.items():
        if key not in kind.model_fields:
            near = get_close_matches(key, kind.model_fields, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"See `tailwise train {agent} --help`."
            raise InvalidArgument(f"{config}: {key!r:.80} is not a setting of {agent}. {hint}")
        # pydantic would take `true` for 1, and would print a nested value however large.
        is_switch = kind.model_fields[key].annotation is bool
        if (isinstance(value, bool) and not is_switch) or not isinstance(value, int | float | str):
            came = value if isinstance(value, bool) else "nothing" if value is None else "a group"
            raise InvalidArgument(f"{config}: {key}: got {came}, want one number or word")
    try:
        return kind(**given)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        place = flag_name(key) if key in flags else f"{config}: {key}"
        raise InvalidArgument(f"{place}: got {first['input']!r:.80}. {first['msg']}.") from None


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def flag_words(setting: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [flag_name(setting if value else f"no_{setting}")]
    return [flag_name(setting), str(value)]


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InvalidArgument(f"{path} is over {MAX_CONFIG_BYTES:,} bytes: too large for a config")
    try:
        if path.suffix.lower() == ".toml":
            content = tomllib.loads(path.read_text("utf-8-sig"))
        else:
            content = YAML(typ="safe", pure=True).load(path)
    except (YAMLError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"{path} is not valid YAML, JSON or TOML: {error}") from None
    if not isinstance(content, dict):
        raise InvalidArgument(f"{path}: want one setting a line, such as `steps: 50000`")
    settings: dict[str, Any] = {}
    for key, value in content.items():
        name = str(key).strip().lower().replace("-", "_")
        if name in settings:
            raise InvalidArgument(f"{path}: {name} is set twice. Keep one.")
        settings[name] = value.strip().lower() if isinstance(value, str) else value
    return settings
