"""gRPC's health and reflection. They read through the core, which bounds the memory of requests."""

from typing import Any

import grpc
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.server.calls import Call, Context, status
from tailwise.server.core import Core, Handler, parse
from tailwise.wire import SERVICE

# A request of either service holds one name.
REQUEST_BYTES = 1024


class Health:
    def __init__(self, core: Core) -> None:
        self._core, self._servicer = core, health.aio.HealthServicer()

    def handlers(self) -> dict[str, Handler]:
        encode = HealthCheckResponse.SerializeToString
        return {
            "Check": grpc.stream_unary_rpc_method_handler(self._check, None, encode),
            "Watch": grpc.stream_stream_rpc_method_handler(self._watch, None, encode),
        }

    async def report(self, serving: bool) -> None:
        self._core.healthy = serving
        state = HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING
        for service in "", SERVICE:
            await self._servicer.set(service, state)

    async def shut_down(self) -> None:
        await self._servicer.enter_graceful_shutdown()

    async def _check(self, requests: object, context: Context) -> Any:
        return await self._servicer.Check(await self._request(context), context)

    async def _watch(self, requests: object, context: Context) -> None:
        await self._servicer.Watch(await self._request(context), context)

    async def _request(self, context: Context) -> Any:
        try:
            return _small(HealthCheckRequest, await self._core.uploads.read(context))
        except TailwiseError as error:
            refusal = status(error)
        return await context.abort(*refusal)


class Reflection:
    def __init__(self, core: Core) -> None:
        services = [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        self._core, self._servicer = core, reflection.ReflectionServicer(services)

    def handlers(self) -> dict[str, Handler]:
        name = "ServerReflectionInfo"
        return {name: self._core.stream(name, self._reflect, _refusal)}

    async def _reflect(self, call: Call, data: bytes) -> bytes:
        request = _small(ServerReflectionRequest, data)
        (reply,) = self._servicer.ServerReflectionInfo([request], None)
        return bytes(reply.SerializeToString())


def _small(kind: Any, data: object) -> Any:
    if not isinstance(data, bytes) or len(data) > REQUEST_BYTES:
        raise InvalidArgument(f"request: want one message of at most {REQUEST_BYTES} bytes")
    return parse(kind, data)


def _refusal(error: TailwiseError, data: bytes) -> bytes:
    code, message = status(error)
    fault = {"error_code": code.value[0], "error_message": message}
    return bytes(ServerReflectionResponse(error_response=fault).SerializeToString())
