"""An environment's arguments on their way in: variables are read, and secrets kept out of text."""

import os
import re
from typing import Any

from tailwise.errors import FailedPrecondition
from tailwise.recipes import Arguments, Recipe
from tailwise.redaction import MASK, VARIABLE, conceal, secrets_in


def masked_keys(recipe: Recipe) -> list[str]:
    """The arguments that hold a secret, of the environment and of its wrappers."""
    every = [recipe.args, *(wrapper.args for wrapper in recipe.wrappers)]
    return [key for args in every for key in args if secrets_in({key: args[key]})]


def revealed(args: Arguments, owner: str, flag: str | None = "--env-arg") -> dict[str, Any]:
    """As `owner` gets them, with each ${env:NAME} replaced by that variable's value.

    `flag` is the one that can give an argument again, if any can.
    """
    for key, value in args.items():
        if MASK in secrets_in({key: value}):
            again = f"Give it again, with {flag} {key}=... Or train" if flag else "Train again,"
            raise FailedPrecondition(
                f"{owner}'s argument {key} held a secret, which was not recorded. {again} with a "
                "variable in the secret's place, as in '${env:PASSWORD}', which is read each time."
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
