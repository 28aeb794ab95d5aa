"""The progress bar, with recent returns and the time left."""

import sys
from collections import deque
from collections.abc import Iterable
from statistics import fmean
from typing import Any, TypeVar

from tqdm import tqdm

RECENT_EPISODES = 100

Item = TypeVar("Item")


def bar(total: int | None, unit: str, **options: Any) -> "tqdm[Any]":
    # In a log file every redraw stays, so there it is rare.
    interval = 0.2 if sys.stderr.isatty() else 10.0
    options.setdefault("unit_scale", True)
    return tqdm(total=total, unit=unit, mininterval=interval, **options)


class Progress:
    def __init__(self, steps: int, done: int) -> None:
        self._bar = bar(steps, "step", initial=min(done, steps))
        self._steps = steps
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)

    def show(self, steps: int, finished: list[float]) -> None:
        self._returns.extend(finished)
        if self._returns:
            self._bar.set_postfix_str(f"undiscounted return {fmean(self._returns):.5g}", False)
        self._bar.update(min(steps, self._steps) - self._bar.n)

    def count_forecast(self, updates: Iterable[Item], total: int) -> Iterable[Item]:
        """The forecast is learnt after the last step, under a bar of its own."""
        self.close()
        return bar(total, "update", iterable=updates, desc="forecast")

    def close(self) -> None:
        self._bar.close()
