"""Unary calls and streams on one channel, with their deadlines and their errors."""

import os
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from tailwise.errors import DeadlineExceeded, FailedPrecondition, TailwiseError, Unavailable
from tailwise.v1 import policy_pb2 as pb
from tailwise.wire import SERVICE

Reply = TypeVar("Reply", bound=Message)

# Between tries at a server that is away: the least and the most.
RETRY_SECONDS = 0.01, 0.5
_ERRORS = {kind.code: kind for kind in TailwiseError.__subclasses__()}
_ADVICE = {
    "UNAVAILABLE": (
        "no server answers at {address}. Start `tailwise serve`, or check the address, and that "
        "both sides agree on TLS and its certificates."
    ),
    "DEADLINE_EXCEEDED": "{address} did not answer within the timeout.",
}


class Connection:
    def __init__(self, channel: grpc.Channel, address: str, token: str | None) -> None:
        self._channel, self._address, self._pid = channel, address, os.getpid()
        self._metadata = None if token is None else (("authorization", f"Bearer {token}"),)
        self._was_served = False

    def check_process(self) -> None:
        """A fork copies neither gRPC's threads nor this client's, and a call would wait on them."""
        if os.getpid() != self._pid:
            raise FailedPrecondition(
                "this client was made before a fork, and belongs to the parent process. "
                "Make a new Client in each process, after the fork."
            )

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._channel.close()

    def call(
        self,
        method: str,
        request: bytes,
        kind: type[Reply],
        deadline: float,
        service: str = SERVICE,
    ) -> Reply:
        """Once a server has answered, its absence is taken for a restart, and waited out."""
        send: Any = self._channel.unary_unary(f"/{service}/{method}", None, kind.FromString)
        failure, pause = None, min(RETRY_SECONDS)
        while True:
            try:
                reply: Reply = send(
                    request,
                    timeout=deadline - time.monotonic(),
                    metadata=self._metadata,
                    wait_for_ready=failure is not None,
                )
            except grpc.RpcError as error:
                refusal = self.explained(error.code().name, error.details())
                if not (
                    isinstance(refusal, Unavailable) and self._was_served and service == SERVICE
                ):
                    expired = failure if isinstance(refusal, DeadlineExceeded) else None
                    raise expired or refusal from None
                failure = refusal
                time.sleep(max(min(pause, deadline - time.monotonic()), 0))
                pause = min(2 * pause, max(RETRY_SECONDS))
            else:
                self._was_served = True
                return reply

    def stream(self, requests: Iterator[bytes], deadline: float) -> Any:
        send: Any = self._channel.stream_stream(
            f"/{SERVICE}/ActStream", None, pb.ActResponse.FromString
        )
        return send(requests, timeout=deadline - time.monotonic(), metadata=self._metadata)

    def explained(self, code: str, message: str | None) -> TailwiseError:
        if code in _ADVICE:
            message = f"{_ADVICE[code].format(address=self._address)} ({message})"
        error = _ERRORS.get(code, TailwiseError)(message)
        error.code = code
        return error
