"""The models that a worker holds at one moment, by every name that they answer to."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from tailwise.bundle import Bundle
from tailwise.errors import InvalidArgument, NotFound
from tailwise.policy import LocalPolicy
from tailwise.probing import probe
from tailwise.runtime import Device
from tailwise.server import sizes
from tailwise.server.orders import Routing

# gRPC clients drop a status whose text passes about 8 KiB.
_LISTING_LIMIT = 1500


class Served:
    """A policy that has passed its checks, and is warm."""

    def __init__(self, bundle: Bundle, name: str, version: str, device: Device) -> None:
        self.policy = LocalPolicy(bundle, name, version, device)
        self.costs = probe(self.policy)
        # The memory for one row's answer, by whether it is in an episode and has alternatives.
        self.row_bytes = {
            form: sizes.answer_row(bundle.manifest, *form)
            for form in product((False, True), repeat=2)
        }


class Route(NamedTuple):
    main: Served
    canary: Served | None
    share: float
    shadow: Served | None
    # Whether models of other names are served too.
    has_neighbours: bool


class Catalog:
    """It never changes, so a call keeps the versions that it began with."""

    def __init__(self, routings: Mapping[str, Routing], loaded: Mapping[str, Served]) -> None:
        self.served = {routing.main: loaded[routing.main] for routing in routings.values()}
        names = sorted({served.policy.name for served in self.served.values()})
        self._routes = {
            reference: Route(
                loaded[routing.main],
                loaded.get(routing.canary or ""),
                routing.share,
                loaded.get(routing.shadow or ""),
                len(names) > 1,
            )
            for reference, routing in routings.items()
        }
        for key, served in self.served.items():
            prefix = f"{served.policy.name}@"
            known_as = (reference for reference in routings if routings[reference].main == key)
            aliases = (name.removeprefix(prefix) for name in known_as if name.startswith(prefix))
            served.policy.aliases = tuple(aliases)
        self._listing = ", ".join(names + sorted(routings.keys() - {"", *names}))
        if len(self._listing) > _LISTING_LIMIT:
            self._listing = f"{self._listing[:_LISTING_LIMIT]}... (ListModels has them all)"

    def find(self, reference: str) -> Route:
        if route := self._routes.get(reference):
            return route
        if not reference:
            raise InvalidArgument(f"model: got none, want one of those served: {self._listing}")
        got = repr(reference[:120])
        raise NotFound(f"model: got {got:.120}, want one of those served: {self._listing}")
