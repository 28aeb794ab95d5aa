"""Masks: which discrete actions are allowed."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailwise.errors import InvalidArgument
from tailwise.inputs import as_floats, each_row
from tailwise.interface import GivenMask
from tailwise.spaces import ActionSpace, Box, Choices, Composite, MultiDiscrete, Space

Mask: TypeAlias = NDArray[np.bool_]

# The key of a mask, in an environment's `info` or in its Dict observation.
MASK_KEY = "action_mask"


def mask_columns(observations: Space, actions: ActionSpace) -> slice | None:
    """Where a flat observation holds its own mask, as those of RLlib and PettingZoo do."""
    if isinstance(actions, Box) or not isinstance(observations, Composite):
        return None
    start = 0
    for key, part in zip(observations.keys, observations.parts, strict=False):
        if key == MASK_KEY and part.size == actions.flags:
            return slice(start, start + part.size)
        start += part.size
    return None


def checked_masks(
    masks: GivenMask, space: ActionSpace, rows: int | None = None, field: str = ""
) -> Mask | None:
    """As [rows, flags], or None where there is none. Without `rows` it is a single mask."""
    if masks is None:
        return None
    field = field or ("action_mask" if rows is None else "action_masks")
    if isinstance(space, MultiDiscrete) and rows and isinstance(masks, list) and len(masks) == rows:
        masks = each_row(field, (flags_of(mask, space) for mask in masks))
    array = flags_of(masks, space) if rows is None else as_floats(masks, field)
    if array.size == 0:
        return None
    if isinstance(space, Box):
        raise InvalidArgument(f"{field}: got {array.size} flags, want none: actions are continuous")
    count = (rows or 1) * space.flags
    if array.shape not in ((count,), (rows or 1, space.flags)):
        came = f"{array.size} flags" if array.ndim < 2 else f"shape {array.shape}"
        raise InvalidArgument(f"{field}: got {came}, want {count} flags: {_each(space, rows)}")
    allowed = array.astype(np.bool_)
    if (allowed != array).any():
        raise InvalidArgument(
            f"{field}: got {array[allowed != array][0]:g}, want true or false for each action"
        )
    allowed = allowed.reshape(-1, space.flags)
    if not (possible := allows_any(allowed, space)).all():
        place = field if rows is None else f"{field}, row {possible.argmin()}"
        part = " for one of its numbers" * isinstance(space, MultiDiscrete)
        raise InvalidArgument(f"{place}: got all false{part}, want at least one allowed action")
    return allowed


def with_observed(
    masks: Mask | None, observed: NDArray[Any], space: ActionSpace, rows: int | None
) -> Mask | None:
    """What both a request's masks and the [rows, flags] in its observations allow."""
    field = f"observation{'s' * (rows is not None)}[{MASK_KEY!r}]"
    own = checked_masks(observed, space, rows, field)
    if masks is None or own is None:
        return own
    return checked_masks(own & masks, space, rows, f"{field} and the request's mask together")


def flags_of(mask: Any, space: ActionSpace) -> NDArray[Any]:
    """Gymnasium gives a MultiDiscrete's mask as a tuple, of each number's own."""
    if not (isinstance(space, MultiDiscrete) and isinstance(mask, tuple | list)):
        return as_floats(mask, "action_mask")
    if len(space.shape) > 1 and len(mask) == space.shape[0] and isinstance(mask[0], tuple):
        mask = tuple(_innermost(mask))
    if len(mask) != space.size:
        return as_floats(mask, "action_mask")
    parts = [as_floats(part, "action_mask").ravel() for part in mask]
    if (lengths := tuple(map(len, parts))) != space.n:
        raise InvalidArgument(f"action_mask: got parts of {lengths} flags, want {space.n}")
    return np.concatenate(parts)


def allows_any(masks: Mask, space: Choices) -> Mask:
    if isinstance(space, MultiDiscrete):
        masks = np.logical_or.reduceat(masks, np.cumsum((0, *space.n[:-1])), 1)
        return np.asarray(masks.all(1))
    return np.asarray(masks.any(1))


def _innermost(nested: Any) -> Iterator[Any]:
    for part in nested:
        yield from _innermost(part) if isinstance(part, tuple) else [part]


def _each(space: Choices, rows: int | None) -> str:
    if isinstance(space, MultiDiscrete):
        return f"{' + '.join(map(str, space.n))}, for its numbers in turn" + " a row" * bool(rows)
    return "one per action" if rows is None else f"{rows} rows of {space.n} actions"
