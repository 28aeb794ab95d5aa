"""One call, or one request on a stream: whether it is still wanted, and how it ended."""

import asyncio
import logging
import time
from types import TracebackType
from typing import Any, Self

import grpc

from tailwise.errors import DeadlineExceeded, TailwiseError
from tailwise.server import metrics
from tailwise.server.budget import Reservation

Context = grpc.aio.ServicerContext[Any, Any]

# A faulty model may fail every call, and the metrics count them all.
LOG_EVERY_SECONDS = 10
# A client cancels at its own deadline, which comes a little before the server's.
DEADLINE_SLACK = 0.02

_log = logging.getLogger(__name__)


class Call:
    """Counts the call as its block ends. Any fault leaves the block as a TailwiseError."""

    model = version = objective = ""
    # Whether it came while no other call or stream was under way.
    alone = _ended = False
    _next_log = 0.0

    def __init__(self, method: str, context: Context, memory: Reservation) -> None:
        self._method, self._context, self.memory = method, context, memory
        self.arrived = time.perf_counter()

    def check_wanted(self) -> None:
        """A computing thread may call this."""
        if self._ended or self._context.time_remaining() == 0:
            raise DeadlineExceeded("the call's deadline passed before it was answered")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._ended, status = True, self._status(error)
        if error:
            self.memory.release()
        if metrics.ENABLED:
            metrics.calls(self._method, status, self.model, self.version, self.objective).inc()
        if status != TailwiseError.code:
            return
        if self.arrived >= Call._next_log:
            Call._next_log = self.arrived + LOG_EVERY_SECONDS
            about = {"method": self._method, "model": self.model, "version": self.version}
            _log.error("call failed", exc_info=error, extra=about)
        if not isinstance(error, TailwiseError):
            raise TailwiseError(f"the server failed with {type(error).__name__}. See its log.")

    def _status(self, error: BaseException | None) -> str:
        if error is None:
            return "OK"
        if isinstance(error, asyncio.CancelledError):
            left = self._context.time_remaining()
            return "CANCELLED" if left is None or left > DEADLINE_SLACK else DeadlineExceeded.code
        if isinstance(error, grpc.aio.AbortError):
            return self._context.code().name
        return error.code if isinstance(error, TailwiseError) else TailwiseError.code


def status(error: TailwiseError) -> tuple[grpc.StatusCode, str]:
    return grpc.StatusCode[error.code], str(error)
