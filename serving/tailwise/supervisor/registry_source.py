"""A served `models:/` URI."""

import os
from collections.abc import Sequence
from functools import cache, partial

# The next poll is the retry, and a start during an outage should soon turn to the cache.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "5")
os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")

from mlflow.entities.model_registry import ModelVersion

from tailwise.bundle import Bundle
from tailwise.names import URI_PREFIX, Reference
from tailwise.promotion import records
from tailwise.registry import Registry, registry_uri
from tailwise.supervisor.cache import Cache
from tailwise.supervisor.releases import Offer, Release

# A start with an empty cache downloads each of these.
MOST_PREDECESSORS = 10

_registry = cache(Registry)


class RegistrySource:
    def __init__(self, reference: Reference, cache: Cache, optional: bool = False) -> None:
        """An `optional` one offers nothing while its alias is not set."""
        self.label, self.alias = f"{URI_PREFIX}{reference}", reference.alias
        self._reference, self._optional = reference, optional
        self._entry = cache.entry(registry_uri(), reference)

    def offers(self) -> list[Offer]:
        found = (_registry().find if self._optional else _registry().resolve)(self._reference)
        return [self._offer(found)] if found else []

    def find(self, name: str, version: str) -> Offer | None:
        found = _registry().find(Reference(name, None, version))
        return self._offer(found) if found else None

    def predecessors(self, release: Release) -> list[Offer]:
        name, alias, pinned = self._reference
        if pinned:
            return []
        if alias:
            versions = records.holders(_registry(), name, alias)
        else:
            versions = [str(each.version) for each in reversed(_registry().versions(name))]
        earlier = versions[:-1] if versions[-1:] == [release.version] else versions
        return list(filter(None, (self.find(name, each) for each in earlier[-MOST_PREDECESSORS:])))

    def last_served(self, name: str) -> Release | None:
        return self._entry.read()

    def remember(self, held: Sequence[Release]) -> None:
        self._entry.keep(held[0] if held else None)

    def remembered(self) -> list[Offer]:
        kept = self._entry.read()
        return [kept.offer(str(self._entry.path))] if kept else []

    def _offer(self, found: ModelVersion) -> Offer:
        # A model that is deleted and registered anew counts its versions from 1 again.
        name, version, stamp = (
            self._reference.name,
            str(found.version),
            str(found.creation_timestamp),
        )
        fetch = partial(self._fetch, (name, version, stamp))
        return Offer(name, version, stamp, f"{URI_PREFIX}{name}/{version}", fetch)

    def _fetch(self, identity: tuple[str, str, str]) -> Bundle:
        kept = self._entry.read()
        return (
            kept.bundle if kept and kept.identity == identity else _registry().fetch(*identity[:2])
        )
