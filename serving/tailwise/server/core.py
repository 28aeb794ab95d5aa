"""What every service of a worker shares: its models, and how a call is let in and answered.

Each handler reads and parses its own requests. So a call is refused before its body is taken in,
and bytes that are no message get INVALID_ARGUMENT, where grpcio would give UNKNOWN.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from tailwise.errors import DeadlineExceeded, InvalidArgument, TailwiseError
from tailwise.server.admission import Admission, current_call, draining
from tailwise.server.answering import Answerer
from tailwise.server.calls import Call, Context
from tailwise.server.catalog import Catalog, Route
from tailwise.server.settings import Limits
from tailwise.server.uploads import Uploads

Request = TypeVar("Request", bound=Message)
Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"
# From a call and its request's bytes, to its reply's.
Method = Callable[[Call, bytes], Awaitable[bytes]]


class Core:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self.catalog = catalog
        self.admission = Admission(limits)
        self.answer = Answerer(self.admission, limits.rows).answer
        self._uploads = Uploads()

    def route(self, call: Call, reference: str) -> Route:
        route = self.catalog.find(reference)
        call.model, call.version = route.main.policy.name, route.main.policy.version
        return route

    def unary(self, name: str, method: Method) -> Handler:
        async def handle(requests: object, context: Context) -> bytes:
            try:
                with Call(name, context) as call:
                    self.admission.admit_call()
                    call.alone = self.admission.has_one
                    data = await (context.read() if call.alone else self._uploads.receive(context))
                    if not isinstance(data, bytes):
                        raise InvalidArgument("request: got none, want one message")
                    return await method(call, data)
            except TailwiseError as error:
                refusal = status(error)
            # Outside `except`, or the abort would keep the error, and with it the request, alive.
            return await context.abort(*refusal)

        # On the wire, a unary request is a stream of one.
        return grpc.stream_unary_rpc_method_handler(handle)

    def stream(
        self, name: str, method: Method, refusal: Callable[[TailwiseError, bytes], bytes]
    ) -> Handler:
        """It reads a request only when the last reply has left, which bounds its memory."""

        async def reply(data: bytes, context: Context) -> bytes:
            try:
                with Call(name, context) as call:
                    return await method(call, data)
            except DeadlineExceeded:
                raise
            except TailwiseError as error:
                return refusal(error, data)

        async def handle(requests: object, context: Context) -> None:
            try:
                self._admit_stream(name, context)
                stream = current_call()
                while isinstance(data := await self._next_request(stream, context), bytes):
                    await context.write(await reply(data, context))
            except TailwiseError as error:
                await context.abort(*status(error))

        return grpc.stream_stream_rpc_method_handler(handle)

    def _admit_stream(self, name: str, context: Context) -> None:
        try:
            self.admission.admit_stream()
        except TailwiseError:
            # Only a stream that is refused counts as a call of its own.
            with Call(name, context):
                raise

    async def _next_request(self, stream: asyncio.Task[Any], context: Context) -> object:
        if self.admission.closed:
            raise draining()
        self.admission.idle.add(stream)
        try:
            return await context.read()
        except asyncio.CancelledError:
            if self.admission.closed:
                raise draining() from None
            raise
        finally:
            self.admission.idle.discard(stream)


def parse(kind: type[Request], data: bytes) -> Request:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgument(
            f"request: it is no {kind.DESCRIPTOR.name}. Build your stubs from the service's .proto."
        ) from None


def status(error: TailwiseError) -> tuple[grpc.StatusCode, str]:
    return grpc.StatusCode[error.code], str(error)
