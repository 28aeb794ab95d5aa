"""The methods of the Open Inference Protocol, with Triton's stream and model configuration."""

from functools import partial
from importlib.metadata import version
from itertools import islice

import grpc

from tailwise import framing
from tailwise.errors import NotFound, TailwiseError
from tailwise.policy import LocalPolicy
from tailwise.server import sizes
from tailwise.server.calls import Call, Context
from tailwise.server.catalog import Route
from tailwise.server.core import Core, Handler, parse_counted
from tailwise.server.inference import PROBES, tensors
from tailwise.server.inference.question import (
    OBSERVATIONS,
    Inference,
    Port,
    input_ports,
    output_ports,
)
from tailwise.v1 import inference_pb2 as oip

PLATFORM = "tailwise"
_FIELDS_BEFORE_ID, _LONGEST_ID = 1000, 4096


class InferenceServicer:
    def __init__(self, core: Core) -> None:
        self._core = core

    def handlers(self) -> dict[str, Handler]:
        unary = {
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelConfig": self._model_config,
            "ModelInfer": self._infer,
        }
        return {
            **{name: self._core.unary(name, method) for name, method in unary.items()},
            **{
                name: grpc.stream_unary_rpc_method_handler(partial(self._probe, name))
                for name in PROBES
            },
            "ModelStreamInfer": self._core.stream("ModelStreamInfer", self._stream_infer, _refusal),
        }

    async def _probe(self, name: str, requests: object, context: Context) -> bytes:
        yes = name == "ServerLive" or (self._core.healthy and not self._core.admission.closed)
        return oip.Yes(yes=yes).SerializeToString()

    async def _server_metadata(self, call: Call, data: bytes) -> bytes:
        return oip.ServerMetadata(name=PLATFORM, version=version("tailwise")).SerializeToString()

    async def _model_ready(self, call: Call, data: bytes) -> bytes:
        try:
            await self._model(call, data)
        except NotFound:
            return oip.Yes(yes=False).SerializeToString()
        return oip.Yes(yes=True).SerializeToString()

    async def _model_metadata(self, call: Call, data: bytes) -> bytes:
        policy = await self._model(call, data)
        reply = oip.ModelMetadata(name=policy.name, versions=[policy.version], platform=PLATFORM)
        for listed, ports in zip((reply.inputs, reply.outputs), _listed(policy), strict=True):
            for name, (datatype, shape) in ports.items():
                listed.add(name=name, datatype=datatype, shape=(-1, *shape))
        return reply.SerializeToString()

    async def _model_config(self, call: Call, data: bytes) -> bytes:
        """With a largest batch, a configuration leaves the axis of rows out of its shapes."""
        policy = await self._model(call, data)
        config = oip.ModelConfig.Config(
            name=policy.name, platform=PLATFORM, max_batch_size=self._core.limits.rows
        )
        for add, ports in zip((config.input.add, config.output.add), _listed(policy), strict=True):
            for name, (datatype, shape) in ports.items():
                add(name=name, data_type=tensors.TRITON_TYPES[datatype], dims=shape)
        return oip.ModelConfig(config=config).SerializeToString()

    async def _model(self, call: Call, data: bytes) -> LocalPolicy:
        request = await parse_counted(call, oip.Model, data)
        return self._route(call, request.name, request.version).main.policy

    async def _infer(self, call: Call, data: bytes, on_stream: bool = False) -> bytes:
        request = await parse_counted(call, oip.InferRequest, data, _numbers)
        route = self._route(call, request.model_name, request.model_version)
        question = Inference(request, route.main.policy.manifest)
        return await self._core.answer(call, route, question, on_stream)

    async def _stream_infer(self, call: Call, data: bytes) -> bytes:
        reply = await self._infer(call, data, on_stream=True)
        return framing.field(oip.StreamResponse.INFER_RESPONSE_FIELD_NUMBER, reply)

    def _route(self, call: Call, name: str, version: str) -> Route:
        """A version may also be an alias."""
        joint = "/" if version.isdecimal() else "@"
        return self._core.route(call, name + joint + version if version else name)


def _numbers(request: oip.InferRequest) -> int:
    """The reply repeats the id, so each of its bytes counts as one too."""
    return sum(map(tensors.claimed_size, request.inputs)) + len(request.id)


def _listed(policy: LocalPolicy) -> tuple[dict[str, Port], dict[str, Port]]:
    """Inputs and outputs. Triton's tools send every input that is listed, so none is optional."""
    manifest = policy.manifest
    ports = input_ports(manifest)
    steps = {"steps": ports["steps"]._replace(shape=(1,))} if manifest.horizon else {}
    return {OBSERVATIONS: ports[OBSERVATIONS]} | steps, output_ports(manifest, in_episode=False)


def _refusal(error: TailwiseError, data: bytes) -> bytes:
    """It finds the id without parsing, for which there may be no memory."""
    reply = oip.StreamResponse(error_message=f"{error.code}: {error}")
    reply.infer_response.SetInParent()
    for number, start, end in islice(sizes.fields(data), _FIELDS_BEFORE_ID):
        if number == oip.InferRequest.ID_FIELD_NUMBER and end - start <= _LONGEST_ID:
            reply.infer_response.id = data[start:end].decode(errors="replace")
    return reply.SerializeToString()
