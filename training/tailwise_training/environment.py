"""A Gymnasium environment as training sees it: checked spaces, and actions in agents' units."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torch import Tensor

from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.spaces import Box, Discrete, Space

# Observations travel as float32, which holds whole numbers exactly up to 2²⁴.
MAX_STATES = 1_000_000
MAX_ACTIONS = 4096


@contextmanager
def blame(env_id: str) -> Iterator[None]:
    """Report an exception from the environment's own code, with the line that raised it."""
    try:
        yield
    except gymnasium.error.Error as error:
        raise InvalidArgument(f"environment {env_id}: {error}") from error
    except Exception as error:
        frame = extract_tb(error.__traceback__)[-1]
        raise TailwiseError(
            f"environment {env_id} raised {type(error).__name__}: {error} "
            f"({frame.filename}, line {frame.lineno})"
        ) from error


def make_envs(env_id: str, copies: int) -> SyncVectorEnv:
    # `my_module:MyEnv-v0` usually lies in the working directory, which scripts do not search.
    if ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with blame(env_id):
        # The checker only warns, and what matters of it is checked at every step here.
        makers = [lambda: gymnasium.make(env_id, disable_env_checker=True)] * copies
        return SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)


def observation_space(space: gymnasium.Space[Any]) -> Space:
    described = _describe(space, "observations")
    if isinstance(described, Discrete) and abs(described.start) + described.n > MAX_STATES:
        raise InvalidArgument(
            f"observations are {space}, past the limit of {MAX_STATES:,} states. "
            "Describe the state by its features, in a Box."
        )
    return described


def action_space(space: gymnasium.Space[Any]) -> Space:
    described = _describe(space, "actions")
    if isinstance(described, Discrete):
        if described.n > MAX_ACTIONS:
            raise InvalidArgument(
                f"actions are {space}, past the limit of {MAX_ACTIONS:,}. Use a Box, with dpo."
            )
    elif not np.issubdtype(space.dtype, np.floating):
        raise InvalidArgument(f"actions are {space}. Whole-number actions must be Discrete.")
    elif np.abs(described.low + described.high).max() >= np.finfo(np.float32).max:
        raise InvalidArgument(f"actions are {space}, which is unbounded. Give it finite bounds.")
    return described


def to_bounds(actions: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """From [−1, 1] to the environment's bounds, which rounding must not overstep."""
    return torch.minimum(torch.maximum(low + (actions + 1) / 2 * (high - low), low), high)


def _describe(space: gymnasium.Space[Any], role: str) -> Space:
    if isinstance(space, gymnasium.spaces.Discrete):
        return Discrete(n=int(space.n), start=int(space.start))
    if isinstance(space, gymnasium.spaces.Box):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return Box(shape=space.shape, low=low, high=high)
    hint = " gymnasium.wrappers.FlattenObservation makes a Box." if role == "observations" else ""
    raise InvalidArgument(f"{role} are {space}, but must be a Box or Discrete.{hint}")
