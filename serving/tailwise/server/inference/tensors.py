"""Between the protocol's tensors and arrays."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.errors import InvalidArgument
from tailwise.v1 import inference_pb2 as oip

_DTYPES = {
    "BOOL": "?",
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
# Their numbers in a model's configuration.
TRITON_TYPES = {
    "BOOL": 1,
    **{f"UINT{8 << step}": 2 + step for step in range(4)},
    **{f"INT{8 << step}": 6 + step for step in range(4)},
    **{f"FP{16 << step}": 10 + step for step in range(3)},
    "BYTES": 13,
}
# Each of a BYTES tensor's strings follows its length.
_LENGTH = struct.Struct("<I")


def claimed_size(tensor: oip.Tensor) -> int:
    return abs(math.prod(tensor.shape[:33]))


def decode(tensor: oip.Tensor, raw: bytes | None, most_strings: int) -> NDArray[Any]:
    """Its numbers are in `raw`, or else in its own contents."""
    place, shape = f"input {tensor.name[:60]!r}", tuple(tensor.shape[:33])
    if tensor.datatype not in (*_DTYPES, "BYTES"):
        wanted = ", ".join(_DTYPES)
        raise InvalidArgument(f"{place}: got datatype {tensor.datatype[:20]!r}, want {wanted}")
    try:
        if raw is None:
            ((_, given),) = tensor.contents.ListFields()
            strings = tensor.datatype == "BYTES" or tensor.contents.strings
            # Before any array is made, since only the shape has been allowed for.
            if len(given) != math.prod(shape) or (strings and len(given) > most_strings):
                raise ValueError
            flat = np.array(list(given), object) if strings else np.array(given)
        elif tensor.datatype == "BYTES":
            flat = np.array(_strings(raw, most_strings), object)
        else:
            flat = np.frombuffer(raw, _DTYPES[tensor.datatype])
        if flat.size == math.prod(shape) and min(shape, default=0) >= 0:
            return flat.reshape(shape)
    except (ValueError, struct.error):
        pass
    raise InvalidArgument(f"{place}: its contents do not fill its shape {shape} with its datatype")


def encode(array: NDArray[Any], datatype: str) -> bytes | memoryview:
    """Numbers are not copied, since they may be hundreds of megabytes."""
    if datatype == "BYTES":
        return b"".join(_LENGTH.pack(len(string)) + string for string in array)
    return np.ascontiguousarray(array, _DTYPES[datatype]).data.cast("B")


def _strings(raw: bytes, most: int) -> list[bytes]:
    strings, end = list[bytes](), 0
    while end < len(raw) and len(strings) < most:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        strings.append(raw[start:end])
    if end != len(raw):
        raise ValueError
    return strings
