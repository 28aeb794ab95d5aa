"""The methods of PolicyService."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import wraps
from typing import Any, TypeVar

import grpc
import numpy as np

from tailwise import inputs, wire
from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.objectives import MEAN
from tailwise.server.catalog import Catalog
from tailwise.v1 import policy_pb2 as pb

Context = grpc.aio.ServicerContext[Any, Any]
Request = TypeVar("Request")
Response = TypeVar("Response")

# A batch with more numbers than this goes to a thread, so that other calls are still answered.
INLINE_NUMBERS = 1024


def _unary(
    method: Callable[[Any, Request], Awaitable[Response]],
) -> Callable[[Any, Request, Context], Awaitable[Response]]:
    """Answer a TailwiseError with its status."""

    @wraps(method)
    async def handle(self: Any, request: Request, context: Context) -> Response:
        try:
            return await method(self, request)
        except TailwiseError as error:
            await context.abort(grpc.StatusCode[error.code], str(error))

    return handle


class PolicyServicer:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @_unary
    async def Act(self, request: pb.ActRequest) -> pb.ActResponse:
        return self._act(request)

    async def ActStream(
        self, requests: AsyncIterator[pb.ActRequest], context: Context
    ) -> AsyncIterator[pb.ActResponse]:
        async for request in requests:
            try:
                yield self._act(request)
            except TailwiseError as error:
                code = grpc.StatusCode[error.code].value[0]
                yield pb.ActResponse(error=pb.Error(code=code, message=str(error)))

    @_unary
    async def ActBatch(self, request: pb.ActBatchRequest) -> pb.ActBatchResponse:
        if len(request.observations) <= INLINE_NUMBERS:
            return self._act_batch(request)
        return await asyncio.to_thread(self._act_batch, request)

    @_unary
    async def ListModels(self, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
        models = (wire.encode_description(policy.describe()) for policy in self._catalog.policies)
        return pb.ListModelsResponse(models=models)

    @_unary
    async def DescribeModel(self, request: pb.DescribeModelRequest) -> pb.ModelDescription:
        return wire.encode_description(self._catalog.find(request.model).describe())

    def _act(self, request: pb.ActRequest) -> pb.ActResponse:
        policy = self._catalog.find(request.model)
        decision = policy.act(
            wire.floats(request.observation),
            wire.decode_objective(request.objective) if request.HasField("objective") else MEAN,
            action_mask=np.array(request.action_mask) if request.action_mask else None,
            with_alternatives=request.with_alternatives,
            episode=wire.decode_episode(request.episode) if request.HasField("episode") else None,
            step=request.step if request.HasField("step") else None,
        )
        return wire.encode_decision(decision)

    def _act_batch(self, request: pb.ActBatchRequest) -> pb.ActBatchResponse:
        policy = self._catalog.find(request.model)
        size, count = policy.manifest.observation_space.size, len(request.observations)
        rows, extra = divmod(count, size)
        if extra or not rows:
            raise InvalidArgument(
                f"observations: got {count} values, want one or more whole rows of {size}"
            )
        inputs.check_rows(rows)
        inputs.check_episodes(len(request.episodes), rows)
        decisions = policy.act_batch(
            wire.floats(request.observations).reshape(rows, size),
            inputs.each_objective(request.objectives, rows, wire.decode_objective),
            action_masks=np.array(request.action_masks) if request.action_masks else None,
            episodes=list(map(wire.decode_episode, request.episodes)),
            steps=np.array(request.steps) if request.steps else None,
        )
        return wire.encode_decisions(decisions)
