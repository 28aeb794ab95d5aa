"""From a request for decisions to its reply, on the event loop or in a computing thread."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from google.protobuf.message import Message

from tailwise import inputs, wire
from tailwise.decisions import Decision
from tailwise.server import canary, metrics
from tailwise.server.admission import Admission
from tailwise.server.calls import Call
from tailwise.server.catalog import Route, Served
from tailwise.server.questions import Answer, Batch, Question, Single
from tailwise.server.shadow import Shadow
from tailwise.spaces import Box
from tailwise.v1 import policy_pb2 as pb

# A hop to a thread costs more than a small decision. Longer work would hold up health checks,
# and hide the queue inside grpcio, where nothing can refuse it.
INLINE_SECONDS = 0.001
# A row in a batch costs about this share of a call of its own, at most.
ROW_SHARE = 0.5
# With two, one long batch does not hold up all others.
THREADS = 2


class Answerer:
    def __init__(self, admission: Admission, most_rows: int) -> None:
        self._admission, self._most_rows = admission, most_rows
        self._threads = ThreadPoolExecutor(THREADS, "compute")
        self._shadow = Shadow()

    async def answer(
        self,
        call: Call,
        route: Route,
        request: pb.ActRequest | pb.ActBatchRequest,
        size: int | None,
    ) -> bytes:
        """`size` is in bytes. A stream gives none: it has one request at a time."""
        policy, costs = route.main.policy, route.main.costs
        call.model, call.version = policy.name, policy.version
        question: Question
        if isinstance(request, pb.ActRequest):
            question = Single(request)
        else:
            question = Batch(request, policy.manifest.observation_space.size)
        inputs.check_rows(question.rows, self._most_rows)
        cost = costs.episode_step if question.episodes else costs.decision
        if cost * (1 + ROW_SHARE * (question.rows - 1)) <= INLINE_SECONDS:
            answer, reply = _compute(call, route, question)
        else:
            if size is not None:
                self._admission.admit_work(question.rows, size)
            job = self._threads.submit(_compute, call, route, question)
            answer, reply = await asyncio.wrap_future(job)
        if route.shadow:
            self._shadow.follow(route.shadow.policy, question, answer)
        return reply


def _compute(call: Call, route: Route, question: Question) -> tuple[Answer, bytes]:
    call.check_wanted()
    started = time.perf_counter()
    metrics.queue_seconds(call.model).observe(started - call.arrived)
    sides = canary.sides_for(route, question)
    served = route.canary if route.canary and all(sides) else route.main
    call.version = served.policy.version
    try:
        answer = canary.answer(route, sides, question, call.check_wanted)
    finally:
        call.objective = question.objective
    reply = _encoded(answer).SerializeToString()
    metrics.compute_seconds(call.model).observe(time.perf_counter() - started)
    metrics.batch_rows(call.model).observe(question.rows)
    _count_out_of_range(served, question)
    return answer, reply


def _encoded(answer: Answer) -> Message:
    if isinstance(answer, Decision):
        return wire.encode_decision(answer)
    return wire.encode_decisions(answer)


def _count_out_of_range(served: Served, question: Question) -> None:
    policy = served.policy
    if isinstance(space := policy.manifest.observation_space, Box):
        outside = space.outside(question.observations)
        if np.count_nonzero(outside):
            metrics.out_of_range(policy.name, policy.version).inc(int(outside.any(1).sum()))
