"""Reads the labels of tables, series and records, so that a Dict's parts are found by name.

It knows pandas, Polars and Arrow by their attributes, since serving depends on none of them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tailwise.errors import InvalidArgument


def labelled_parts(given: Any, keys: tuple[str, ...], field: str) -> dict[str, Any] | None:
    """What stands under each label, or None where there are no labels."""
    if isinstance(given, Mapping):
        return {str(label): part for label, part in given.items()}
    labels = _labels(given)
    names = list(map(str, labels))
    # pandas counts 0, 1, 2 where it is given no labels.
    if labels == list(range(len(labels))) and set(names) != set(keys):
        return None
    if len(set(names)) < len(names):
        raise InvalidArgument(f"{field}: got the labels {names!r:.200}, want each one once")
    if isinstance(given, tuple):
        return dict(zip(names, given, strict=True))
    parts = (given[label] for label in labels)
    return dict(zip(names, map(_column, parts) if is_table(given) else parts, strict=True))


def is_table(given: Any) -> bool:
    """Whether each of its labels stands over a column of rows."""
    return hasattr(given, "columns") or (isinstance(given, np.ndarray) and given.ndim > 0)


def check_aligned(parts: Iterable[Any], field: str) -> None:
    """Rows are joined by position, which is right only if all series label them alike."""
    indexes = [part.index for part in parts if _is_series(part)]
    if not all(indexes[0].equals(other) for other in indexes[1:]):
        raise InvalidArgument(
            f"{field}: got series whose rows have different labels. Join them in one DataFrame."
        )


def _labels(given: Any) -> list[Any]:
    if isinstance(given, np.ndarray | np.void):
        return list(given.dtype.names or ())
    if _is_series(given):
        return list(given.index)
    for attribute in "_fields", "column_names", "columns":
        if hasattr(given, attribute):
            return list(getattr(given, attribute))
    return []


def _is_series(given: Any) -> bool:
    return hasattr(given, "iloc") and not hasattr(given, "columns")


def _column(column: Any) -> Any:
    """A cell may hold an array, a tuple or a dict."""
    cells = np.asarray(column)
    return cells.tolist() if cells.dtype == object else cells
