"""Observations, from the forms that environments give them in to checked flat rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.decisions import Floats
from tailwise.errors import InvalidArgument
from tailwise.inputs import all_finite, as_floats, check_rows, each_row
from tailwise.interface import Observation
from tailwise.labels import check_aligned, is_table, labelled_parts
from tailwise.spaces import Composite, Discrete, Leaf, Space, leaves

# How an error names one number: of a single observation, and of a batch.
IN_ONE, IN_BATCH = "observation{path}[{column}]", "observations{path}, row {row}, value {column}"


def one_observation(observation: Observation, space: Space) -> Floats:
    """As [1, size]."""
    row = flattened(observation, space).reshape(1, -1)
    return checked_values(row, space, IN_ONE)


def many_observations(observations: Observation, space: Space) -> Floats:
    """As [rows, size], from a list of observations or from what a vector environment gives."""
    if isinstance(space, Composite) and isinstance(observations, list):
        check_rows(len(observations))
    rows = flattened_rows(observations, space)
    check_rows(len(rows))
    return checked_values(rows, space, IN_BATCH)


def flattened(
    observation: Any, space: Space, field: str = "observation", dtype: Any = np.float32
) -> NDArray[Any]:
    """Its numbers fill the space, and may still have a shape."""
    if isinstance(space, Composite):
        named = _by_name(observation, space, field)
        if named is not None and is_table(observation):
            if len(observation) != 1:
                raise InvalidArgument(f"{field}: got a table of {len(observation)} rows, want one")
            return flattened_rows(named, space, field, dtype).ravel()
        if named is not None or _is_in_parts(observation, space):
            parts = _parts(observation if named is None else named, space, field)
            return np.concatenate([flattened(*part, dtype).ravel() for part in parts])
    array = as_floats(observation, field, dtype)
    if not _fits(array.shape, space):
        came = f"{array.size} values" if array.ndim < 2 else f"shape {array.shape}"
        raise InvalidArgument(f"{field}: got {came}, want {_wanted(space)}")
    return array


def flattened_rows(
    observations: Any, space: Space, field: str = "observations", dtype: Any = np.float32
) -> NDArray[Any]:
    """From a list of observations, or from a Dict's or a Tuple's parts that hold all rows."""
    if isinstance(space, Composite) and isinstance(observations, list):
        rows = (flattened(one, space, dtype=dtype) for one in observations)
        observations = each_row(field, rows)
    elif isinstance(space, Composite) and (named := _by_name(observations, space, field)):
        check_aligned(named.values(), field)
        observations = named
    if isinstance(space, Composite) and isinstance(observations, Mapping | tuple):
        if isinstance(observations, tuple) and not _holds_arrays(observations):
            raise InvalidArgument(
                f"{field}: got a tuple that is not of arrays, so its rows cannot be told from its "
                "parts. Give a list of observations."
            )
        parts = [flattened_rows(*part, dtype) for part in _parts(observations, space, field)]
        if len(counts := {len(part) for part in parts}) > 1:
            raise InvalidArgument(f"{field}: got parts of {sorted(counts)} rows, want all alike")
        return np.concatenate(parts, 1)
    array = as_floats(observations, field, dtype)
    if array.size == 0 or array.ndim == 0 or not _fits(array.shape[1:], space):
        raise InvalidArgument(
            f"{field}: got shape {array.shape}, want one or more rows of {_wanted(space)}"
        )
    return array.reshape(len(array), -1)


def checked_values(rows: Floats, space: Space, place: str) -> Floats:
    columns = space.columns
    if not columns.any_whole and all_finite(rows):
        return rows
    good = (rows >= columns.least) & (rows <= columns.most)
    good &= (rows == rows.round()) | ~columns.whole
    if good.all():
        return rows
    row, column = np.argwhere(~good)[0]
    wanted = "a finite number within float32's range"
    if columns.whole[column]:
        wanted = f"a whole number from {columns.least[column]:.0f} to {columns.most[column]:.0f}"
        wanted += ": pixels are not scaled" * bool(columns.pixels[column])
    where = feature_name(space, place, row, column)
    raise InvalidArgument(f"{where}: got {rows[row, column]:.9g}, want {wanted}")


def feature_name(space: Space, place: str, row: int, column: int) -> str:
    """`place` is IN_ONE or IN_BATCH, and `column` counts along the flat row."""
    path, start = next((p, own.start) for p, _, own in leaves(space) if column < own.stop)
    return place.format(path=path, row=row, column=column - start)


def _by_name(given: Any, space: Composite, field: str) -> dict[str, Any] | None:
    return labelled_parts(given, space.keys, field) if space.keys else None


def _is_in_parts(observation: Any, space: Composite) -> bool:
    if isinstance(observation, Mapping):
        return True
    listed = isinstance(observation, tuple | list)
    return listed and not space.keys and len(observation) == len(space.parts)


def _holds_arrays(parts: Any) -> bool:
    if isinstance(parts, tuple):
        return all(map(_holds_arrays, parts))
    return isinstance(parts, np.ndarray | Mapping)


def _parts(given: Any, space: Composite, field: str) -> Iterator[tuple[Any, Space, str]]:
    if isinstance(given, Mapping) and space.keys:
        if given.keys() != set(space.keys):
            raise InvalidArgument(f"{field}: got keys {list(given)!r:.200}, want {_wanted(space)}")
        given = [given[key] for key in space.keys]
    elif isinstance(given, Mapping) or space.keys or len(given) != len(space.parts):
        came = f"a {type(given).__name__} of {len(given)}"
        raise InvalidArgument(f"{field}: got {came}, want {_wanted(space)}")
    fields = (f"{field}[{key!r}]" for key in space.keys or range(len(given)))
    return zip(given, space.parts, fields, strict=True)


def _fits(shape: tuple[int, ...], space: Space) -> bool:
    return (shape[0] if shape else 1) == space.size if len(shape) < 2 else shape == space.shape


def _wanted(space: Space) -> str:
    if isinstance(space, Discrete):
        return "1 whole number"
    if isinstance(space, Leaf):
        return f"{space.size} values" + f", flat or in shape {space.shape}" * (len(space.shape) > 1)
    form = f"a dict of {list(space.keys)}" if space.keys else f"a tuple of {len(space.parts)}"
    return f"{form}, or its {space.size} values in that order"
