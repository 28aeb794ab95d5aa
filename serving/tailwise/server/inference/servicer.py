"""The methods of the Open Inference Protocol, with Triton's stream and model configuration."""

from contextlib import suppress
from functools import partial
from importlib.metadata import version

import grpc

from tailwise import framing
from tailwise.errors import NotFound, TailwiseError
from tailwise.server.calls import Call, Context
from tailwise.server.catalog import Route
from tailwise.server.core import Core, Handler, parse
from tailwise.server.inference import PROBES
from tailwise.server.inference.question import OBSERVATIONS, Inference, input_ports, output_ports
from tailwise.v1 import inference_pb2 as oip

PLATFORM = "tailwise"
_TRITON_TYPES = {"BOOL": 1, "INT64": 9, "FP32": 11, "FP64": 12, "BYTES": 13}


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
        yes = name == "ServerLive" or not self._core.admission.closed
        return oip.Yes(yes=yes).SerializeToString()

    async def _server_metadata(self, call: Call, data: bytes) -> bytes:
        return oip.ServerMetadata(name=PLATFORM, version=version("tailwise")).SerializeToString()

    async def _model_ready(self, call: Call, data: bytes) -> bytes:
        request, ready = parse(oip.Model, data), oip.Yes()
        with suppress(NotFound):
            ready.yes = bool(self._route(call, request.name, request.version))
        return ready.SerializeToString()

    async def _model_metadata(self, call: Call, data: bytes) -> bytes:
        request = parse(oip.Model, data)
        policy = self._route(call, request.name, request.version).main.policy
        reply = oip.ModelMetadata(name=policy.name, versions=[policy.version], platform=PLATFORM)
        # It cannot mark an input as optional, so it leaves those out.
        required = {OBSERVATIONS: input_ports(policy.manifest)[OBSERVATIONS]}
        sides = required, output_ports(policy.manifest, in_episode=False)
        for tensors, ports in zip((reply.inputs, reply.outputs), sides, strict=True):
            for name, (datatype, shape) in ports.items():
                tensors.add(name=name, datatype=datatype, shape=(-1, *shape))
        return reply.SerializeToString()

    async def _model_config(self, call: Call, data: bytes) -> bytes:
        request = parse(oip.Model, data)
        policy = self._route(call, request.name, request.version).main.policy
        config = oip.ModelConfig.Config(name=policy.name, platform=PLATFORM)
        for name, (datatype, shape) in input_ports(policy.manifest).items():
            kind, optional = _TRITON_TYPES[datatype], name != OBSERVATIONS
            config.input.add(name=name, data_type=kind, dims=(-1, *shape), optional=optional)
        for name, (datatype, shape) in output_ports(policy.manifest, in_episode=False).items():
            config.output.add(name=name, data_type=_TRITON_TYPES[datatype], dims=(-1, *shape))
        return oip.ModelConfig(config=config).SerializeToString()

    async def _infer(self, call: Call, data: bytes, on_stream: bool = False) -> bytes:
        request = parse(oip.InferRequest, data)
        route = self._route(call, request.model_name, request.model_version)
        question = Inference(request, route.main.policy.manifest)
        return await self._core.answer(call, route, question, None if on_stream else len(data))

    async def _stream_infer(self, call: Call, data: bytes) -> bytes:
        reply = await self._infer(call, data, on_stream=True)
        return framing.field(oip.StreamResponse.INFER_RESPONSE_FIELD_NUMBER, reply)

    def _route(self, call: Call, name: str, version: str) -> Route:
        """A version may also be an alias."""
        joint = "/" if version.isdecimal() else "@"
        return self._core.route(call, name + joint + version if version else name)


def _refusal(error: TailwiseError, data: bytes) -> bytes:
    reply = oip.StreamResponse(error_message=f"{error.code}: {error}")
    with suppress(TailwiseError):
        reply.infer_response.id = parse(oip.InferRequest, data).id
    return reply.SerializeToString()
