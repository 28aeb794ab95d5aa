"""Takes requests in. gRPC holds one until it is whole, and tells nothing of its size till then."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import grpc

from tailwise.errors import DeadlineExceeded, ResourceExhausted, TailwiseError
from tailwise.server.calls import Context, status

AT_ONCE = 8
# An upload that takes longer gives up its turn and goes on, so that a stalled one blocks no other.
TURN_SECONDS = 0.25
MOST_SECONDS = 30
# grpcio copies a request twice on the event loop, which for this size takes milliseconds.
LARGE_BYTES = 8 * 2**20


class Uploads:
    after_large: Callable[[], None]

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._loop = asyncio.get_running_loop()
        # Oldest first, with when it began, and whether its request is likely to be small.
        self._waiting: dict[Context, tuple[float, bool]] = {}
        self._ending: dict[Context, asyncio.Task[None]] = {}

    async def read(self, context: Context, likely_small: bool = False) -> object:
        self._waiting[context] = time.monotonic(), likely_small
        try:
            data = await context.read()
        finally:
            del self._waiting[context]
        if isinstance(data, bytes) and len(data) > LARGE_BYTES:
            self.after_large()
            # Any uploads that it has ended stop before this request is parsed.
            await asyncio.sleep(0)
        return data

    async def read_in_turn(self, context: Context) -> object:
        """A few at a time, so that a crowd of large requests arrives in order."""
        await self._turns.acquire()
        has_turn = True
        timer: asyncio.TimerHandle

        def end_turn() -> None:
            nonlocal has_turn, timer
            late = DeadlineExceeded(f"the request did not arrive within {MOST_SECONDS} s")
            has_turn, timer = False, self._loop.call_later(MOST_SECONDS, self.end, context, late)
            self._turns.release()

        timer = self._loop.call_later(TURN_SECONDS, end_turn)
        try:
            return await self.read(context)
        finally:
            timer.cancel()
            if has_turn:
                self._turns.release()

    def shed(self, before: float, spared: int, all_of_them: bool = False) -> None:
        """Ends reads that began `before`. An idle stream cannot be told from one that uploads."""
        error = ResourceExhausted(
            "more requests are arriving than the worker has memory for (--max-memory-mib). "
            "Try again after a pause, or add workers."
        )
        suspects = [
            context
            for context, (began, small) in self._waiting.items()
            if began < before and (all_of_them or not small)
        ]
        for context in suspects if all_of_them else suspects[spared:]:
            self.end(context, error)

    def stuck(self) -> set[str]:
        """The peers that have yet to take the status of a call that was ended."""
        return {context.peer() for context in self._ending}

    def end(self, context: Context, error: TailwiseError) -> None:
        """If the call waits for a request, it ends, and `read` raises grpcio's AbortError."""
        if context in self._waiting and context not in self._ending:
            self._ending[context] = self._loop.create_task(self._abort(context, error))

    async def _abort(self, context: Context, error: TailwiseError) -> None:
        # Not by cancelling the read: grpcio never frees a message that arrives for one.
        try:
            if context in self._waiting:
                context.set_code(status(error)[0])
                with suppress(grpc.aio.BaseError):
                    await context.abort(*status(error))
        finally:
            del self._ending[context]
