"""A Gymnasium environment as training sees it: checked spaces, and actions in agents' units."""

import logging
import math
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
from numpy.typing import NDArray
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
    except TailwiseError:
        raise
    except gymnasium.error.Error as error:
        raise InvalidArgument(f"environment {env_id}: {error}") from error
    except Exception as error:
        frame = extract_tb(error.__traceback__)[-1]
        raise TailwiseError(
            f"environment {env_id} raised {type(error).__name__}: {error} "
            f"({frame.filename}, line {frame.lineno})"
        ) from error


class Plain(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Hands on only what training reads, in a form that a vector environment cannot spoil.

    That keeps an episode's last observation by reference across `reset`, which may overwrite it,
    and fails on `info` values of changing type or shape. An episode terminates at the `horizon`.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], horizon: int | None) -> None:
        super().__init__(env)
        self._horizon, self._steps = horizon, 0

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self._copy(self.env.reset(**options)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self._steps += 1
        terminated = terminated or self._steps == self._horizon
        rewards = np.asarray(reward, np.float64)
        if rewards.size != 1:
            raise gymnasium.error.Error(f"the reward is {reward!r:.80}, and must be one number")
        return self._copy(observation), rewards.item(), bool(terminated), bool(truncated), {}

    def _copy(self, observation: Any) -> Any:
        copy, space = np.array(observation), self.observation_space
        if copy.size != math.prod(space.shape or ()) or (
            isinstance(space, gymnasium.spaces.Discrete) and not space.contains(observation)
        ):
            raise gymnasium.error.Error(f"the observation {observation!r:.80} is not in {space}")
        return copy.reshape(space.shape or ())


@contextmanager
def open_envs(env_id: str, copies: int, horizon: int | None = None) -> Iterator[SyncVectorEnv]:
    # `my_module:MyEnv-v0` usually lies in the working directory, which scripts do not search.
    if ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with blame(env_id):
        # The checker mostly warns, and what matters of it is checked at every step here.
        makers = [lambda: Plain(gymnasium.make(env_id, disable_env_checker=True), horizon)] * copies
        envs = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)
    try:
        limit = envs.envs[0].spec.max_episode_steps if envs.envs[0].spec else None
        if horizon and limit and limit < horizon:
            raise InvalidArgument(
                f"{env_id} cuts its episodes at {limit} steps, before the horizon of {horizon}. "
                f"Train with --horizon {limit} or less."
            )
        yield envs
    finally:
        try:
            envs.close()
        except Exception as error:  # It must not cost the user a finished model.
            logging.getLogger(__name__).warning("%s failed to close: %r", env_id, error)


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
    else:
        # Actions travel as float32, which must not round a float64 bound outwards.
        low, high = np.array(described.low), np.array(described.high)
        return Box(shape=described.shape, low=_inwards(low, high), high=_inwards(high, low))
    return described


def to_bounds(actions: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """From [−1, 1] to the environment's bounds, which rounding must not overstep."""
    return torch.minimum(torch.maximum(low + (actions + 1) / 2 * (high - low), low), high)


def _inwards(bound: NDArray[np.float64], other: NDArray[np.float64]) -> tuple[float, ...]:
    single = bound.astype(np.float32)
    outside = (single - bound) * (other - bound) < 0
    return tuple(np.where(outside, np.nextafter(single, other.astype(np.float32)), single).tolist())


def _describe(space: gymnasium.Space[Any], role: str) -> Space:
    if isinstance(space, gymnasium.spaces.Discrete):
        return Discrete(n=int(space.n), start=int(space.start))
    if isinstance(space, gymnasium.spaces.Box) and space.low.size > 0:
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return Box(shape=space.shape, low=low, high=high)
    hint = " gymnasium.wrappers.FlattenObservation makes a Box." if role == "observations" else ""
    raise InvalidArgument(f"{role} are {space}, but must be Discrete or a Box of numbers.{hint}")
