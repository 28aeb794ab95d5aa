"""YAML, JSON and TOML as people type them."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from tailwise.errors import InvalidArgument
from tailwise.recipes import Arguments, Recipe
from tailwise.redaction import without_secrets

MAX_CONFIG_BYTES = 64 * 1024
# A few bytes of YAML's aliases can stand for billions of values.
MAX_VALUES, MAX_DEPTH = 20_000, 20

# YAML 1.2 reads these as text, and an environment would take the text "no" for true.
_SWITCHES = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
# In much of the world 400.000 is four hundred thousand.
MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")


class TypedFloat(float):
    """It keeps the text that it was read from, which may be ambiguous where its value is not."""

    text: str

    def __new__(cls, text: str, value: float | None = None) -> Self:
        number = super().__new__(cls, text if value is None else value)
        number.text = text
        return number


class _Constructor(SafeConstructor):
    def construct_float(self, node: ScalarNode) -> float:
        return TypedFloat(node.value, self.construct_yaml_float(node))

    def construct_word(self, node: ScalarNode) -> Any:
        # JSON escapes an emoji as two halves, which YAML leaves apart.
        text = self.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")
        if node.style:
            return text
        return None if text == "None" else _SWITCHES.get(text.lower(), text)


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_float)
_Constructor.add_constructor("tag:yaml.org,2002:str", _Constructor.construct_word)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_word)


def read_config(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InvalidArgument(
                f"{path} is over {MAX_CONFIG_BYTES:,} bytes: too large for a config"
            )
        if path.suffix.lower() == ".toml":
            content = tomllib.loads(path.read_text("utf-8-sig"), parse_float=TypedFloat)
        else:
            content = _yaml(path)
    except InvalidArgument:
        raise
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        cause = without_secrets(str(error))
        raise InvalidArgument(f"{path} is not valid YAML, JSON or TOML: {cause}") from None
    if not isinstance(content, dict):
        raise InvalidArgument(f"{path}: want one setting a line, such as `steps: 50000`")
    return by_name(_bounded(content, path).items(), path)


def read_value(text: str, flag: str) -> Any:
    try:
        return _bounded(_yaml(text), flag)
    except (YAMLError, UnicodeError, TypeError, RecursionError) as error:
        # The text itself may be a secret.
        cause = getattr(error, "problem", None) or type(error).__name__
        raise InvalidArgument(
            f"{flag}: its value is not valid YAML: {cause}. To give it as text, put it in quotes."
        ) from None


def read_arguments(texts: Iterable[str]) -> Arguments:
    """From each --env-arg."""
    pairs = read_pairs(texts, "--env-arg")
    values = {key: read_value(text, f"--env-arg {key}") for key, text in pairs.items()}
    try:
        return Recipe(args=values).args
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidArgument(f"--env-arg {first['loc'][1]}: {first['msg']}.") from None


def read_pairs(texts: Iterable[str], flag: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = map(str.strip, text.partition("="))
        if not (key and equals) or key in pairs:
            shown = f"{key} twice" if key in pairs else repr(without_secrets(text))
            raise InvalidArgument(f"{flag}: got {shown:.80}, want KEY=VALUE, and each key once")
        pairs[key] = value
    return pairs


def by_name(items: Iterable[tuple[Any, Any]], place: object) -> dict[str, Any]:
    """A setting's name may be in any case, and with spaces or hyphens."""
    settings: dict[str, Any] = {}
    for key, value in items:
        name = "_".join(str(key).lower().replace("-", " ").split())
        if name in settings:
            raise InvalidArgument(f"{place}: {name} is set twice. Keep one.")
        settings[name] = value
    return settings


def _yaml(source: Path | str) -> Any:
    loader = YAML(typ="safe", pure=True)
    loader.Constructor = _Constructor
    return loader.load(source)


def _bounded(content: Any, place: object) -> Any:
    level, count = [content], 0
    for _ in range(MAX_DEPTH):
        groups = [
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        ]
        if not groups:
            return content
        if (count := count + sum(map(len, groups))) > MAX_VALUES:
            break
        level = [value for group in groups for value in group]
    raise InvalidArgument(
        f"{place} holds over {MAX_VALUES:,} values, or {MAX_DEPTH} levels of them"
    )
