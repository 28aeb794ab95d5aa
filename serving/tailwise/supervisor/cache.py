"""What was last served from each source: to hold a restart to its terms, and for an outage."""

import logging
import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, ValidationError

from tailwise.bundle import Bundle
from tailwise.errors import BadBundle
from tailwise.names import Reference
from tailwise.redaction import without_secrets
from tailwise.supervisor.releases import Release

MOST_PAUSE_SECONDS = 300
_HEADER = "entry.json"
_SUFFIX = ".tailwise-cache"

_log = logging.getLogger(__name__)


class _Header(BaseModel):
    format_version: Literal[1]
    name: str
    version: str
    stamp: str


class Cache:
    """Servers may share the folder: each entry is one zip file, and is replaced whole."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = folder, most_bytes

    def entry(self, registry: str, reference: Reference) -> "Entry":
        # Without its secrets, so that a new password finds the same entry.
        owner = f"{without_secrets(registry).rstrip('/')} {reference}"
        return Entry(self, self.folder / (sha256(os.fsencode(owner)).hexdigest() + _SUFFIX))

    def trim(self) -> None:
        """What has gone longest without being served goes first."""
        entries = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            if total + status.st_size <= self.most_bytes:
                total += status.st_size
            else:
                path.unlink(missing_ok=True)
                _log.warning("cache full", extra={"dropped": str(path), "fix": "raise --cache-mib"})


class Entry:
    def __init__(self, cache: Cache, path: Path) -> None:
        self._cache, self.path = cache, path
        self._kept: Release | None = None
        self._pause = self._written = 0.0

    def read(self) -> Release | None:
        try:
            with ZipFile(self.path) as archive:
                header = _Header.model_validate_json(archive.read(_HEADER))
                return Release(
                    header.name, header.version, header.stamp, Bundle.parse(archive.read)
                )
        except (OSError, BadZipFile, KeyError, ValidationError, BadBundle):
            return None

    def keep(self, release: Release | None) -> None:
        if release and release is self._kept:
            with suppress(OSError):
                return os.utime(self.path)
            # It is gone. If it keeps going, the cache is full or broken, so try ever more rarely.
            if time.monotonic() < self._written + self._pause:
                return None
            self._pause = min(2 * self._pause + 1, MOST_PAUSE_SECONDS)
        self._kept, self._written = release, time.monotonic()
        return self._replace(release)

    def _replace(self, release: Release | None) -> None:
        try:
            if release:
                self._write(release)
                self._cache.trim()
                return
        except OSError as error:
            about = {"error": str(error), "fix": "give a --cache-dir that can be written to"}
            _log.warning("cannot cache", extra=about)
        # An older version must not pass for the last good one.
        with suppress(OSError):
            self.path.unlink()

    def _write(self, release: Release) -> None:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        header = _Header(
            format_version=1, name=release.name, version=release.version, stamp=release.stamp
        )
        with TemporaryDirectory(dir=self.path.parent, prefix=".") as scratch:
            with ZipFile(draft := Path(scratch, "draft"), "w") as archive:
                archive.writestr(_HEADER, header.model_dump_json())
                for name, content in release.bundle.files().items():
                    archive.writestr(name, content)
            draft.replace(self.path)
