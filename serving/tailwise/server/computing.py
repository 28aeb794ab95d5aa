"""Decides, encodes and counts. It runs on the event loop, or in one of a model's threads."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tailwise.decisions import Decisions
from tailwise.server import canary, metrics
from tailwise.server.calls import Call
from tailwise.server.catalog import Route, Served
from tailwise.server.questions import Answer, Joined, Question, Single
from tailwise.server.shadow import Shadow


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


class Computer:
    def __init__(self) -> None:
        self._shadow = Shadow()

    def alone(self, job: Job) -> bytes:
        call, _, question, _ = job
        call.check_wanted()
        started = time.perf_counter()
        try:
            answer = self._answer(job, question, call.check_wanted)
        finally:
            call.objective = question.objective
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
            answer = self._answer(jobs[0], joined, lambda: None)
            assert isinstance(answer, Decisions)
            replies = list(map(joined.encode, answer))
            _count(jobs, joined, started)
            return replies
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        half = len(jobs) // 2
        return [*self.together(jobs[:half]), *self.together(jobs[half:])]

    def _answer(self, job: Job, question: Question, before_part: Callable[[], None]) -> Answer:
        answer = canary.answer(job.route, job.sides, question, before_part)
        if job.route.shadow:
            self._shadow.follow(job.route.shadow.policy, question, answer)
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
