"""Puts answered requests to a second model, and counts where it would have done otherwise."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.decisions import Decision
from tailwise.policy import LocalPolicy
from tailwise.server import metrics
from tailwise.server.questions import Answer, Question
from tailwise.spaces import Box

# Box actions agree when each number is within this share of its range.
CLOSE = 0.05
# With this many requests or numbers waiting, the shadow skips what comes.
MOST_WAITING = 64
MOST_NUMBERS = 10_000


class Shadow:
    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1, "shadow"), Lock()
        self._waiting: deque[tuple[Future[None], int]] = deque()

    def follow(self, policy: LocalPolicy, question: Question, answered: Answer) -> None:
        with self._lock:
            self._offer(policy, question, answered)

    def _offer(self, policy: LocalPolicy, question: Question, answered: Answer) -> None:
        while self._waiting and self._waiting[0][0].done():
            self._waiting.popleft()
        numbers = sum(count for _, count in self._waiting)
        if len(self._waiting) >= MOST_WAITING or numbers >= MOST_NUMBERS:
            metrics.shadow_decisions(policy.name, policy.version, "skipped").inc(question.rows)
        else:
            job = self._thread.submit(_compare, policy, question, *_choices(answered))
            self._waiting.append((job, question.observations.size))


def _choices(answer: Answer) -> tuple[NDArray[Any], NDArray[Any]]:
    """Actions as [rows, size], and scores."""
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
