"""Carries one model's single decisions. Those that come while a message is away share the next."""

import re
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import chain
from threading import Lock, Thread
from typing import NamedTuple

from tailwise import wire
from tailwise.decisions import Decision, Description
from tailwise.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
    TailwiseError,
)
from tailwise.remote import asking
from tailwise.remote.asking import Ask
from tailwise.remote.connection import Connection
from tailwise.remote.stepping import Stepper
from tailwise.v1 import policy_pb2 as pb

# In one message. It stays well inside the smallest limit of size that a server can have.
MOST_ROWS, MOST_BYTES = 256, 2**19
# A caller that comes back within this time is worth a stream.
BUSY_SECONDS = 0.5
# Past its deadline a caller waits this long for the error of its own call, which says more.
GRACE_SECONDS = 0.02

# The statuses that one row can bring upon a batch.
_ROW_FAULTS = InvalidArgument.code, FailedPrecondition.code, TailwiseError.code
# Size and overload share a status. These are the server's words for size, and gRPC's.
_TOO_LARGE = re.compile("Split them|larger than max")


def expired() -> DeadlineExceeded:
    return DeadlineExceeded("the server did not answer within the timeout.")


class Waiting(NamedTuple):
    ask: Ask
    deadline: float
    decision: Future[Decision]


class Lane:
    def __init__(
        self, connection: Connection, model: str, known: Description, timeout: float
    ) -> None:
        self._connection, self._model, self.known = connection, model, known
        self._stepper, self._last_sent = Stepper(connection, timeout), -BUSY_SECONDS
        self._most = max(min(MOST_BYTES // (4 * known.observation_space.size), MOST_ROWS), 1)
        self._lock, self._busy, self._waiting = Lock(), False, deque[Waiting]()

    def decide(self, ask: Ask, deadline: float) -> Decision:
        """With no message away, the caller's own thread sends it, which saves two hops."""
        with self._lock:
            busy, self._busy = self._busy, True
        if busy:
            decision = self.submit(ask, deadline)
            try:
                return decision.result(deadline + GRACE_SECONDS - time.monotonic())
            except TimeoutError:
                decision.cancel()
                raise expired() from None
        try:
            return self._send_one(ask, deadline)
        finally:
            with self._lock:
                self._pass_on()

    def submit(self, ask: Ask, deadline: float) -> Future[Decision]:
        waiting = Waiting(ask, deadline, Future())
        with self._lock:
            self._waiting.append(waiting)
            if not self._busy:
                self._pass_on()
        return waiting.decision

    def _pass_on(self) -> None:
        self._busy = bool(self._waiting)
        if self._busy:
            Thread(target=self._send_waiting, daemon=True).start()

    def _send_waiting(self) -> None:
        while taken := self._take():
            self._send([each for each in taken if each.decision.set_running_or_notify_cancel()])

    def _take(self) -> list[Waiting]:
        """The oldest, and those that can go with it."""
        with self._lock:
            taken, left = list[Waiting](), deque[Waiting]()
            for each in self._waiting:
                fits = not taken or (
                    len(taken) < self._most
                    and each.ask.form == taken[0].ask.form
                    and not (each.ask.with_alternatives or taken[0].ask.with_alternatives)
                )
                (taken if fits else left).append(each)
            self._waiting, self._busy = left, bool(taken)
            return taken

    def _send(self, group: Sequence[Waiting]) -> None:
        """Halving finds a bad row, or a size that the server takes. Other faults end all rows."""
        parts = [group] if group else []
        while parts:
            part = parts.pop()
            try:
                decisions = self._send_together(part)
            except Exception as error:
                too_large = isinstance(error, ResourceExhausted) and _TOO_LARGE.search(str(error))
                if not (
                    too_large or (isinstance(error, TailwiseError) and error.code in _ROW_FAULTS)
                ):
                    for each in chain(part, *parts):
                        each.decision.set_exception(error)
                    return
                if half := len(part) // 2:
                    parts += part[half:], part[:half]
                    self._most = min(self._most, half) if too_large else self._most
                else:
                    part[0].decision.set_exception(error)
            else:
                for each, decision in zip(part, decisions, strict=True):
                    each.decision.set_result(decision)

    def _send_together(self, group: Sequence[Waiting]) -> list[Decision]:
        if len(group) == 1:
            return [self._send_one(group[0].ask, group[0].deadline)]
        request = asking.joined(self._model, self.known, [each.ask for each in group])
        # Each caller gives up at its own, so the earliest need not fail the others.
        deadline = max(each.deadline for each in group)
        reply = self._connection.call("ActBatch", request, pb.ActBatchResponse, deadline)
        return list(wire.decode_decisions(reply, self.known.action_space))

    def _send_one(self, ask: Ask, deadline: float) -> Decision:
        request, now, reply = (
            ask.encoded(self._model, self.known.observation_space),
            time.monotonic(),
            None,
        )
        streamed, self._last_sent = ask.episode or now < self._last_sent + BUSY_SECONDS, now
        if streamed:
            reply = self._stepper.ask(request, deadline)
        if reply is None:
            reply = self._connection.call("Act", request, pb.ActResponse, deadline)
        return wire.decode_decision(reply, self.known.action_space)
