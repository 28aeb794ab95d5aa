"""Observations on the wire: their pixels as bytes, and their other numbers as floats."""

import numpy as np

from tailwise.decisions import Floats
from tailwise.errors import InvalidArgument
from tailwise.framing import packed
from tailwise.spaces import Space


def split(rows: Floats, space: Space, floats_field: int, bytes_field: int) -> bytes:
    """Checked [rows, size] observations, as two fields of a request."""
    columns = space.columns
    if columns.pixel_count == 0:
        return packed(floats_field, rows)
    if columns.pixel_count == space.size:
        return packed(bytes_field, rows, "B")
    others, pixels = (rows.compress(own, 1) for own in (~columns.pixels, columns.pixels))
    return packed(floats_field, others) + packed(bytes_field, pixels, "B")


def merged(others: Floats, pixels: bytes, space: Space) -> Floats:
    """The numbers of whole rows, flat."""
    if not pixels:
        return others
    given, columns = np.frombuffer(pixels, np.uint8), space.columns
    # An older model of images has no pixels, and may take a newer one's place under its callers.
    if not columns.pixel_count and len(space.shape) < 2:
        raise InvalidArgument("observation_bytes: the model takes no pixels. Send floats instead.")
    each = columns.pixel_count or space.size
    rows = len(given) // each
    if (len(given), len(others)) != (rows * each, rows * (space.size - each)):
        raise InvalidArgument(
            f"observation_bytes: got {len(given)} bytes beside {len(others)} floats, want "
            f"{each} bytes and {space.size - each} floats for each observation"
        )
    if each == space.size:
        return given.astype(np.float32)
    whole = np.empty((rows, space.size), np.float32)
    whole[:, columns.pixels] = given.reshape(rows, -1)
    whole[:, ~columns.pixels] = others.reshape(rows, -1)
    return whole.ravel()
