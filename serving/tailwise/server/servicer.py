"""The methods of PolicyService."""

from functools import partial

from tailwise import wire
from tailwise.errors import TailwiseError
from tailwise.server.calls import Call, status
from tailwise.server.core import Core, Handler, parse_counted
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
        request = await parse_counted(call, pb.ActRequest, data, _numbers_of_one)
        route = self._core.route(call, request.model)
        question = Single(request, route.main.policy.manifest.observation_space)
        return await self._core.answer(call, route, question, on_stream)

    async def _act_batch(self, call: Call, data: bytes) -> bytes:
        request = await parse_counted(call, pb.ActBatchRequest, data, _numbers_of_batch)
        route = self._core.route(call, request.model)
        question = Batch(request, route.main.policy.manifest.observation_space)
        return await self._core.answer(call, route, question, False)

    async def _list_models(self, call: Call, data: bytes) -> bytes:
        await parse_counted(call, pb.ListModelsRequest, data)
        described = (served.policy.describe() for served in self._core.catalog.served.values())
        models = map(wire.encode_description, described)
        return pb.ListModelsResponse(models=models).SerializeToString()

    async def _describe_model(self, call: Call, data: bytes) -> bytes:
        request = await parse_counted(call, pb.DescribeModelRequest, data)
        route = self._core.route(call, request.model)
        return wire.encode_description(route.main.policy.describe()).SerializeToString()


def _numbers_of_one(request: pb.ActRequest) -> int:
    return len(request.observation) + len(request.observation_bytes) + len(request.action_mask)


def _numbers_of_batch(request: pb.ActBatchRequest) -> int:
    fields = request.observations, request.observation_bytes, request.action_masks, request.steps
    return sum(map(len, fields))


def _refusal(error: TailwiseError, data: bytes) -> bytes:
    code, message = status(error)
    return pb.ActResponse(error=pb.Error(code=code.value[0], message=message)).SerializeToString()
