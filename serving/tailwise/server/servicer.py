"""The methods of PolicyService."""

from functools import partial

from tailwise import wire
from tailwise.errors import TailwiseError
from tailwise.server.calls import Call
from tailwise.server.core import Core, Handler, parse, status
from tailwise.server.questions import Batch, Single
from tailwise.v1 import policy_pb2 as pb


class PolicyServicer:
    def __init__(self, core: Core) -> None:
        self._core = core

    def handlers(self) -> dict[str, Handler]:
        unary = {
            "Act": self._act,
            "ActBatch": self._act_batch,
            "ListModels": self._list_models,
            "DescribeModel": self._describe_model,
        }
        stream = self._core.stream("ActStream", partial(self._act, on_stream=True), _refusal)
        return {name: self._core.unary(name, unary[name]) for name in unary} | {"ActStream": stream}

    async def _act(self, call: Call, data: bytes, on_stream: bool = False) -> bytes:
        request = parse(pb.ActRequest, data)
        route = self._core.route(call, request.model)
        question = Single(request, route.main.policy.manifest.observation_space)
        return await self._core.answer(call, route, question, None if on_stream else len(data))

    async def _act_batch(self, call: Call, data: bytes) -> bytes:
        request = parse(pb.ActBatchRequest, data)
        route = self._core.route(call, request.model)
        question = Batch(request, route.main.policy.manifest.observation_space)
        return await self._core.answer(call, route, question, len(data))

    async def _list_models(self, call: Call, data: bytes) -> bytes:
        parse(pb.ListModelsRequest, data)
        described = (served.policy.describe() for served in self._core.catalog.served.values())
        models = map(wire.encode_description, described)
        return pb.ListModelsResponse(models=models).SerializeToString()

    async def _describe_model(self, call: Call, data: bytes) -> bytes:
        route = self._core.route(call, parse(pb.DescribeModelRequest, data).model)
        return wire.encode_description(route.main.policy.describe()).SerializeToString()


def _refusal(error: TailwiseError, data: bytes) -> bytes:
    code, message = status(error)
    return pb.ActResponse(error=pb.Error(code=code.value[0], message=message)).SerializeToString()
