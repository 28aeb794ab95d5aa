"""The wrapper around each copy of a user's environment, wherever that copy is stepped."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.vector.utils import batch_space, create_empty_array, iterate
from torch import Tensor

from tailwise.masks import MASK_KEY
from tailwise_training.environments import generators, old_api
from tailwise_training.environments.layers import layers_of
from tailwise_training.environments.making import Env

# The method that sb3-contrib's MaskablePPO calls, and the key in `info` for what it returns.
MASK_METHOD = "action_masks"
METHOD_KEY = "action_masks()"

Info = dict[str, Any]


class Adapter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A seed fixes all its generators, a reward is one number, and `info` holds every mask.

    An episode terminates at the `horizon`.
    """

    def __init__(self, env: Env, horizon: int | None = None) -> None:
        super().__init__(env)
        self._horizon, self._steps = horizon, 0
        self._generators: list[generators.Generator] | None = None
        # The first seed, until the search that follows the first episode.
        self._first_seed: int | None = None
        self._restorers: list[Callable[[], object]] = []
        space = env.action_space
        continuous = isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)
        method = env.has_wrapper_attr(MASK_METHOD) and env.get_wrapper_attr(MASK_METHOD)
        self._mask_method = method if callable(method) and not continuous else None
        self._nested_actions = isinstance(space, Dict | Tuple)
        self._changes_info = self._nested_actions or self._mask_method is not None

    def reset(self, **options: Any) -> tuple[Any, Info]:
        self._steps, seed = 0, options.get("seed")
        if seed is not None and self._generators is None:
            observation, info = self._first_reset(seed, options)
        else:
            self.search_again()
            if seed is not None:
                self._reseed(seed)
            observation, info = self._reset(options)
        return observation, self._with_masks(info, False) if self._changes_info else info or {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except ValueError as error:
            old_api.check_step(error)
            raise
        self._steps += 1
        terminated = bool(terminated) or self._steps == self._horizon
        if not isinstance(reward, (float, int)):
            reward = _one_number(reward)
        if self._changes_info:
            info = self._with_masks(info, terminated)
        return observation, reward, terminated, bool(truncated), info or {}

    def search_again(self) -> bool:
        """Whether the first episode made a generator, whose draws no seed had then reached."""
        seed, self._first_seed = self._first_seed, None
        if seed is None or self._generators is None:
            return False
        known = [*self._generators, getattr(self.env.unwrapped.np_random, "bit_generator", None)]
        new = [each for each in generators.held_by(layers_of(self.env)) if each not in known]
        # Apart from the streams of the first search.
        generators.reseed(new, seed + 2**64)
        self._generators += new
        return bool(new)

    def restore_generators(self) -> None:
        """To their states before the last seed. Other copies, or the caller, may share them."""
        while self._restorers:
            self._restorers.pop()()

    def _first_reset(self, seed: int, options: dict[str, Any]) -> tuple[Any, Info]:
        """It may make a generator, or build the task from one, so it comes before the search."""
        result = self._reset(options)
        held, inner = generators.held_by(layers_of(self.env)), self.env.unwrapped
        own = getattr(inner.np_random, "bit_generator", None)
        obeys = inner.np_random_seed == seed
        others = [generator for generator in held if generator is not own]
        self._generators = others if obeys or own is None else [own, *others]
        self._first_seed = seed
        self._reseed(seed)
        drawn_from = any(generator in held for generator in self._generators)
        return self._reset(options) if drawn_from else result

    def _reseed(self, seed: int) -> None:
        if self._generators:
            self._restorers = generators.restorers(self._generators)
            generators.reseed(self._generators, seed)

    def _reset(self, options: dict[str, Any]) -> tuple[Any, Info]:
        try:
            result = self.env.reset(**options)
        except (TypeError, ValueError) as error:
            old_api.check_failed_reset(self.env, error)
            raise
        if type(result) is not tuple or len(result) != 2 or type(result[1]) is not dict:
            old_api.check_reset_result(result)
        return result

    def _with_masks(self, given: Info | None, terminated: bool) -> Info:
        info = dict(given or {})
        # After termination no mask counts, and the method may have no state to read.
        if self._mask_method and not terminated:
            info[METHOD_KEY] = without_tensors(self._mask_method())
        for key in (MASK_KEY, METHOD_KEY) if self._nested_actions else ():
            if info.get(key) is not None:
                info[key] = _end_to_end(info[key], self.action_space)
        return info


class Stackable(Adapter):
    """For one copy within a vector environment, which stacks the copies' observations."""

    def reset(self, **options: Any) -> tuple[Any, Info]:
        observation, info = super().reset(**options)
        return without_tensors(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        observation, reward, terminated, truncated, info = super().step(action)
        observation = without_tensors(observation)
        if terminated:
            # No return depends on it.
            if not _fits(observation, self.observation_space):
                observation = self.zeros()
        elif truncated:
            # A reset in the same step may write into the same arrays.
            observation, info = deepcopy(observation), info | deepcopy(masks_alone(info))
        return observation, reward, terminated, truncated, info

    def zeros(self) -> Any:
        """In the form of an observation."""
        space = self.observation_space
        return next(iterate(batch_space(space, 1), create_empty_array(space, 1)))


def masks_alone(info: Info) -> Info:
    return {key: info[key] for key in (MASK_KEY, METHOD_KEY) if key in info}


def without_tensors(value: Any) -> Any:
    """NumPy cannot read a tensor that requires grad, or one on a GPU."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    if isinstance(value, dict):
        return {key: without_tensors(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(without_tensors, value))
    return tuple(map(without_tensors, value)) if isinstance(value, tuple) else value


def _one_number(reward: Any) -> float:
    rewards = np.asarray(without_tensors(reward), np.float64)
    if rewards.size != 1:
        raise gymnasium.error.Error(f"the reward is {reward!r:.80}, and must be one number")
    return rewards.item()


def _end_to_end(mask: Any, space: gymnasium.Space[Any] | None) -> Any:
    """Gymnasium nests a mask as its space is nested."""
    if isinstance(mask, Mapping) and isinstance(space, Dict):
        return np.concatenate([_end_to_end(mask[key], part) for key, part in space.items()])
    if isinstance(mask, tuple | list):
        nested = isinstance(space, Tuple) and len(space) == len(mask)
        parts = space.spaces if nested else [None] * len(mask)  # type: ignore[union-attr]
        return np.concatenate(list(map(_end_to_end, mask, parts)))
    return np.ravel(mask)


def _fits(value: Any, space: gymnasium.Space[Any]) -> bool:
    try:
        if isinstance(space, Dict):
            return all(_fits(value[key], part) for key, part in space.items())
        if isinstance(space, Tuple):
            return all(_fits(*pair) for pair in zip(value, space.spaces, strict=True))
        array = np.asarray(value)
    except (TypeError, ValueError, LookupError):
        return False
    return array.shape == space.shape and np.can_cast(
        array.dtype, np.dtype(space.dtype), "same_kind"
    )
