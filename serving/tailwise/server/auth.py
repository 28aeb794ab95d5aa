"""Lets a call through only with a bearer token. Health checks need none."""

from collections.abc import Awaitable, Callable, Iterable
from hashlib import sha256
from typing import Any

import grpc
from grpc_health.v1 import health

from tailwise.errors import Unauthenticated
from tailwise.server import inference, metrics
from tailwise.server.calls import Context, status

_HEALTH = f"/{health.SERVICE_NAME}/", *(f"/{inference.SERVICE}/{name}" for name in inference.PROBES)
_REFUSAL = (
    "the bearer token is missing or wrong. Send `authorization: Bearer TOKEN`: in Python with "
    "Client(auth_token=...), and on the command line with TAILWISE_AUTH_TOKEN."
)


class BearerTokens(grpc.aio.ServerInterceptor):
    def __init__(self) -> None:
        # Digests are compared, so the time that it takes says nothing of a token.
        self._digests = frozenset[bytes]()
        # How often a token has been revoked, so that an open stream knows when to check its own.
        self.revocations = 0

    def accept(self, tokens: Iterable[str]) -> None:
        digests = frozenset(map(_digest, tokens))
        self.revocations += bool(self._digests - digests)
        self._digests = digests

    def check(self, context: Context) -> None:
        if not self._lets_in(context.invocation_metadata() or ()):
            raise Unauthenticated(_REFUSAL)

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        known = self._lets_in(handler_call_details.invocation_metadata)
        if known or handler_call_details.method.startswith(_HEALTH):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)

    def _lets_in(self, metadata: Iterable[Any]) -> bool:
        scheme, _, token = str(dict(metadata).get("authorization", "")).partition(" ")
        return scheme.lower() == "bearer" and _digest(token.strip()) in self._digests


async def _refuse(requests: object, context: Context) -> None:
    metrics.calls("", Unauthenticated.code, "", "", "").inc()
    await context.abort(*status(Unauthenticated(_REFUSAL)))


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()
