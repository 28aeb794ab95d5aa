"""Copies that are stepped one after another, in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.errors import InvalidArgument
from tailwise.masks import MASK_KEY
from tailwise.observations import flattened
from tailwise_training.environments.adapter import METHOD_KEY, Adapter, Info, without_tensors
from tailwise_training.environments.copies import Copies, GivenMasks, Rows, Seen, Stepped, Taken
from tailwise_training.environments.generators import global_positions
from tailwise_training.environments.making import Env
from tailwise_training.environments.spaces import each_action


class SerialCopies(Copies):
    """An episode terminates at the `horizon`."""

    def __init__(self, name: str, envs: list[Env], limit: int | None, horizon: int | None) -> None:
        super().__init__(name, len(envs), (envs[0].observation_space, envs[0].action_space), limit)
        self._inner = [env.unwrapped for env in envs]
        self.members = [*self._inner]
        self.envs = self._adapters = [Adapter(env, horizon) for env in envs]
        self._beginnings: list[Any] = [None] * len(envs)
        self._row_shape = (self.observation_space.size,)
        self._field = f"{name}'s observation"

    def reset(self, seeds: Sequence[int]) -> Seen:
        positions, begun = [global_positions()], []
        for row, seed in enumerate(seeds):
            begun.append(self._begin(row, seed))
            positions += [global_positions()] if row < 2 else []
        # Where `reset` seeds a global generator with a constant, each episode should begin that
        # one stream. Side by side they would take turns at it.
        if len(seeds) > 1 and any(a != b == c for a, b, c in zip(*positions, strict=True)):
            self.one_at_a_time = True
        observations, infos = zip(*begun, strict=True)
        self._note_masks(masks := _masks_in(infos))
        return self._seen(np.array(observations), masks)

    def step(self, actions: NDArray[Any], rows: Rows) -> Stepped:
        given = each_action(actions, self.given[1])
        observations = np.empty((len(rows), self.observation_space.size), self._dtype)
        outcomes, infos = list[float](), []
        for place, (row, action) in enumerate(zip(rows.tolist(), given, strict=True)):
            observation, reward, terminated, truncated, info = self.envs[row].step(action)
            try:
                observations[place] = self._numbers(observation)
            except InvalidArgument:
                if not terminated:
                    raise
                observations[place] = np.nan
            outcomes += reward, terminated, truncated
            infos.append(info)
        rewards, ends, cuts = np.array(outcomes, np.float64).reshape(-1, 3).T
        seen = self._seen(observations, _masks_in(infos), over := ends > 0)
        return Stepped(seen, rewards, over, cuts > 0)

    def restart(self, rows: Rows) -> Seen:
        observations, infos = zip(*map(self._begin, rows.tolist()), strict=True)
        return self._seen(np.array(observations), _masks_in(infos))

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def beginnings(self) -> list[Any]:
        return self._beginnings

    def retrace(self, row: int, beginning: Any, steps: Sequence[Taken]) -> Seen | None:
        rows, generator = np.array([row]), self._generator(row)
        if isinstance(beginning, int):
            observation, info = self._begin(row, beginning)
            seen = self._seen(observation[None], _masks_in([info]))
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

    def _begin(self, row: int, seed: int | None = None) -> tuple[NDArray[Any], Info]:
        generator = self._generator(row) if seed is None else None
        self._beginnings[row] = generator.state if generator else seed
        observation, info = self.envs[row].reset(seed=seed)
        # A copy, since an environment may write into the same array again.
        return self._numbers(observation).copy(), info

    def _generator(self, row: int) -> np.random.BitGenerator | None:
        return getattr(self._inner[row].np_random, "bit_generator", None)

    def _numbers(self, observation: Any) -> NDArray[Any]:
        space = self.observation_space
        # The usual case, for which the general checks would cost as much as a light step.
        usual = type(observation) is np.ndarray and observation.shape == self._row_shape
        if usual and observation.dtype.kind == "f":
            return np.asarray(observation, self._dtype)
        try:
            return flattened(observation, space, self._field, self._dtype).ravel()
        except (InvalidArgument, RuntimeError):  # The second is torch's, if it requires grad.
            observation = without_tensors(observation)
        # Some declare (n,) and give (n, 1) or (1, n), whose order is not in doubt.
        if isinstance(observation, np.ndarray) and observation.squeeze().ndim <= 1:
            observation = observation.ravel()
        return flattened(observation, space, self._field, self._dtype).ravel()


def _masks_in(infos: Sequence[Info]) -> GivenMasks:
    keys = (MASK_KEY, METHOD_KEY) if any(infos) else ()
    return {key: [info.get(key) for info in infos] for key in keys if any(key in i for i in infos)}
