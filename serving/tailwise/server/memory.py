"""glibc keeps what a retired model freed, so a server that swaps often would seem to grow."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_unused() -> None:
    if _trim:
        _trim(0)
