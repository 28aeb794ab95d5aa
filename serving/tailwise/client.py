"""Calls a Tailwise server."""

import time
from numbers import Real
from typing import Self

from grpc_health.v1.health_pb2 import HealthCheckResponse

from tailwise import wire
from tailwise.credentials import File, checked_token
from tailwise.decisions import Description
from tailwise.errors import InvalidArgument, Unavailable
from tailwise.remote.channel import open_channel
from tailwise.remote.connection import Connection
from tailwise.remote.lane import Lane
from tailwise.remote.policy import RemotePolicy
from tailwise.v1 import policy_pb2 as pb

# gRPC's clock overflows further out.
LONGEST_TIMEOUT = 1e8


class Client:
    """A connection, safe to share between threads. `timeout` bounds each call, in seconds.

    `ca` signed the server's certificate; `cert` and `key` are this client's. All are PEM files.
    TLS is on with any of them, or with an `auth_token` beyond loopback, unless `tls` says.
    """

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        timeout: float = 30.0,
        auth_token: str | None = None,
        tls: bool | None = None,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
    ) -> None:
        self._address, self.timeout = address, _checked(timeout)
        token = None if auth_token is None else checked_token(auth_token, "auth_token")
        channel = open_channel(address, token is not None, tls, ca, cert, key)
        self._connection = Connection(channel, address, token)
        self._lanes: dict[object, Lane] = {}

    def policy(self, model: str = "", *, timeout: float | None = None) -> RemotePolicy:
        """By NAME, NAME@ALIAS or NAME/VERSION. A server of one model needs no name."""
        seconds = self.timeout if timeout is None else _checked(timeout)
        return RemotePolicy(self._connection, self._lanes, model, seconds)

    def models(self) -> list[Description]:
        listed = self._connection.call("ListModels", b"", pb.ListModelsResponse, self.deadline())
        return [wire.decode_description(model) for model in listed.models]

    def check_health(self) -> None:
        """Raises Unavailable, unless a replica is ready."""
        asked = "Check", b"", HealthCheckResponse, self.deadline(), "grpc.health.v1.Health"
        if self._connection.call(*asked).status != HealthCheckResponse.SERVING:
            raise Unavailable(f"the server at {self._address} is shutting down")

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def deadline(self) -> float:
        """For a call that begins now."""
        self._connection.check_process()
        return time.monotonic() + self.timeout


def _checked(timeout: float | None) -> float:
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise InvalidArgument(f"timeout: got {timeout!r:.80}, want a number of seconds above 0")
    return min(timeout or LONGEST_TIMEOUT, LONGEST_TIMEOUT)
