"""Upper estimates of the bytes that a request takes, as it is parsed, decoded and answered."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from tailwise.bundle import Manifest
from tailwise.inputs import MAX_ROWS

# For each number of a request: its float32, and the arrays that check it.
NUMBER_BYTES = 12
# The most that any byte of a message becomes, parsed and decoded. A short one is not looked into.
WORST_GROWTH, SHORT_BYTES = 48, 8 * 2**10
# An objective and an episode for each row, and some to spare.
MOST_FIELDS = 3 * MAX_ROWS
# A reply exists as arrays, as its encoded fields, and as one message.
REPLY_COPIES = 3
# Python's objects: for a row, and more for a step of an episode or an alternative.
ROW_BYTES, OBJECT_BYTES = 64, 640

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
# For each byte of a packed field. An array grows by doubling, and its earlier copies stay.
_PACKED_GROWTH = {
    FieldDescriptor.TYPE_INT32: 12,
    FieldDescriptor.TYPE_UINT32: 12,
    FieldDescriptor.TYPE_INT64: 24,
    FieldDescriptor.TYPE_UINT64: 24,
}
_FIELD_BYTES = 96


def parsed(kind: Any, data: bytes | memoryview) -> int:
    """By a message's descriptor. protobuf has no limit, and can make gigabytes of 64 MiB."""
    if len(data) <= SHORT_BYTES:
        return WORST_GROWTH * len(data)
    total, rest, view = 0, len(data), memoryview(data)
    growth = {field.number: _growth(field) for field in kind.fields}
    for number, start, end in islice(fields(data), MOST_FIELDS):
        if each := growth.get(number, 1):
            total += _FIELD_BYTES + each * (end - start)
        else:
            inner = kind.fields_by_number[number].message_type
            total += _FIELD_BYTES + parsed(inner, view[start:end])
        rest = len(data) - end
    return total + WORST_GROWTH * rest


def answer_row(manifest: Manifest, in_episode: bool, with_alternatives: bool) -> int:
    atoms = manifest.plan.atoms if in_episode and manifest.plan else manifest.atoms
    one = REPLY_COPIES * 8 * (atoms + manifest.action_space.size) + ROW_BYTES
    others = len(manifest.examples[0].means) * with_alternatives
    return one + OBJECT_BYTES * in_episode + others * (one + OBJECT_BYTES)


def fields(data: bytes | memoryview) -> Iterator[tuple[int, int, int]]:
    """Each field's number, and where its content starts and ends. It stops at any damage."""
    at = 0
    try:
        while at < len(data):
            tag, start = _varint(data, at)
            if (form := tag & 7) == _DELIMITED:
                length, start = _varint(data, start)
                at = start + length
            elif form == _VARINT:
                at = _varint(data, start)[1]
            elif form in (_FIXED32, _FIXED64):
                at = start + (4 if form == _FIXED32 else 8)
            else:
                return
            if at <= len(data):
                yield tag >> 3, start, at
    except IndexError:
        return


def _growth(field: FieldDescriptor) -> int:
    """For each byte of its content, or 0 where that depends on the fields within."""
    if (inner := field.message_type) is not None:
        return 0 if any(each.is_repeated for each in inner.fields) else 10
    return _PACKED_GROWTH.get(field.type, 3)


def _varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    if (number := data[at]) < 128:
        return number, at + 1
    number = 0
    for place in range(10):
        number |= (data[at + place] & 127) << 7 * place
        if data[at + place] < 128:
            return number, at + place + 1
    raise IndexError
