"""Copies that a Gymnasium vector environment steps, in any of its autoreset modes."""

import os
import signal
from collections.abc import Sequence
from threading import Timer
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from tailwise.errors import InvalidArgument
from tailwise.observations import flattened, flattened_rows
from tailwise.spaces import Box
from tailwise_training.environments.copies import MASK, Copies, Rows, Seen, Stepped
from tailwise_training.environments.making import Env, Source
from tailwise_training.seeding import seed_globals
from tailwise_training.stopping import SIGNALS

CLOSING_SECONDS = 10


class VectorCopies(Copies):
    def __init__(self, name: str, envs: VectorEnv[Any, Any, Any], limit: int | None) -> None:
        spaces = envs.single_observation_space, envs.single_action_space
        super().__init__(name, envs.num_envs, spaces, limit)
        self._envs, self._field = envs, f"{name}'s observations"
        inner = envs.unwrapped.envs if isinstance(envs.unwrapped, SyncVectorEnv) else [envs]
        self.members = [env.unwrapped for env in inner]
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    def reset(self, seeds: Sequence[int]) -> Seen:
        # Not all of them take a list. Gymnasium's own count up from the one seed.
        observations, info = self._envs.reset(seed=seeds[0])
        self._note_masks(self._masks_in(info))
        self._latest = self._seen(observations, info)
        self._ended = np.zeros(self.count, np.bool_)
        return self._latest.where(np.arange(len(seeds)))

    def step(self, actions: NDArray[Any], rows: Rows) -> Stepped:
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self.restart(rows)
        if len(rows) < self.count:
            asked, actions = actions, self._idle_actions()
            actions[rows] = asked
        step = self._envs.step(actions.astype(self.given[1].dtype))
        observations, rewards, terminated, truncated, info = step
        self._latest = reached = self._seen(observations, info)
        terminated, truncated = np.array([terminated, truncated], np.bool_)
        self._ended = terminated | truncated
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            reached = self._final(info)
        rewards = np.asarray(rewards, np.float64).reshape(self.count)
        return Stepped(reached.where(rows), rewards[rows], terminated[rows], truncated[rows])

    def restart(self, rows: Rows) -> Seen | None:
        if self._mode is AutoresetMode.NEXT_STEP:
            return None
        if self._mode is AutoresetMode.DISABLED:
            fresh = self._seen(*self._envs.reset(options={"reset_mask": self._ended}))
            self._latest = self._latest.replaced(self._ended, fresh.where(self._ended))
            self._ended = np.zeros(self.count, np.bool_)
        return self._latest.where(rows)

    def close(self) -> None:
        # A worker that is stuck in a step would be waited for without end.
        workers = self._envs.processes if isinstance(self._envs, AsyncVectorEnv) else []

        def kill() -> None:
            for worker in workers:
                worker.kill()

        killer = Timer(CLOSING_SECONDS, kill)
        killer.start()
        try:
            self._envs.close()
        finally:
            killer.cancel()

    def _seen(self, observations: Any, info: dict[str, Any]) -> Seen:
        rows = flattened_rows(observations, self.observation_space, self._field, self._dtype)
        return Seen(rows.copy(), self._masks(self._masks_in(info)))

    def _final(self, info: dict[str, Any]) -> Seen:
        rows, space = np.flatnonzero(self._ended), self.observation_space
        finals = [flattened(info["final_obs"][row], space, self._field).ravel() for row in rows]
        masks = self._masks(self._masks_in(info.get("final_info", {})))
        last = Seen(np.array(finals), None if masks is None else masks[rows])
        return self._latest.replaced(rows, last)

    def _masks_in(self, info: dict[str, Any]) -> list[Any]:
        present = info.get(f"_{MASK}", [MASK in info] * self.count)
        return [info[MASK][row] if given else None for row, given in enumerate(present)]

    def _idle_actions(self) -> NDArray[Any]:
        """For the copies whose episodes are over, and which must step even so."""
        space, masks = self.action_space, self._latest.masks
        if isinstance(space, Box):
            return np.tile(space.low, self.count).reshape(self.count, *space.shape)
        first = np.zeros(self.count, int) if masks is None else space.allowed_by(masks).argmax(1)
        return space.values_at(first)


def in_processes(source: Source, copies: int, horizon: int | None) -> VectorEnv[Any, Any, Any]:
    parent = os.getpid()

    def make() -> Env:
        # These may reach the whole process group, and the run must first finish its step.
        for number in SIGNALS if os.getpid() != parent else ():
            signal.signal(number, lambda *_: None)
        if not isinstance(env := source.make(), gymnasium.Env):
            raise InvalidArgument(f"{source} is a vector environment already. Leave out --vector.")
        return _InWorker(env, horizon)

    return AsyncVectorEnv([make] * copies, autoreset_mode=AutoresetMode.DISABLED)


class _InWorker(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Ends an episode at the horizon, and drops what else `info` holds, which may not stack."""

    def __init__(self, env: Env, horizon: int | None) -> None:
        super().__init__(env)
        self._horizon, self._steps = horizon, 0

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        if (seed := options.get("seed")) is not None:
            # Forked workers would otherwise all draw the same numbers.
            seed_globals(seed)
        observation, info = self.env.reset(**options)
        return observation, _mask_alone(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        terminated = bool(terminated) or self._steps == self._horizon
        return observation, np.asarray(reward).item(), terminated, truncated, _mask_alone(info)


def _mask_alone(info: dict[str, Any]) -> dict[str, Any]:
    return {MASK: info[MASK]} if MASK in info else {}
