"""Between an environment's arrays and an agent's tensors, with checks on the way."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.inputs import LARGEST_REWARD
from tailwise.masks import Mask
from tailwise.observations import checked_values
from tailwise.spaces import Box
from tailwise_training.environments import Copies
from tailwise_training.environments.spaces import to_bounds, with_step

# An input is refused where rounding moves it by over this share of how much it varies.
MOST_ROUNDING = 0.1


class Translator:
    def __init__(self, envs: Copies, horizon: int | None) -> None:
        self.observed = with_step(envs.observation_space, horizon)
        self._envs, self._timed = envs, horizon is not None
        if isinstance(space := envs.action_space, Box):
            self._bounds = torch.tensor([space.low, space.high], dtype=torch.float64).unbind()

    def for_envs(self, actions: Tensor) -> NDArray[Any]:
        space = self._envs.action_space
        if isinstance(space, Box):
            return to_bounds(actions.double(), *self._bounds).numpy().reshape(-1, *space.shape)
        return space.values_at(actions.numpy())

    def observations(self, rows: NDArray[Any], ages: NDArray[Any], steps: int) -> Tensor:
        with np.errstate(over="ignore"):
            single = rows.astype(np.float32)
        try:
            checked_values(single, self._envs.observation_space, "observation{path}[{column}]")
        except InvalidArgument as error:
            raise TailwiseError(
                f"{self._envs.name} left its observation space by step {steps}: {error}"
            ) from None
        if self._timed:
            single = np.column_stack([single, ages.astype(np.float32)])
        return torch.from_numpy(single)

    def rewards(self, rewards: NDArray[Any], steps: int) -> Tensor:
        if not (usable := np.abs(rewards) <= LARGEST_REWARD).all():
            raise TailwiseError(
                f"{self._envs.name} gave the reward {rewards[~usable][0]} by step {steps}. "
                "Fix the environment: every reward must be a finite float32, with no NaN."
            )
        return torch.from_numpy(rewards.astype(np.float32))

    def masks(self, flags: Mask | None, ended: Mask | None = None) -> Tensor | None:
        """As [rows, actions]. An episode that has ended may allow nothing."""
        if flags is None or isinstance(space := self._envs.action_space, Box):
            return None
        allowed = space.allowed_by(flags)
        stuck = ~allowed.any(1, keepdims=True)
        if (stuck if ended is None else stuck & ~ended[:, None]).any():
            raise TailwiseError(
                f"{self._envs.name} gave an action mask that allows nothing, in an episode that "
                "had not ended. Allow an action there, or terminate."
            )
        return torch.from_numpy(allowed | stuck)

    def check_rounding(self, rows: NDArray[Any]) -> None:
        """A model takes float32, which would blur a timestamp or a large price in silence."""
        size, varies = np.abs(rows).max(0), rows.std(0)
        lost = (rows - rows.astype(np.float32)).std(0) > MOST_ROUNDING * varies
        # Less than this is a double's own noise, or a simulator's.
        if (blurred := lost & (size > 1000) & (varies > 1e-12 * size)).any():
            column = blurred.argmax()
            raise InvalidArgument(
                f"{self._envs.name}'s observation[{column}] is near {size[column]:.6g} and varies "
                f"by {varies[column]:.3g}, which float32 cannot hold. Subtract an offset from it."
            )
