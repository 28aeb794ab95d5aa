"""An environment's arguments on their way in: variables are read, and secrets kept out of text."""

import os
import re
from typing import Any

from tailwise.errors import FailedPrecondition
from tailwise.recipes import Arguments
from tailwise.redaction import MASK, VARIABLE, conceal, secrets_in


def revealed(args: Arguments, owner: str) -> dict[str, Any]:
    """As `owner` gets them, with each ${NAME} replaced by that variable's value."""
    for key, value in args.items():
        if MASK in secrets_in({key: value}):
            raise FailedPrecondition(
                f"{owner}'s argument {key} held a secret, which was not recorded. Give it again, "
                f"with --env-arg {key}=... Or train with a variable's name in the secret's place, "
                "as in '${PASSWORD}', which is recorded and read again."
            )
    plain: dict[str, Any] = _expanded(args, owner)
    conceal(*secrets_in(plain))
    return plain


def _expanded(value: Any, owner: str) -> Any:
    def read(match: re.Match[str]) -> str:
        if (text := os.environ.get(match[1])) is None:
            raise FailedPrecondition(
                f"{owner} needs the variable {match[1]}, which is not set. Export it."
            )
        conceal(text)
        return text

    if isinstance(value, dict):
        return {key: _expanded(part, owner) for key, part in value.items()}
    if isinstance(value, list):
        return [_expanded(part, owner) for part in value]
    return VARIABLE.sub(read, value) if isinstance(value, str) else value
