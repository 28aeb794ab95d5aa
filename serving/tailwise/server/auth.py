"""Lets a call through only with a bearer token. Health checks need none."""

from collections.abc import Awaitable, Callable, Iterable
from hashlib import sha256
from typing import Any

import grpc
from grpc_health.v1 import health

from tailwise.errors import Unauthenticated
from tailwise.server import inference, metrics
from tailwise.server.calls import Context

_HEALTH = f"/{health.SERVICE_NAME}/", *(f"/{inference.SERVICE}/{name}" for name in inference.PROBES)


class BearerTokens(grpc.aio.ServerInterceptor):
    def __init__(self, tokens: Iterable[str]) -> None:
        # Digests are compared, so the time that it takes says nothing of a token.
        self._digests = set(map(_digest, tokens))

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        header = dict(handler_call_details.invocation_metadata).get("authorization", "")
        scheme, _, token = str(header).partition(" ")
        known = scheme.lower() == "bearer" and _digest(token.strip()) in self._digests
        if known or handler_call_details.method.startswith(_HEALTH):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(requests: object, context: Context) -> None:
    metrics.calls("", Unauthenticated.code, "", "", "").inc()
    await context.abort(
        grpc.StatusCode.UNAUTHENTICATED,
        "the bearer token is missing or wrong. Send `authorization: Bearer TOKEN`: in Python with "
        "Client(auth_token=...), and on the command line with TAILWISE_AUTH_TOKEN.",
    )


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()
