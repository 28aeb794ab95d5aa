"""Ctrl-C and SIGTERM, held back until a run is at a point where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = signal.SIGINT, signal.SIGTERM


class Stop:
    """Either signal raises KeyboardInterrupt. While `patient`, the first is only noted."""

    def __init__(self) -> None:
        self.asked = self.patient = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        # Only the main thread may set a handler, and only it is ever interrupted.
        own = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._handle) for number in own}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # A scheduler and a shell may each send a SIGTERM, so only Ctrl-C can insist.
        if not self.patient or (self.asked and number == signal.SIGINT):
            raise KeyboardInterrupt
        self.asked = True
