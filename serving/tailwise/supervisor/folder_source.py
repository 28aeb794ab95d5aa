"""A served folder."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from tailwise.bundle import GRAPH, MANIFEST, MASKS, PLAN, Bundle
from tailwise.folders import bundle_folders, identity
from tailwise.supervisor.releases import Offer, Release


class FolderSource:
    alias: str | None = None

    def __init__(self, label: str) -> None:
        self.label = label

    def offers(self) -> list[Offer]:
        return [
            Offer(*identity(folder), _stamp(folder), str(folder), partial(Bundle.read, folder))
            for folder in bundle_folders(self.label)
        ]

    def remember(self, held: Sequence[Release]) -> None:
        """The folder is its own record."""

    def remembered(self) -> list[Offer]:
        return []


def _stamp(folder: Path) -> str:
    marks = []
    for name in MANIFEST, GRAPH, PLAN, MASKS:
        with suppress(OSError):
            status = (folder / name).stat()
            marks.append((name, status.st_ino, status.st_size, status.st_ctime_ns))
    return str(marks)
