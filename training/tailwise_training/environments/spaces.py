"""Gymnasium's spaces as a bundle describes them, within the limits of training."""

from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwise.errors import InvalidArgument
from tailwise.spaces import ActionSpace, Box, Composite, Discrete, MultiDiscrete, Space, leaves
from tailwise_training.images import Layout

# Observations travel as float32, which holds whole numbers exactly up to 2²⁴.
MAX_STATES = 1_000_000
MAX_ACTIONS = 4096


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
        raise InvalidArgument(
            f"actions are {space}. Make them one Discrete, MultiDiscrete or Box, in a wrapper."
        )
    if not isinstance(described, Box):
        if described.count > MAX_ACTIONS:
            raise InvalidArgument(
                f"actions are {space}: {described.count:,} in all, past the limit of "
                f"{MAX_ACTIONS:,}. Use a Box, with an agent such as dpo."
            )
        return described
    if not np.issubdtype(space.dtype, np.floating):
        raise InvalidArgument(
            f"actions are {space}. Whole-number actions must be Discrete or MultiDiscrete."
        )
    low, high = np.array(described.low), np.array(described.high)
    if not max(np.abs([low, high, high - low]).flat) < np.finfo(np.float32).max:
        raise InvalidArgument(f"actions are {space}, which is unbounded. Give it finite bounds.")
    # Actions travel as float32, which must not round a float64 bound outwards.
    return Box(shape=described.shape, low=_inwards(low, high), high=_inwards(high, low))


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
        "MultiDiscrete or MultiBinary" + ", or a Dict or Tuple of them." * (role != "actions")
    )


def _flat(array: NDArray[Any]) -> tuple[Any, ...]:
    return tuple(array.ravel().tolist())
