"""A model version, as a source offers it and as the server holds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from tailwise.bundle import Bundle, checksum


class Offer(NamedTuple):
    name: str
    version: str
    # It changes whenever the files behind the version may have.
    stamp: str
    place: str
    fetch: Callable[[], Bundle]

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.name, self.version, self.stamp


@dataclass(frozen=True, eq=False)
class Release:
    """Its bundle stays in memory, so a new worker gets it whatever became of the source."""

    name: str
    version: str
    stamp: str
    bundle: Bundle

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.name, self.version, self.stamp

    @cached_property
    def key(self) -> str:
        """The manifest holds the graphs' checksums, so it stands for the whole bundle."""
        digest = checksum(self.bundle.manifest.model_dump_json().encode())
        return f"{self.name}/{self.version}/{digest}"

    def offer(self, place: str) -> Offer:
        return Offer(*self.identity, place, lambda: self.bundle)

    @property
    def digest(self) -> str:
        return self.key[-8:]


class Source(Protocol):
    # As the user wrote it.
    label: str
    alias: str | None

    def offers(self) -> list[Offer]:
        """What it holds now, with the latest version of each name first."""

    def find(self, name: str, version: str) -> Offer | None:
        """A version that it has, on offer or not."""

    def predecessors(self, release: Release) -> list[Offer]:
        """What it offered before that one and offers no longer, oldest first."""

    def remember(self, held: Sequence[Release]) -> None: ...

    def last_served(self, name: str) -> Release | None: ...

    def remembered(self) -> list[Offer]:
        """What was served from it last, for a start at which it fails."""
