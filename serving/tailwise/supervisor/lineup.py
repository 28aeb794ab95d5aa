"""Which version answers to which name, from all that the sources hold."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from tailwise.compatibility import differences
from tailwise.errors import BadBundle
from tailwise.server.orders import Routing, Serve
from tailwise.supervisor.releases import Release, Source

_log = logging.getLogger(__name__)


class Slot(NamedTuple):
    """A source, and the part that it plays."""

    source: Source
    role: Literal["main", "canary", "shadow"] = "main"
    # For a canary or a shadow: the name of its main model.
    beside: str = ""
    share: float = 0


class Lineup:
    """A bare NAME means the first release under that name, in the order of the slots."""

    def __init__(self, held: Mapping[Slot, Sequence[Release]], unnamed: str | None = None) -> None:
        """`unnamed` is the model that answers a request with no name. It stays as others come."""
        self.held = held
        self.leaders: dict[str, Release] = {}
        self._references: dict[str, Release] = {}
        self._seconds: dict[tuple[str, str], tuple[Release, float]] = {}
        for slot, releases in held.items():
            for release in releases:
                self._add(slot, release)
        self.unnamed = unnamed or (next(iter(self.leaders)) if len(self.leaders) == 1 else None)

    @property
    def releases(self) -> list[Release]:
        return list({release.key: release for release in self._references.values()}.values())

    def roles(self) -> Iterator[tuple[Release, str]]:
        yield from ((release, "main") for release in self.leaders.values())
        yield from ((release, role) for (_, role), (release, _) in self._seconds.items())

    def order(self) -> Serve:
        routes = {name: Routing(main=release.key) for name, release in self._references.items()}
        for name, leader in self.leaders.items():
            canary, share = self._seconds.get((name, "canary"), (None, 0))
            shadow, _ = self._seconds.get((name, "shadow"), (None, 0))
            routes[name] = Routing(
                main=leader.key,
                canary=canary.key if canary else None,
                share=share,
                shadow=shadow.key if shadow else None,
            )
        return Serve(routes=routes | ({"": routes[self.unnamed]} if self.unnamed else {}))

    def _add(self, slot: Slot, release: Release) -> None:
        name, exact = release.name, f"{release.name}/{release.version}"
        if self._references.setdefault(exact, release).key != release.key:
            raise BadBundle(
                f"two different models are both called {exact}. Serve one, or rename its folder."
            )
        if slot.source.alias:
            self._references.setdefault(f"{name}@{slot.source.alias}", release)
        leader = self.leaders.setdefault(name, release)
        if slot.role == "main" or leader.key == release.key:
            return
        # It fitted when it came, but the main version may have gained a scope since.
        if faults := differences(leader.bundle.manifest, release.bundle.manifest):
            _log.warning(f"{slot.role} idle", extra={"model": exact, "error": faults})
        else:
            self._seconds[name, slot.role] = release, slot.share
