"""YAML, JSON and TOML as people type them."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from tailwise.errors import InvalidArgument

MAX_CONFIG_BYTES = 64 * 1024
# A few bytes of YAML's aliases can stand for billions of values.
MAX_VALUES, MAX_DEPTH = 20_000, 20

# YAML 1.2 reads these as text, and an environment would take the text "no" for true.
_SWITCHES = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


class _Constructor(SafeConstructor):
    def construct_word(self, node: ScalarNode) -> Any:
        text = self.construct_scalar(node)
        if node.style:
            return text
        return None if text == "None" else _SWITCHES.get(text.lower(), text)


_Constructor.add_constructor("tag:yaml.org,2002:str", _Constructor.construct_word)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_word)


def read_config(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InvalidArgument(
                f"{path} is over {MAX_CONFIG_BYTES:,} bytes: too large for a config"
            )
        toml = path.suffix.lower() == ".toml"
        content = tomllib.loads(path.read_text("utf-8-sig")) if toml else _yaml(path)
    except InvalidArgument:
        raise
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InvalidArgument(f"{path} is not valid YAML, JSON or TOML: {error}") from None
    if not isinstance(content, dict):
        raise InvalidArgument(f"{path}: want one setting a line, such as `steps: 50000`")
    return by_name(_bounded(content, path).items(), path)


def read_value(text: str, flag: str) -> Any:
    try:
        return _bounded(_yaml(text), flag)
    except (YAMLError, TypeError, RecursionError) as error:
        cause = getattr(error, "problem", None) or error
        raise InvalidArgument(f"{flag}: {text!r:.80} is not valid YAML: {cause}") from None


def read_pairs(texts: Iterable[str], flag: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = map(str.strip, text.partition("="))
        if not (key and equals) or key in pairs:
            raise InvalidArgument(f"{flag}: got {text!r:.80}, want KEY=VALUE, and each key once")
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
