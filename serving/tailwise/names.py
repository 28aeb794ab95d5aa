"""How models are named: NAME, NAME@ALIAS or NAME/VERSION."""

import re
from typing import NamedTuple, Self

from tailwise.errors import InvalidArgument

URI_PREFIX = "models:/"
CHAMPION = "champion"

# A name is also a folder's name, so it must be safe as one.
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_ALIAS = r"[A-Za-z0-9_-]{1,100}"
_REFERENCE = re.compile(rf"({_NAME})(?:@({_ALIAS})|/([0-9]{{1,9}}))?")


class Reference(NamedTuple):
    """A model in the registry. With neither alias nor version, its latest version."""

    name: str
    alias: str | None
    version: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _REFERENCE.fullmatch(text.removeprefix(URI_PREFIX).removesuffix("/latest"))
        if not match:
            raise InvalidArgument(
                f"model: got {text!r:.80}, want NAME, NAME@ALIAS or NAME/VERSION, such as stock/2"
            )
        return cls(match[1], match[2], match[3] and str(int(match[3])))

    def __str__(self) -> str:
        if self.alias:
            return f"{self.name}@{self.alias}"
        return f"{self.name}/{self.version}" if self.version else self.name


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def is_name(text: str) -> bool:
    return bool(re.fullmatch(_NAME, text))


def check_alias(alias: str) -> str:
    bare = alias.strip().removeprefix("@")
    if not re.fullmatch(_ALIAS, bare) or re.fullmatch(r"(?i)latest|v\d+", bare):
        raise InvalidArgument(
            f"--alias: got {alias!r:.80}, want up to 100 ASCII letters, digits, '_' and '-'. "
            "MLflow has reserved `latest`, and those such as `v2`."
        )
    return bare


def check_name(name: str) -> str:
    if not is_name(name):
        raise InvalidArgument(
            f"--name: got {name!r:.80}, want up to 100 ASCII letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    return name
