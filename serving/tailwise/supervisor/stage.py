"""The lineup that is live. Each source changes its own part of it, one source at a time."""

from collections.abc import Sequence
from threading import Lock

from tailwise.supervisor import metrics
from tailwise.supervisor.lineup import Lineup, Slot
from tailwise.supervisor.pool import Pool
from tailwise.supervisor.releases import Release


class Stage:
    def __init__(self, pool: Pool) -> None:
        self.lineup = Lineup({})
        self.is_open = False
        self._pool, self._lock = pool, Lock()

    def put(self, slot: Slot, releases: Sequence[Release]) -> None:
        """If it raises, nothing has changed."""
        with self._lock:
            unnamed = self.lineup.unnamed if self.is_open else None
            lineup = Lineup({**self.lineup.held, slot: releases}, unnamed)
            if self.is_open:
                self._pool.switch(lineup.releases, lineup.order())
            self.lineup = lineup
            metrics.live.clear()
            for release, role in lineup.roles():
                metrics.live.labels(release.name, release.version, role).set(1)

    def open(self) -> None:
        self._pool.start(self.lineup.releases, self.lineup.order())
        self.is_open = True
