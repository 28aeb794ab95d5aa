"""Takes requests in a few at a time, so that a crowd of large ones cannot fill memory."""

import asyncio

from tailwise.errors import DeadlineExceeded
from tailwise.server.calls import Context

AT_ONCE = 8
# An upload that takes longer gives up its turn and goes on, so that a stalled one blocks no other.
TURN_SECONDS = 0.25
MOST_SECONDS = 30


class Uploads:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._loop = asyncio.get_running_loop()

    async def receive(self, context: Context) -> object:
        await self._turns.acquire()
        limit = asyncio.timeout(None)
        overdue = self._loop.call_later(TURN_SECONDS, self._end_turn, limit)
        try:
            async with limit:
                return await context.read()
        except TimeoutError:
            raise DeadlineExceeded(f"the request did not arrive within {MOST_SECONDS} s") from None
        finally:
            if limit.when() is None:
                overdue.cancel()
                self._turns.release()

    def _end_turn(self, limit: asyncio.Timeout) -> None:
        limit.reschedule(self._loop.time() + MOST_SECONDS)
        self._turns.release()
