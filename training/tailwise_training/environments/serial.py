"""Copies that are stepped one after another, in this process."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from tailwise.errors import InvalidArgument
from tailwise.observations import flattened
from tailwise.spaces import Discrete
from tailwise_training.environments.copies import MASK, Copies, Rows, Seen, Stepped, Taken
from tailwise_training.environments.making import Env


class SerialCopies(Copies):
    """An episode terminates at the `horizon`."""

    def __init__(self, name: str, envs: list[Env], limit: int | None, horizon: int | None) -> None:
        super().__init__(name, len(envs), (envs[0].observation_space, envs[0].action_space), limit)
        self.members = [env.unwrapped for env in envs]
        self.envs, self._horizon = envs, horizon
        self._ages = [0] * len(envs)
        self._beginnings: list[Any] = [None] * len(envs)
        self._field = f"{name}'s observation"

    def reset(self, seeds: Sequence[int]) -> Seen:
        observations, masks = zip(*map(self._begin, range(len(seeds)), seeds), strict=True)
        self._note_masks(masks)
        return Seen(np.array(observations), self._masks(masks))

    def step(self, actions: NDArray[Any], rows: Rows) -> Stepped:
        given = actions if isinstance(self.action_space, Discrete) else self._typed(actions)
        observations = np.empty((len(rows), self.observation_space.size), self._dtype)
        outcomes, masks = [], []
        for place, (row, action) in enumerate(zip(rows.tolist(), given, strict=True)):
            observation, reward, terminated, truncated, info = self.envs[row].step(action)
            observations[place] = self._numbers(observation)
            self._ages[row] += 1
            over = bool(terminated) or self._ages[row] == self._horizon
            outcomes.append((_one_number(reward), over, bool(truncated)))
            masks.append(info.get(MASK) if info else None)
        rewards, ends, cuts = np.array(outcomes, np.float64).T
        return Stepped(Seen(observations, self._masks(masks)), rewards, ends > 0, cuts > 0)

    def restart(self, rows: Rows) -> Seen:
        observations, masks = zip(*map(self._begin, rows.tolist()), strict=True)
        return Seen(np.array(observations), self._masks(masks))

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def beginnings(self) -> list[Any]:
        return self._beginnings

    def retrace(self, row: int, beginning: Any, steps: Sequence[Taken]) -> Seen | None:
        rows, generator = np.array([row]), self._generator(row)
        if isinstance(beginning, int):
            observation, mask = self._begin(row, beginning)
            seen = Seen(observation[None], self._masks([mask]))
        elif generator and beginning:
            generator.state = beginning
            seen = self.restart(rows)
        else:
            return None
        for action, masks in steps:
            # An action may be forbidden now, if the episode has gone otherwise.
            if masks is not None and (masks != seen.masks).any():
                return None
            seen, _, terminated, truncated = self.step(action, rows)
            if terminated | truncated:
                return None
        return seen

    def _begin(self, row: int, seed: int | None = None) -> tuple[NDArray[Any], Any]:
        generator = self._generator(row) if seed is None else None
        self._ages[row], self._beginnings[row] = 0, generator.state if generator else seed
        observation, info = self.envs[row].reset(seed=seed)
        # A copy, since an environment may write into the same array again.
        return self._numbers(observation).copy(), info.get(MASK) if info else None

    def _generator(self, row: int) -> np.random.BitGenerator | None:
        return getattr(self.envs[row].unwrapped.np_random, "bit_generator", None)

    def _numbers(self, observation: Any) -> NDArray[Any]:
        space = self.observation_space
        try:
            return flattened(observation, space, self._field, self._dtype).ravel()
        except InvalidArgument:
            # Some declare (n,) and give (n, 1) or (1, n), whose order is not in doubt.
            if not isinstance(observation, np.ndarray) or observation.squeeze().ndim > 1:
                raise
            return flattened(observation.ravel(), space, self._field, self._dtype)

    def _typed(self, actions: NDArray[Any]) -> NDArray[Any]:
        return actions.astype(self.given[1].dtype)


def _one_number(reward: Any) -> float:
    if isinstance(reward, float | int):
        return reward
    rewards = np.asarray(reward, np.float64)
    if rewards.size != 1:
        raise gymnasium.error.Error(f"the reward is {reward!r:.80}, and must be one number")
    return rewards.item()
