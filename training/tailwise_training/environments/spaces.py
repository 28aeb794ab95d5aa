"""Gymnasium's spaces as a bundle describes them, within the limits of training."""

import math
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwise.errors import InvalidArgument
from tailwise.masks import MASK_KEY, mask_columns
from tailwise.spaces import ActionSpace, Box, Composite, Discrete, MultiDiscrete, Space, leaves
from tailwise_training.images import Layout

# Observations travel as float32, which holds whole numbers exactly up to 2²⁴.
MAX_STATES = 1_000_000
MAX_ACTIONS = 4096
_NESTED = gymnasium.spaces.Dict, gymnasium.spaces.Tuple


def observation_space(space: gymnasium.Space[Any]) -> Space:
    described = _describe(space, "observations")
    counted = [leaf for _, leaf, _ in leaves(described) if not isinstance(leaf, Box)]
    if sum(np.abs(leaf.start).max() + leaf.flags for leaf in counted) > MAX_STATES:
        raise InvalidArgument(
            f"observations are {space!s:.200}, past the limit of {MAX_STATES:,} states. "
            "Describe the state by its features, in a Box."
        )
    return described


def action_space(space: gymnasium.Space[Any]) -> ActionSpace:
    described = _describe(space, "actions")
    if isinstance(described, Composite):
        described = _joined(described, space)
    if not isinstance(described, Box):
        if described.count > MAX_ACTIONS:
            raise InvalidArgument(
                f"actions are {space}: {described.count:,} in all, past the limit of "
                f"{MAX_ACTIONS:,}. Use a Box of floats, with an agent such as dpo."
            )
        return described
    low, high = np.array(described.low), np.array(described.high)
    if not max(np.abs([low, high, high - low]).flat) < np.finfo(np.float32).max:
        raise InvalidArgument(f"actions are {space}, which is unbounded. Give it finite bounds.")
    # Actions travel as float32, which must not round a float64 bound outwards.
    return Box(shape=described.shape, low=_inwards(low, high), high=_inwards(high, low))


def as_given(actions: NDArray[Any], space: gymnasium.Space[Any]) -> Any:
    """Rows of actions in the form of the environment's own space, as a vector one takes them."""
    if not isinstance(space, _NESTED):
        assert space.shape is not None
        return actions.astype(space.dtype).reshape(len(actions), *space.shape)
    ends = np.cumsum(list(map(_size, _parts(space))))
    given = map(as_given, np.split(actions, ends[:-1], 1), _parts(space))
    is_dict = isinstance(space, gymnasium.spaces.Dict)
    return dict(zip(space, given, strict=True)) if is_dict else tuple(given)


def each_action(actions: NDArray[Any], space: gymnasium.Space[Any]) -> Iterable[Any]:
    """The same, as single environments take them."""
    if isinstance(space, gymnasium.spaces.Discrete):
        return actions
    return _unstacked(as_given(actions, space))


def mask_in(observations: Space, actions: ActionSpace) -> slice | None:
    """The columns of an observation that holds its own mask."""
    columns = mask_columns(observations, actions)
    named = isinstance(observations, Composite) and MASK_KEY in observations.keys
    if named and not columns and not isinstance(actions, Box):
        raise InvalidArgument(
            f"observation[{MASK_KEY!r}] must hold {actions.flags} flags, one for each value of an "
            "action, and its space has another size. If it is no mask, give it another key."
        )
    return columns


def with_step(space: Space, horizon: int | None) -> Space:
    """What the networks take: under a horizon, the number of steps taken comes last."""
    step = Box(shape=(), low=(0,), high=(horizon or 0,))
    return Composite(parts=(space, step)) if horizon else space


def as_seen(space: Space, rows: Tensor) -> Space:
    """With each Box's bounds at the range of these rows. An image has one range for all of it."""
    if isinstance(space, Composite):
        own = rows[:, : space.size].split([part.size for part in space.parts], 1)
        return Composite(parts=tuple(map(as_seen, space.parts, own)), keys=space.keys)
    if not isinstance(space, Box):
        return space
    low, high = rows[:, : space.size].aminmax(dim=0)
    if Layout.of(space):
        low, high = low.min().expand_as(low), high.max().expand_as(high)
    bounds = {"low": low.tolist(), "high": high.tolist()}
    return Box(shape=space.shape, pixels=space.pixels, **bounds)  # type: ignore[arg-type]


def outline(space: Space) -> list[object]:
    """As JSON, what a network's weights depend on."""
    return [
        [
            path,
            list(leaf.shape),
            *([] if isinstance(leaf, Box) else np.ravel([leaf.n, leaf.start]).tolist()),
        ]
        for path, leaf, _ in leaves(space)
    ]


def to_bounds(actions: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """From [−1, 1] to the environment's bounds, which rounding must not overstep."""
    return torch.minimum(torch.maximum(low + (actions + 1) / 2 * (high - low), low), high)


def _joined(described: Composite, space: gymnasium.Space[Any]) -> MultiDiscrete:
    parts = [leaf for _, leaf, _ in leaves(described)]
    choices = [leaf for leaf in parts if not isinstance(leaf, Box)]
    if len(choices) < len(parts):
        raise InvalidArgument(
            f"actions are {space}, and a Dict or Tuple of actions may hold whole numbers only. "
            "Make them one Box, or all discrete, in a wrapper."
        )
    n = [count for leaf in choices for count in _flat(np.array(leaf.n))]
    start = [first for leaf in choices for first in _flat(np.array(leaf.start))]
    return MultiDiscrete(shape=(len(n),), n=tuple(n), start=tuple(start))


def _parts(space: Any) -> list[gymnasium.Space[Any]]:
    return list(space.values() if isinstance(space, gymnasium.spaces.Dict) else space)


def _size(space: gymnasium.Space[Any]) -> int:
    if isinstance(space, _NESTED):
        return sum(_size(part) for part in _parts(space))
    return math.prod(space.shape or ())


def _unstacked(given: Any) -> Iterable[Any]:
    if isinstance(given, dict):
        return (dict(zip(given, row, strict=True)) for row in _unstacked(tuple(given.values())))
    return zip(*map(_unstacked, given), strict=True) if isinstance(given, tuple) else given


def _inwards(bound: NDArray[np.float64], other: NDArray[np.float64]) -> tuple[float, ...]:
    single = bound.astype(np.float32)
    outside = (single - bound) * (other - bound) < 0
    return tuple(np.where(outside, np.nextafter(single, other.astype(np.float32)), single).tolist())


def _describe(space: gymnasium.Space[Any], role: str) -> Space:
    kinds = gymnasium.spaces
    match space:
        case kinds.Discrete():
            return Discrete(n=int(space.n), start=int(space.start))
        case kinds.MultiDiscrete() if space.nvec.size:
            return MultiDiscrete(shape=space.shape, n=_flat(space.nvec), start=_flat(space.start))
        case kinds.MultiBinary():
            zeros = np.zeros(space.shape, int)
            return MultiDiscrete(shape=space.shape, n=_flat(zeros + 2), start=_flat(zeros))
        case kinds.Box() if role == "actions" and space.low.size and space.low.dtype.kind != "f":
            start = tuple(map(int, space.low.flat))
            n = tuple(int(high) + 1 - low for low, high in zip(start, space.high.flat, strict=True))
            if not space.shape:
                return Discrete(n=n[0], start=start[0])
            return MultiDiscrete(shape=space.shape, n=n, start=start)
        case kinds.Box() if space.low.size:
            box = Box(shape=space.shape, low=_flat(space.low), high=_flat(space.high))
            image = box.model_copy(update={"pixels": space.dtype in (np.uint8, np.bool_)})
            return image if Layout.of(image) else box
        case kinds.Dict() if len(space):
            parts = tuple(_describe(part, role) for part in space.values())
            return Composite(parts=parts, keys=tuple(map(str, space)))
        case kinds.Tuple() if len(space):
            return Composite(parts=tuple(_describe(part, role) for part in space))
    raise InvalidArgument(
        f"{role} hold {space!s:.200}, which has no fixed count of numbers. Use Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )


def _flat(array: NDArray[Any]) -> tuple[Any, ...]:
    return tuple(array.ravel().tolist())
