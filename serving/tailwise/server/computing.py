"""Decides, encodes and counts. It runs on the event loop, or in one of a model's threads."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tailwise.decisions import Decisions
from tailwise.server import canary, memory, metrics
from tailwise.server.budget import Budget
from tailwise.server.calls import Call
from tailwise.server.catalog import Route, Served
from tailwise.server.questions import Answer, Joined, Question, Single
from tailwise.server.shadow import Shadow

LARGE_BYTES = 2**26


class Job(NamedTuple):
    call: Call
    route: Route
    question: Question
    # Whether the canary answers: for all rows, or for each.
    sides: list[bool]

    @property
    def served(self) -> Served:
        return self.route.canary if self.route.canary and all(self.sides) else self.route.main

    def seconds(self, rows: int) -> float:
        costs = self.served.costs
        return (costs.episode_step if self.question.episodes else costs.decision).of(rows)

    def answer_bytes(self) -> int:
        """Where both sides of a canary answer, each one's arrays are widened and then merged."""
        main, second = self.route.main, self.route.canary
        if second is None or not any(self.sides):
            return self.bytes_on(main)
        if all(self.sides):
            return self.bytes_on(second)
        return 2 * max(self.bytes_on(main), self.bytes_on(second))

    def bytes_on(self, served: Served) -> int:
        question = self.question
        return question.rows * served.row_bytes[bool(question.episodes), question.with_alternatives]


class Computer:
    def __init__(self, budget: Budget) -> None:
        self._shadow = Shadow(budget)

    def alone(self, job: Job) -> bytes:
        call, _, question, _ = job
        call.check_wanted()
        started = time.perf_counter()
        try:
            answer = self._answer([job], question, call.check_wanted)
        finally:
            call.objective = question.objective
        if call.memory.size > LARGE_BYTES:
            # The parts that it was computed in would stay resident beside the reply.
            memory.release_unused()
        reply = question.encode(answer)
        _count([job], question, started)
        return reply

    def together(self, jobs: Sequence[Job]) -> Sequence[bytes | Exception]:
        """Single requests of one form, route and side. Halving finds the ones that fail."""
        started = time.perf_counter()
        try:
            if len(jobs) == 1:
                return [self.alone(jobs[0])]
            joined = Joined([job.question for job in jobs if isinstance(job.question, Single)])
            answer = self._answer(jobs, joined, lambda: None)
            assert isinstance(answer, Decisions)
            replies = list(map(joined.encode, answer))
            _count(jobs, joined, started)
            return replies
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        half = len(jobs) // 2
        return [*self.together(jobs[:half]), *self.together(jobs[half:])]

    def _answer(
        self, jobs: Sequence[Job], question: Question, before_part: Callable[[], None]
    ) -> Answer:
        _, route, _, sides = jobs[0]
        answer = canary.answer(route, sides, question, before_part)
        if shadow := route.shadow:
            # It keeps the requests, and makes answers of its own.
            size = sum(j.call.memory.size - j.answer_bytes() + j.bytes_on(shadow) for j in jobs)
            self._shadow.follow(shadow.policy, question, answer, size)
        return answer


def _count(jobs: Sequence[Job], question: Question, started: float) -> None:
    if not metrics.ENABLED:
        return
    policy = jobs[0].served.policy
    metrics.compute_seconds(policy.name).observe(time.perf_counter() - started)
    metrics.batch_rows(policy.name).observe(question.rows)
    waited = metrics.queue_seconds(policy.name).observe
    for job in jobs:
        waited(started - job.call.arrived)
    outside = policy.manifest.observation_space.outside(question.observations)
    if np.count_nonzero(outside):
        metrics.out_of_range(policy.name, policy.version).inc(int(outside.any(1).sum()))
