"""A served folder."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from tailwise.bundle import GRAPH, MANIFEST, MASKS, PLAN, Bundle
from tailwise.folders import bundle_folders, identity
from tailwise.names import Reference
from tailwise.supervisor.cache import Cache
from tailwise.supervisor.releases import Offer, Release

_log = logging.getLogger(__name__)


class FolderSource:
    alias: str | None = None

    def __init__(self, label: str, store: Cache) -> None:
        self.label, self._passed_over = label, set[Path]()
        # Not resolve(): a link that is pointed elsewhere is still the same source to its callers.
        place = os.path.normpath(Path(label).expanduser().absolute())
        self._entry = cache(lambda name: store.entry(place, Reference(name, None, None)))

    def offers(self) -> list[Offer]:
        passed_over = set[Path]()
        folders = bundle_folders(self.label, passed_over.add)
        for folder in sorted(passed_over - self._passed_over):
            fix = "keep each version in NAME/NUMBER, with no model's files directly in NAME"
            _log.warning("folder passed over", extra={"folder": str(folder), "fix": fix})
        self._passed_over = passed_over
        return [
            Offer(*identity(folder), _stamp(folder), str(folder), partial(Bundle.read, folder))
            for folder in folders
        ]

    def find(self, name: str, version: str) -> Offer | None:
        return next((offer for offer in self.offers() if offer[:2] == (name, version)), None)

    def predecessors(self, release: Release) -> list[Offer]:
        """A folder offers its earlier versions too."""
        return []

    def remember(self, held: Sequence[Release]) -> None:
        for name, leader in {release.name: release for release in reversed(held)}.items():
            self._entry(name).keep(leader)

    def last_served(self, name: str) -> Release | None:
        return self._entry(name).read()

    def remembered(self) -> list[Offer]:
        """Only what is in the folder is served: the cache may be of another project's."""
        return []


def _stamp(folder: Path) -> str:
    marks = []
    for name in MANIFEST, GRAPH, PLAN, MASKS:
        with suppress(OSError):
            status = (folder / name).stat()
            marks.append((name, status.st_ino, status.st_size, status.st_ctime_ns))
    return str(marks)
