"""Bounds the memory that gRPC holds for callers: requests still arriving, and unread replies."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from tailwise.server import memory
from tailwise.server.budget import Budget
from tailwise.server.connections import hang_up
from tailwise.server.uploads import Uploads

# The next look comes before requests that arrive this fast could use up what is left.
BYTES_PER_SECOND, LEAST_SECONDS, MOST_SECONDS = 4e9, 0.005, 0.25
# Shares of the budget, beyond what is reserved: for arriving requests, at the most and the least.
MOST_ARRIVING, LEAST_ARRIVING = 3 / 8, 1 / 16
# The oldest uploads go on, so that a crowd makes progress, unless calls have enough to work on.
SPARED = 2
# For this long after memory ran short, arriving requests may not borrow what is reserved.
CROWDED_SECONDS = 10
# This far over, or for this long, streams of small requests are ended too.
FAR_SHARE, LONG_SECONDS = 1 / 4, 1
# Later, callers that do not take that status lose their connections. What remains after that is no
# caller's: a library has kept it.
STUCK_SECONDS, KEPT_SECONDS = 4, 5
# A reply that has waited this long for its reader gives way to calls that lack memory.
UNREAD_SECONDS = 10
# A model takes a few times the size of its files as it loads.
LOADING_COPIES = 10


class Watchdog:
    def __init__(self, budget: Budget, uploads: Uploads) -> None:
        self._budget, self._uploads = budget, uploads
        self._loop, self._process = asyncio.get_running_loop(), psutil.Process()
        # The worker's size with no call under way.
        self._idle, self._loading = self._resident(), 0
        self._over_since: float | None = None
        self._last_look = self._crowded_until = time.monotonic()
        uploads.after_large = self._after_large_request
        self._watch()

    @contextmanager
    def loading(self, size: int) -> Iterator[None]:
        """What a model takes is not counted against the callers."""
        before, self._loading = self._resident(), LOADING_COPIES * size + self._budget.total // 4
        try:
            yield
        finally:
            self._idle += max(self._resident() - before, 0)
            self._loading = 0

    def _after_large_request(self) -> None:
        """Each delays the next look while more arrive, so count what is reserved as yet to come."""
        memory.release_unused()
        if self._encroaches():
            self._crowded_until = time.monotonic() + CROWDED_SECONDS
            self._uploads.shed(self._last_look - LEAST_SECONDS, self._spared())

    def _encroaches(self) -> bool:
        """Whether what is reserved might not fit, if none of it is in use yet."""
        used = self._resident() - self._idle - self._loading
        return used > self._budget.total - self._budget.reserved

    def _watch(self) -> None:
        if (room := self._room()) < 0:
            memory.release_unused()
            room = self._room()
        now = time.monotonic()
        crowded = now < self._crowded_until
        pause = 0 if crowded else min(room / BYTES_PER_SECOND, MOST_SECONDS)
        self._loop.call_later(max(pause, LEAST_SECONDS), self._watch)
        if room >= 0:
            self._over_since = None
            if crowded and self._encroaches():
                self._uploads.shed(self._last_look, self._spared())
        else:
            self._over_since, self._crowded_until = self._over_since or now, now + CROWDED_SECONDS
            self._shed(-room, now - self._over_since)
        self._last_look = now
        if self._budget.was_short():
            replies = self._budget.replies.values()
            hang_up({peer for peer, began in replies if now > began + UNREAD_SECONDS})

    def _shed(self, excess: float, seconds: float) -> None:
        if seconds > STUCK_SECONDS:
            hang_up(self._uploads.stuck())
        if seconds > KEPT_SECONDS:
            self._idle = self._resident() - self._budget.reserved
        grave = seconds > LONG_SECONDS or excess > FAR_SHARE * self._budget.total
        self._uploads.shed(self._last_look, self._spared(), all_of_them=grave)

    def _spared(self) -> int:
        return SPARED if self._budget.reserved < self._budget.total / 2 else 0

    def _room(self) -> float:
        resident, reserved, total = self._resident(), self._budget.reserved, self._budget.total
        self._idle = min(self._idle, resident)
        arriving = min(max(total - reserved, LEAST_ARRIVING * total), MOST_ARRIVING * total)
        return self._idle + self._loading + reserved + arriving - resident

    def _resident(self) -> int:
        return self._process.memory_info().rss
