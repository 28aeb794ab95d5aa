"""Writes arrays into protobuf messages, with no work for each number.

A packed `repeated float` is the same on the wire as `bytes`, and two messages that are joined end
to end read as one.
"""

from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

_LENGTH_DELIMITED = 2


def field(number: int, content: bytes) -> bytes:
    """A message, or bytes, under a field's number."""
    return header(number, len(content)) + content


def packed(number: int, array: NDArray[Any], dtype: str = "<f4") -> bytes:
    """For a repeated float, double or bool field."""
    return field(number, array.astype(dtype, copy=False).tobytes())


@lru_cache(1024)
def header(number: int, size: int) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(size)


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first, with the top bit set on all but the last."""
    rest, low = divmod(number, 128)
    return bytes([low + 128]) + _varint(rest) if rest else bytes([low])
