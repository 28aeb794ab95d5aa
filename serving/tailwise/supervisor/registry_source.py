"""A served `models:/` URI."""

import os
from collections.abc import Sequence
from functools import cache, partial

# The next poll is the retry, and a start during an outage should soon turn to the cache.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "5")
os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")

from tailwise.bundle import Bundle
from tailwise.names import URI_PREFIX, Reference
from tailwise.registry import Registry, registry_uri
from tailwise.supervisor.cache import Cache
from tailwise.supervisor.releases import Offer, Release

_registry = cache(Registry)


class RegistrySource:
    def __init__(self, reference: Reference, cache: Cache, optional: bool = False) -> None:
        """An `optional` one offers nothing while its alias is not set."""
        self.label, self.alias = f"{URI_PREFIX}{reference}", reference.alias
        self._reference, self._optional = reference, optional
        self._entry = cache.entry(registry_uri(), reference)

    def offers(self) -> list[Offer]:
        registry, name = _registry(), self._reference.name
        found = (registry.find if self._optional else registry.resolve)(self._reference)
        if found is None:
            return []
        # A model that is deleted and registered anew counts its versions from 1 again.
        version, stamp = str(found.version), str(found.creation_timestamp)
        fetch = partial(self._fetch, (name, version, stamp))
        return [Offer(name, version, stamp, f"{URI_PREFIX}{name}/{version}", fetch)]

    def remember(self, held: Sequence[Release]) -> None:
        self._entry.keep(held[0] if held else None)

    def remembered(self) -> list[Offer]:
        kept = self._entry.read()
        place = str(self._entry.path)
        return [Offer(*kept.identity, place, lambda: kept.bundle)] if kept else []

    def _fetch(self, identity: tuple[str, str, str]) -> Bundle:
        kept = self._entry.read()
        return (
            kept.bundle if kept and kept.identity == identity else _registry().fetch(*identity[:2])
        )
