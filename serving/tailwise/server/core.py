"""What every service of a worker shares: its models, and how a call is let in and answered.

Each handler reads and parses its own requests. So a call is refused before its body is taken in,
and bytes that are no message get INVALID_ARGUMENT, where grpcio would give UNKNOWN.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from tailwise.errors import DeadlineExceeded, InvalidArgument, TailwiseError, Unauthenticated
from tailwise.server import sizes
from tailwise.server.admission import Admission, current_call, draining
from tailwise.server.answering import Answerer
from tailwise.server.auth import BearerTokens
from tailwise.server.budget import Budget, Reservation
from tailwise.server.calls import Call, Context, status
from tailwise.server.catalog import Catalog, Route
from tailwise.server.settings import Limits
from tailwise.server.uploads import Uploads
from tailwise.server.watchdog import Watchdog

Request = TypeVar("Request", bound=Message)
Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"
# From a call and its request's bytes, to its reply's.
Method = Callable[[Call, bytes], Awaitable[bytes]]

# A stream whose last request was under this size is the last to be ended for want of memory.
SMALL_REQUEST_BYTES = 2**18


class Core:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self.catalog, self.limits, self.healthy = catalog, limits, True
        self.admission, self.tokens, self.uploads = Admission(limits), BearerTokens(), Uploads()
        self._budget = Budget(limits.memory_bytes)
        self.watchdog = Watchdog(self._budget, self.uploads)
        self.answer = Answerer(self.admission, self._budget, limits.rows).answer
        self._streams: set[Context] = set()

    def route(self, call: Call, reference: str) -> Route:
        route = self.catalog.find(reference)
        call.model, call.version = route.main.policy.name, route.main.policy.version
        return route

    async def close(self, seconds: float) -> int:
        """Admit no more, and wait for what was admitted. Returns how much did not finish."""
        for context in self._streams:
            self.uploads.end(context, draining())
        return await self.admission.close(seconds)

    def unary(self, name: str, method: Method) -> Handler:
        async def reply(context: Context) -> bytes:
            with Call(name, context, memory := Reservation(self._budget)) as call:
                self.admission.admit_call()
                call.alone = self.admission.has_one
                read = self.uploads.read if call.alone else self.uploads.read_in_turn
                if not isinstance(data := await read(context), bytes):
                    raise InvalidArgument("request: got none, want one message")
                encoded = await _answer(method, call, context, data)
            if memory.counted:
                current_call().add_done_callback(memory.release)
            return encoded

        async def handle(requests: object, context: Context) -> bytes:
            try:
                return await reply(context)
            except TailwiseError as error:
                refusal = status(error)
            # Outside `except`, or the abort would keep the error, and with it the request, alive.
            return await context.abort(*refusal)

        # On the wire, a unary request is a stream of one.
        return grpc.stream_unary_rpc_method_handler(handle)

    def stream(
        self, name: str, method: Method, refusal: Callable[[TailwiseError, bytes], bytes]
    ) -> Handler:
        """It reads a request only when the last reply has left."""

        async def exchange(context: Context) -> None:
            small, revocations = False, 0
            while not self.admission.closed:
                if not isinstance(data := await self.uploads.read(context, small), bytes):
                    return
                small, memory = len(data) < SMALL_REQUEST_BYTES, Reservation(self._budget)
                try:
                    with Call(name, context, memory) as call:
                        if revocations != (revocations := self.tokens.revocations):
                            self.tokens.check(context)
                        data = await _answer(method, call, context, data)
                except (DeadlineExceeded, Unauthenticated):
                    raise
                except TailwiseError as error:
                    data = refusal(error, data)
                try:
                    await context.write(data)
                finally:
                    # An idle stream must hold neither its last request nor its last reply.
                    del data
                    memory.release()
            raise draining()

        async def handle(requests: object, context: Context) -> None:
            try:
                self._admit_stream(name, context)
                self._streams.add(context)
                await exchange(context)
                return
            except TailwiseError as error:
                ending = status(error)
            finally:
                self._streams.discard(context)
            await context.abort(*ending)

        return grpc.stream_stream_rpc_method_handler(handle)

    def _admit_stream(self, name: str, context: Context) -> None:
        try:
            self.admission.admit_stream()
        except TailwiseError:
            # Only a stream that is refused counts as a call of its own.
            with Call(name, context, Reservation(self._budget)):
                raise


async def _answer(method: Method, call: Call, context: Context, data: bytes) -> bytes:
    memory = call.memory
    memory.hold(len(data))
    reply = await method(call, data)
    # gRPC sends a copy.
    memory.hold(2 * len(reply))
    if memory.counted:
        memory.sending(context.peer())
    return reply


async def parse_counted(
    call: Call, kind: type[Request], data: bytes, numbers: Callable[[Request], int] = lambda _: 0
) -> Request:
    """Reserves memory for the message, and for the arrays that its `numbers` will become."""
    if len(data) <= sizes.SHORT_BYTES:
        await call.memory.add(sizes.WORST_GROWTH * len(data))
        return parse(kind, data)
    await call.memory.add(sizes.parsed(kind.DESCRIPTOR, data))
    request = parse(kind, data)
    # Each number takes a byte or more, whatever a shape claims.
    await call.memory.add(sizes.NUMBER_BYTES * min(numbers(request), len(data)))
    return request


def parse(kind: type[Request], data: bytes) -> Request:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgument(
            f"request: it is no {kind.DESCRIPTOR.name}. Build your stubs from the service's .proto."
        ) from None
