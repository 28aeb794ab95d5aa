"""glibc keeps what a retired model or a burst of calls freed, so a server would seem to grow."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_unused() -> None:
    if _trim:
        _trim(0)
