"""Sends one request at a time on a stream, which costs a server half of what a call does."""

import queue
from collections.abc import Iterator
from contextlib import suppress

import grpc

from tailwise.remote.connection import Connection
from tailwise.v1 import policy_pb2 as pb

# A stream has one deadline, which is that of its first request. So it serves only while that is
# this near to a request's own, in seconds and as a share of the timeout. Renewing it also moves a
# caller among the replicas.
SECONDS, SHARE = 2.0, 0.1

_CODES = {code.value[0]: code.name for code in grpc.StatusCode}


class Stepper:
    """For one thread at a time."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection, self._slack = connection, min(SECONDS, SHARE * timeout)
        self._requests: queue.SimpleQueue[bytes | None] | None = None
        self._deadline = 0.0

    def ask(self, request: bytes, deadline: float) -> pb.ActResponse | None:
        """None if the stream broke. A unary call then gets the answer, or the reason."""
        if self._requests is None or not 0 <= deadline - self._deadline <= self._slack:
            if self._requests:
                self._requests.put(None)
            self._requests, self._deadline = queue.SimpleQueue(), deadline
            self._replies = self._connection.stream(_until_idle(self._requests), deadline)
        # If this is interrupted, no later request may take the reply for its own.
        requests, self._requests = self._requests, None
        requests.put(request)
        try:
            reply: pb.ActResponse = next(self._replies)
        except (grpc.RpcError, StopIteration):
            requests.put(None)
            return None
        self._requests = requests
        if reply.HasField("error"):
            raise self._connection.explained(_CODES[reply.error.code], reply.error.message)
        return reply


def _until_idle(requests: queue.SimpleQueue[bytes | None]) -> Iterator[bytes]:
    with suppress(queue.Empty):
        while (request := requests.get(timeout=SECONDS)) is not None:
            yield request
