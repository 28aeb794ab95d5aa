"""What a mistyped name may have meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(typed: str, known: Iterable[str], otherwise: str = "") -> str:
    near = get_close_matches(typed, list(known), n=1)
    return f"Did you mean {near[0]!r}?" if near else otherwise
