"""How models are named: NAME, NAME@ALIAS or NAME/VERSION."""

import re
from typing import NamedTuple, Self

from tailwise.errors import InvalidArgument

URI_PREFIX = "models:/"

# A name is also a folder's name, so it must be safe as one.
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_REFERENCE = re.compile(rf"({_NAME})(?:@([A-Za-z0-9_-]{{1,100}})|/([0-9]{{1,9}}))?")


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
        return cls(match[1], match[2], match[3])


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def check_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise InvalidArgument(
            f"--name: got {name!r:.80}, want up to 100 ASCII letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    return name
