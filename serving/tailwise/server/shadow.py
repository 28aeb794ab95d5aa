"""Puts answered requests to a second model, and counts where it would have done otherwise."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.decisions import Decision
from tailwise.policy import LocalPolicy
from tailwise.server import metrics
from tailwise.server.budget import Budget, Reservation
from tailwise.server.questions import Answer, Question
from tailwise.spaces import Box

# Box actions agree when each number is within this share of its range.
CLOSE = 0.05
# With this many requests or numbers waiting, the shadow skips what comes.
MOST_WAITING = 64
MOST_NUMBERS = 10_000

# Actions as [rows, size], and scores.
Choices = tuple[NDArray[Any], NDArray[Any]]


class Shadow:
    def __init__(self, budget: Budget) -> None:
        self._budget, self._loop = budget, asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "shadow")
        self._waiting = self._numbers = 0

    def follow(self, policy: LocalPolicy, question: Question, answered: Answer, size: int) -> None:
        """Any thread may call this. `size` is the memory that it needs."""
        self._loop.call_soon_threadsafe(self._offer, policy, question, _choices(answered), size)

    def _offer(self, policy: LocalPolicy, question: Question, choices: Choices, size: int) -> None:
        behind = self._waiting >= MOST_WAITING or self._numbers >= MOST_NUMBERS
        if behind or not self._budget.has_spare(size):
            metrics.shadow_decisions(policy.name, policy.version, "skipped").inc(question.rows)
            return
        memory, numbers = Reservation(self._budget), question.observations.size
        memory.hold(size)
        self._waiting, self._numbers = self._waiting + 1, self._numbers + numbers

        def finish(_: object) -> None:
            self._waiting, self._numbers = self._waiting - 1, self._numbers - numbers
            memory.release()

        work = self._loop.run_in_executor(self._thread, _compare, policy, question, *choices)
        work.add_done_callback(finish)


def _choices(answer: Answer) -> Choices:
    if isinstance(answer, Decision):
        return np.reshape(answer.action, (1, -1)), np.array([answer.score])
    return answer.actions.reshape(len(answer), -1), answer.scores


def _compare(
    policy: LocalPolicy, question: Question, actions: NDArray[Any], scores: NDArray[Any]
) -> None:
    labels, space = (policy.name, policy.version), policy.manifest.action_space
    try:
        own_actions, own_scores = _choices(question.ask(policy, lambda: None))
    except Exception:  # Whatever a shadow does wrong, it is only counted.
        metrics.shadow_decisions(*labels, "failed").inc(question.rows)
        return
    allowed = CLOSE * np.subtract(space.high, space.low) if isinstance(space, Box) else 0
    apart = int((np.abs(own_actions - actions) > allowed).any(1).sum())
    metrics.shadow_score_gap(*labels, question.objective).inc(np.abs(own_scores - scores).sum())
    metrics.shadow_decisions(*labels, "disagreed").inc(apart)
    metrics.shadow_decisions(*labels, "agreed").inc(question.rows - apart)
