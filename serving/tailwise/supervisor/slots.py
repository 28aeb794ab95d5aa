"""From the words of `tailwise serve` to its sources."""

import math
from collections.abc import Sequence
from typing import Literal

from tailwise.errors import InvalidArgument
from tailwise.names import URI_PREFIX, Reference
from tailwise.supervisor.cache import Cache
from tailwise.supervisor.folder_source import FolderSource
from tailwise.supervisor.lineup import Slot
from tailwise.supervisor.releases import Source


def slots_for(
    models: Sequence[str], canaries: Sequence[str], shadows: Sequence[str], cache: Cache
) -> list[Slot]:
    """The main ones come first."""
    seconds = [_second("canary", *_with_share(text), cache) for text in canaries]
    seconds += [_second("shadow", text, 0, cache) for text in shadows]
    if len({(slot.role, slot.beside) for slot in seconds}) < len(seconds):
        raise InvalidArgument("a model may have one --canary and one --shadow, and got more")
    return [Slot(_source(text, cache)) for text in dict.fromkeys(models)] + seconds


def _source(text: str, cache: Cache) -> Source:
    if not text.startswith(URI_PREFIX):
        return FolderSource(text, cache)
    return _registered(Reference.parse(text), cache, optional=False)


def _second(role: Literal["canary", "shadow"], text: str, share: float, cache: Cache) -> Slot:
    reference = Reference.parse(text.strip())
    if not reference.alias:
        raise InvalidArgument(f"--{role}: got {text!r}, want NAME@ALIAS, such as stock@challenger")
    return Slot(_registered(reference, cache, optional=True), role, reference.name, share)


def _with_share(text: str) -> tuple[str, float]:
    model, _, given = map(str.strip, text.partition("="))
    try:
        share = float(given.removesuffix("%")) / (100 if given.endswith("%") else 1)
    except ValueError:
        share = math.nan
    # A bare 1 may mean 1% or all.
    if not (0 <= share < 1 or (share == 1 and given.endswith("%"))):
        raise InvalidArgument(
            f"--canary: got {text!r:.80}, want NAME@ALIAS=SHARE, with a share such as 10% or 0.1"
        )
    return model, share


def _registered(reference: Reference, cache: Cache, optional: bool) -> Source:
    # MLflow takes seconds to import, and folders do not need it.
    from tailwise.supervisor.registry_source import RegistrySource

    return RegistrySource(reference, cache, optional)
