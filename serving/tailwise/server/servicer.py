"""The methods of PolicyService.

Each handler reads and parses its own requests. So a call is refused before its body is taken in,
and bytes that are no message get INVALID_ARGUMENT, where grpcio would give UNKNOWN.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from tailwise import wire
from tailwise.errors import DeadlineExceeded, InvalidArgument, TailwiseError
from tailwise.server.admission import Admission, current_call, draining
from tailwise.server.answering import Answerer
from tailwise.server.calls import Call, Context
from tailwise.server.catalog import Catalog
from tailwise.server.settings import Limits
from tailwise.server.uploads import Uploads
from tailwise.v1 import policy_pb2 as pb

Request = TypeVar("Request", bound=Message)
Method = Callable[[Call, Context], Awaitable[bytes]]


class PolicyServicer:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self.catalog = catalog
        self.admission = Admission(limits)
        self._answerer = Answerer(self.admission, limits.rows)
        self._uploads = Uploads()

    def handlers(self) -> "dict[str, grpc.RpcMethodHandler[Any, Any]]":
        unary: dict[str, Method] = {
            "Act": self._act,
            "ActBatch": self._act_batch,
            "ListModels": self._list_models,
            "DescribeModel": self._describe_model,
        }
        # On the wire, a unary request is a stream of one.
        return {
            name: grpc.stream_unary_rpc_method_handler(partial(self._unary, name, method))
            for name, method in unary.items()
        } | {"ActStream": grpc.stream_stream_rpc_method_handler(self._act_stream)}

    async def _unary(self, name: str, method: Method, requests: object, context: Context) -> bytes:
        try:
            with Call(name, context) as call:
                self.admission.admit_call()
                return await method(call, context)
        except TailwiseError as error:
            refusal = _status(error)
        # Outside `except`, or the abort would keep the error, and with it the request, alive.
        return await context.abort(*refusal)

    async def _act(self, call: Call, context: Context) -> bytes:
        return await self._decide(call, pb.ActRequest, await self._uploads.receive(context))

    async def _act_batch(self, call: Call, context: Context) -> bytes:
        return await self._decide(call, pb.ActBatchRequest, await self._uploads.receive(context))

    async def _list_models(self, call: Call, context: Context) -> bytes:
        _parse(pb.ListModelsRequest, await self._uploads.receive(context))
        described = (served.policy.describe() for served in self.catalog.served.values())
        models = map(wire.encode_description, described)
        return pb.ListModelsResponse(models=models).SerializeToString()

    async def _describe_model(self, call: Call, context: Context) -> bytes:
        request = _parse(pb.DescribeModelRequest, await self._uploads.receive(context))
        policy = self.catalog.find(request.model).main.policy
        call.model, call.version = policy.name, policy.version
        return wire.encode_description(policy.describe()).SerializeToString()

    async def _act_stream(self, requests: object, context: Context) -> None:
        """It reads a request only when the last reply has left, which bounds its memory."""
        try:
            try:
                self.admission.admit_stream()
            except TailwiseError:
                with Call("ActStream", context):
                    raise
            while isinstance(data := await self._next_request(context), bytes):
                await context.write(await self._stream_reply(data, context))
        except TailwiseError as error:
            await context.abort(*_status(error))

    async def _next_request(self, context: Context) -> object:
        if self.admission.closed:
            raise draining()
        self.admission.idle.add(stream := current_call())
        try:
            return await context.read()
        except asyncio.CancelledError:
            if self.admission.closed:
                raise draining() from None
            raise
        finally:
            self.admission.idle.discard(stream)

    async def _stream_reply(self, data: bytes, context: Context) -> bytes:
        try:
            with Call("ActStream", context) as call:
                request = _parse(pb.ActRequest, data)
                route = self.catalog.find(request.model)
                return await self._answerer.answer(call, route, request, None)
        except DeadlineExceeded:
            raise
        except TailwiseError as error:
            code, message = _status(error)
            refusal = pb.Error(code=code.value[0], message=message)
            return pb.ActResponse(error=refusal).SerializeToString()

    async def _decide(
        self, call: Call, kind: type[pb.ActRequest | pb.ActBatchRequest], data: bytes
    ) -> bytes:
        request: pb.ActRequest | pb.ActBatchRequest = _parse(kind, data)
        route = self.catalog.find(request.model)
        return await self._answerer.answer(call, route, request, len(data))


def _parse(kind: type[Request], data: bytes) -> Request:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgument(
            f"request: it is no {kind.DESCRIPTOR.full_name}. Build your stubs from policy.proto."
        ) from None


def _status(error: TailwiseError) -> tuple[grpc.StatusCode, str]:
    return grpc.StatusCode[error.code], str(error)
