"""The progress bar, with recent returns and the time left."""

import sys
from collections import deque
from statistics import fmean

from tqdm import tqdm

RECENT_EPISODES = 100


class Progress:
    def __init__(self, steps: int) -> None:
        # In a log file every redraw stays, so there it is rare.
        interval = 0.2 if sys.stderr.isatty() else 10.0
        self._bar = tqdm(total=steps, unit="step", unit_scale=True, mininterval=interval)
        self._steps = steps
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)

    def show(self, steps: int, finished: list[float]) -> None:
        self._returns.extend(finished)
        if self._returns:
            self._bar.set_postfix_str(f"undiscounted return {fmean(self._returns):.5g}", False)
        self._bar.update(min(steps, self._steps) - self._bar.n)

    def close(self) -> None:
        self._bar.close()
