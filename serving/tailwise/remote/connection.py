"""Unary calls and streams on one channel, with their deadlines and their errors."""

import time
from collections.abc import Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from tailwise.errors import DeadlineExceeded, TailwiseError, Unavailable
from tailwise.v1 import policy_pb2 as pb
from tailwise.wire import SERVICE

Reply = TypeVar("Reply", bound=Message)

RETRY_SECONDS = 0.01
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
        self.channel, self._address = channel, address
        self._metadata = None if token is None else (("authorization", f"Bearer {token}"),)
        self._was_served = False

    def call(
        self,
        method: str,
        request: bytes,
        kind: type[Reply],
        deadline: float,
        service: str = SERVICE,
    ) -> Reply:
        """Once a server has answered, its absence is taken for a restart, and waited out."""
        send: Any = self.channel.unary_unary(f"/{service}/{method}", None, kind.FromString)
        failure = None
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
                time.sleep(RETRY_SECONDS)
            else:
                self._was_served = True
                return reply

    def stream(self, requests: Iterator[bytes], deadline: float) -> Any:
        send: Any = self.channel.stream_stream(
            f"/{SERVICE}/ActStream", None, pb.ActResponse.FromString
        )
        return send(requests, timeout=deadline - time.monotonic(), metadata=self._metadata)

    def explained(self, code: str, message: str | None) -> TailwiseError:
        if code in _ADVICE:
            message = f"{_ADVICE[code].format(address=self._address)} ({message})"
        return _ERRORS.get(code, TailwiseError)(message)
