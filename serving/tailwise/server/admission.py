"""Decides which calls a worker takes on. What it admits is counted until the reply has left."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tailwise.errors import ResourceExhausted, Unavailable
from tailwise.server.settings import Limits

_RETRY = "Try again after a pause, or add workers."


def draining() -> Unavailable:
    return Unavailable("the server is shutting down. Send it again, to another replica.")


class Admission:
    def __init__(self, limits: Limits) -> None:
        self.closed = False
        self._limits = limits
        self._calls: set[asyncio.Task[Any]] = set()
        self._streams: set[asyncio.Task[Any]] = set()
        self._waiting = defaultdict[str, Counter[str]](Counter)

    @property
    def has_one(self) -> bool:
        return len(self._calls) + len(self._streams) == 1

    def admit_call(self) -> None:
        self._admit(self._calls, self._limits.queue, "calls under way (--max-queue)")

    def admit_stream(self) -> None:
        self._admit(self._streams, self._limits.streams, "open streams (--max-streams)")

    @contextmanager
    def queued(self, model: str, rows: int, leaves_room: bool) -> Iterator[None]:
        """For a request that must wait its turn. `leaves_room` is for other models' calls."""
        limits, waiting = self._limits, self._waiting[model]
        crowded = leaves_room and waiting["calls"] >= limits.queued_calls
        if crowded or waiting["rows"] + rows > limits.queued_rows:
            raise ResourceExhausted(
                f"the model's queue is full, with {waiting['rows']:,} rows in "
                f"{waiting['calls']:,} calls. {_RETRY}"
            )
        waiting.update(own := {"calls": 1, "rows": rows})
        try:
            yield
        finally:
            waiting.subtract(own)

    async def close(self, seconds: float) -> int:
        """Admit no more, and wait for what was admitted. Returns how much did not finish."""
        self.closed = True
        if admitted := self._calls | self._streams:
            _, admitted = await asyncio.wait(admitted, timeout=seconds)
        return len(admitted)

    def _admit(self, admitted: set[asyncio.Task[Any]], most: int, what: str) -> None:
        if self.closed:
            raise draining()
        if len(admitted) >= most:
            raise ResourceExhausted(f"the server is at its limit of {most:,} {what}. {_RETRY}")
        admitted.add(task := current_call())
        task.add_done_callback(admitted.discard)


def current_call() -> asyncio.Task[Any]:
    """grpcio runs a call's handler, and then sends its reply, in one task."""
    task = asyncio.current_task()
    assert task is not None
    return task
