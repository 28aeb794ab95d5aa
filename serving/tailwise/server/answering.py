"""When and where each request is computed: at once, with others that wait, or in a thread."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

from tailwise import inputs
from tailwise.server import canary
from tailwise.server.admission import Admission
from tailwise.server.budget import Budget
from tailwise.server.calls import Call
from tailwise.server.catalog import Route
from tailwise.server.computing import Computer, Job
from tailwise.server.questions import Question, Single

# A hop to a thread costs more than a small decision. A longer call would hide the queue inside
# grpcio, where nothing can refuse it.
INLINE_SECONDS = 0.001
# A lone call has no such queue behind it, and requests that were joined have left it.
LONGER_INLINE_SECONDS = 0.005
# Requests are joined up to this much work, so that the first of them does not wait long.
JOINED_SECONDS = 0.1
# grpcio hands over waiting unary calls one at a time, some passes of the loop apart. So while they
# keep coming within so many passes, up to this many are let in first. A lone call never waits.
PASSES, MOST_LET_IN = 16, 32
# Each model has threads of its own, so a slow one stalls no other. With two, nor does a long batch.
THREADS = 2

_AT_ONCE = nullcontext()

Waiting = tuple[Job, asyncio.Future[bytes]]


class Answerer:
    def __init__(self, admission: Admission, budget: Budget, most_rows: int) -> None:
        self._admission, self._most_rows = admission, most_rows
        self._computer, self._loop = Computer(budget), asyncio.get_running_loop()
        self._threads = defaultdict[str, ThreadPoolExecutor](partial(ThreadPoolExecutor, THREADS))
        # A key is here for as long as a turn for its requests is due or under way.
        self._waiting: dict[object, list[Waiting]] = {}

    async def answer(self, call: Call, route: Route, question: Question, on_stream: bool) -> bytes:
        job = Job(call, route, question, canary.sides_for(route, question))
        call.version, call.objective = job.served.policy.version, question.objective
        inputs.check_rows(question.rows, self._most_rows)
        lone = self._admission.has_one and (call.alone or on_stream)
        quick = job.seconds(question.rows) <= (LONGER_INLINE_SECONDS if lone else INLINE_SECONDS)
        # A stream's single decisions are bounded by the limit on streams.
        queues = not (quick or (on_stream and question.rows == 1))
        place = call.model, question.rows, route.has_neighbours
        with self._admission.queued(*place) if queues else _AT_ONCE:
            await call.memory.add(job.answer_bytes())
            if not (lone or question.with_alternatives) and isinstance(question, Single):
                return await self._join(job, 0 if on_stream else PASSES)
            if quick:
                return self._computer.alone(job)
            work = self._threads[call.model].submit(self._computer.alone, job)
            call.memory.work = work
            return await asyncio.wrap_future(work)

    def _join(self, job: Job, passes: int) -> asyncio.Future[bytes]:
        """No timer: a turn comes when the loop has taken in all that has already arrived."""
        assert isinstance(job.question, Single)
        key, reply = (job.route, job.sides[0], job.question.form), self._loop.create_future()
        if key not in self._waiting:
            self._waiting[key] = []
            self._loop.call_soon(self._let_in, key, 1, passes)
        self._waiting[key].append((job, reply))
        return reply

    def _let_in(self, key: object, before: int, passes: int) -> None:
        count = len(self._waiting[key])
        if passes and count < MOST_LET_IN:
            self._loop.call_soon(self._let_in, key, count, PASSES if count > before else passes - 1)
        else:
            self._take_turn(key)

    def _take_turn(self, key: object) -> None:
        waiting = [(job, reply) for job, reply in self._waiting.pop(key) if not reply.cancelled()]
        if not waiting:
            return
        first, count = waiting[0][0], len(waiting)
        while count > 1 and first.seconds(count) > JOINED_SECONDS:
            count //= 2
        taken, self._waiting[key] = waiting[:count], waiting[count:]
        jobs = [job for job, _ in taken]
        if first.seconds(1) <= INLINE_SECONDS and first.seconds(count) <= LONGER_INLINE_SECONDS:
            self._end_turn(key, taken, self._computer.together(jobs))
        else:
            threads = self._threads[first.call.model]
            work = self._loop.run_in_executor(threads, self._computer.together, jobs)
            work.add_done_callback(lambda _: self._end_turn(key, taken, work.result()))

    def _end_turn(
        self, key: object, taken: Sequence[Waiting], outcomes: Sequence[bytes | Exception]
    ) -> None:
        for (_, reply), outcome in zip(taken, outcomes, strict=True):
            if reply.cancelled():
                continue
            if isinstance(outcome, bytes):
                reply.set_result(outcome)
            else:
                reply.set_exception(outcome)
        if self._waiting[key]:
            self._loop.call_soon(self._take_turn, key)
        else:
            del self._waiting[key]
