"""Shares a worker's memory among its calls. Each reserves what it will need before it uses it."""

import asyncio
import time
from concurrent.futures import Future
from typing import Any

from tailwise.errors import ResourceExhausted

# A call that needs less is not counted: --max-queue and --max-streams bound how many there are.
UNCOUNTED_BYTES = 32 * 2**10
# A small call needs at most this share of the budget. It may pass large ones that wait, and has as
# much again beyond the budget, so that large ones never shut it out.
SMALL_SHARE = 1 / 32


class Budget:
    def __init__(self, total: int) -> None:
        self.total, self.reserved = total, 0
        # The replies that are on their way out, with the caller's address and the time they began.
        self.replies: dict[Reservation, tuple[str, float]] = {}
        self._small = total * SMALL_SHARE
        # In order of arrival, with how much more each wants.
        self._waiting: dict[Reservation, tuple[int, asyncio.Future[None]]] = {}
        self._refused = False

    def was_short(self) -> bool:
        """Whether a call waits for memory, or one was refused since this was last asked."""
        refused, self._refused = self._refused, False
        return refused or bool(self._waiting)

    def has_spare(self, size: int) -> bool:
        return not self._waiting and self.reserved + size <= self.total

    def resize(self, reservation: "Reservation", size: int) -> None:
        if size > reservation.counted and not self._fits(reservation, size, behind=False):
            raise self._refusal(size)
        shrinks = size < reservation.counted
        self._count(reservation, size)
        if shrinks:
            self._wake()

    async def grow(self, reservation: "Reservation", size: int) -> None:
        if self._fits(reservation, size, behind=bool(self._waiting)):
            return self._count(reservation, size)
        wanted = {each: wants for each, (wants, _) in self._waiting.items()} | {reservation: size}
        # Those that wait keep what they have. They must leave room for each of them to go on.
        most = max(wants - each.counted for each, wants in wanted.items())
        if sum(each.counted for each in wanted) + most > self.total:
            raise self._refusal(size)
        self._waiting[reservation] = size, (turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        finally:
            if self._waiting.pop(reservation, None):
                self._wake()

    def _fits(self, reservation: "Reservation", size: int, behind: bool) -> bool:
        after = self.reserved - reservation.counted + size
        if size <= self._small:
            return after <= self.total + self._small
        return after <= self.total and not behind

    def _count(self, reservation: "Reservation", size: int) -> None:
        self.reserved += size - reservation.counted
        reservation.counted = size

    def _wake(self) -> None:
        behind = False
        for reservation, (size, turn) in list(self._waiting.items()):
            if turn.cancelled():
                continue
            if self._fits(reservation, size, behind):
                self._count(reservation, size)
                del self._waiting[reservation]
                turn.set_result(None)
            else:
                behind = True

    def _refusal(self, size: int) -> ResourceExhausted:
        limit = f"{self.total >> 20:,} MiB (--max-memory-mib)"
        if size > self.total:
            return ResourceExhausted(
                f"the request's rows need about {size >> 20:,} MiB, and a worker's calls may use "
                f"{limit}. Split them."
            )
        self._refused = True
        return ResourceExhausted(
            f"other calls have the worker's {limit}. Try again after a pause, or add workers."
        )


class Reservation:
    """One request's part of the budget, from its arrival until its reply has left."""

    size = counted = 0
    # What a thread is computing for it.
    work: Future[Any] | None = None

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def hold(self, size: int) -> None:
        """For what exists already, and so cannot wait."""
        self.size = size
        if self.counted or size > UNCOUNTED_BYTES:
            self._budget.resize(self, size)

    async def add(self, extra: int) -> None:
        """For what is about to be made. It waits its turn."""
        self.size += extra
        if self.size > UNCOUNTED_BYTES:
            await self._budget.grow(self, self.size)

    def sending(self, peer: str) -> None:
        self._budget.replies[self] = peer, time.monotonic()

    def release(self, *_: object) -> None:
        work, self.work = self.work, None
        if work and not work.done():
            # A thread notices only between parts that its call has ended.
            loop = asyncio.get_running_loop()
            work.add_done_callback(lambda _: loop.call_soon_threadsafe(self.release))
        elif self.counted:
            self._budget.replies.pop(self, None)
            self._budget.resize(self, 0)
