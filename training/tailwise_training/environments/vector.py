"""Copies that a Gymnasium vector environment steps, in any of its autoreset modes."""

from collections.abc import Callable, Sequence
from functools import partial
from threading import Timer
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from numpy.typing import NDArray

from tailwise.errors import InvalidArgument
from tailwise.masks import MASK_KEY, Mask
from tailwise.observations import flattened, flattened_rows
from tailwise.spaces import Box
from tailwise_training.environments.adapter import (
    MASK_METHOD,
    METHOD_KEY,
    Info,
    Stackable,
    without_tensors,
)
from tailwise_training.environments.copies import Copies, GivenMasks, Rows, Seen, Stepped
from tailwise_training.environments.spaces import as_given
from tailwise_training.environments.workers import ERROR_KEY

CLOSING_SECONDS = 10


class VectorCopies(Copies):
    def __init__(
        self, name: str, envs: VectorEnv[Any, Any, Any], limit: int | None, adapted: bool = False
    ) -> None:
        """`adapted` says that each copy is in an Adapter already."""
        spaces = envs.single_observation_space, envs.single_action_space
        super().__init__(name, envs.num_envs, spaces, limit)
        self._envs, self._field = envs, f"{name}'s observations"
        self.members = [inner := envs.unwrapped]
        if isinstance(inner, SyncVectorEnv):
            self.members = [env.unwrapped for env in inner.envs]
            inner.envs[:] = self._adapters = [Stackable(env) for env in inner.envs]
        continuous = isinstance(self.action_space, Box)
        self._mask_method = None if adapted or continuous else _mask_method(envs)
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    def reset(self, seeds: Sequence[int]) -> Seen:
        # Not all of them take a list. Gymnasium's own count up from the one seed.
        observations, info = self._envs.reset(seed=seeds[0])
        self._note_masks(masks := self._present_masks(info))
        self._latest = self._seen(self._rows(observations), masks)
        self._ended = np.zeros(self.count, np.bool_)
        return self._latest.where(np.arange(len(seeds)))

    def step(self, actions: NDArray[Any], rows: Rows) -> Stepped:
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self.restart(rows)
        if len(rows) < self.count:
            asked, actions = actions, self._idle_actions()
            actions[rows] = asked
        observations, *outcome, info = self._envs.step(as_given(actions, self.given[1]))
        rewards, *endings = map(without_tensors, outcome)
        terminated, truncated = np.array(endings, np.bool_)
        self._ended, same_step = terminated | truncated, self._mode is AutoresetMode.SAME_STEP
        masks, over = self._present_masks(info), None if same_step else terminated
        self._latest = reached = self._seen(self._rows(observations), masks, over)
        if same_step and self._ended.any():
            reached = self._final(info, terminated)
        rewards = np.asarray(rewards, np.float64).reshape(self.count)
        return Stepped(reached.where(rows), rewards[rows], terminated[rows], truncated[rows])

    def restart(self, rows: Rows) -> Seen | None:
        if self._mode is AutoresetMode.NEXT_STEP:
            return None
        if self._mode is AutoresetMode.DISABLED:
            observations, info = self._envs.reset(options={"reset_mask": self._ended})
            fresh = self._seen(self._rows(observations), self._present_masks(info))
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

    def _rows(self, observations: Any) -> NDArray[Any]:
        given, space = without_tensors(observations), self.observation_space
        return flattened_rows(given, space, self._field, self._dtype).copy()

    def _final(self, info: Info, terminated: Mask) -> Seen:
        """With the last observations of the episodes that ended, in place of the new ones."""
        rows, space = self._latest.observations.copy(), self.observation_space
        for row in np.flatnonzero(self._ended):
            try:
                last = without_tensors(info["final_obs"][row])
                rows[row] = flattened(last, space, self._field).ravel()
            except InvalidArgument:
                if not terminated[row]:
                    raise
        final = self._seen(rows, masks := self._masks_in(info.get("final_info", {})), terminated)
        unknown = self._mask_method and self.masked and not (masks or self.mask_columns)
        if unknown and (self._ended & ~terminated).any():
            raise InvalidArgument(
                f"{self.name} resets a truncated episode before {MASK_METHOD}() can give its last "
                "mask. Choose an autoreset mode other than SAME_STEP, or also put the mask in "
                f"info[{MASK_KEY!r}]."
            )
        return self._latest.replaced(self._ended, final.where(self._ended))

    def _present_masks(self, info: Info) -> GivenMasks:
        if ERROR_KEY in info:
            raise info[ERROR_KEY][info[f"_{ERROR_KEY}"].argmax()]
        masks = self._masks_in(info)
        if self._mask_method:
            masks[METHOD_KEY] = without_tensors(self._mask_method())
        return masks

    def _masks_in(self, info: Info) -> GivenMasks:
        return {
            key: [
                info[key][row] if given else None
                for row, given in enumerate(info.get(f"_{key}", [True] * self.count))
            ]
            for key in (MASK_KEY, METHOD_KEY)
            if key in info
        }

    def _idle_actions(self) -> NDArray[Any]:
        """For the copies whose episodes are over, and which must step even so."""
        space, masks = self.action_space, self._latest.masks
        if isinstance(space, Box):
            return np.tile(space.low, self.count).reshape(self.count, *space.shape)
        first = np.zeros(self.count, int) if masks is None else space.allowed_by(masks).argmax(1)
        return space.values_at(first)


def _mask_method(envs: VectorEnv[Any, Any, Any]) -> Callable[[], Any] | None:
    """What gives all the copies' masks, where no Adapter has put them in `info`."""
    if callable(method := getattr(envs, MASK_METHOD, None)):
        return method  # type: ignore[no-any-return]
    if isinstance(envs, VectorWrapper):
        return _mask_method(envs.env)
    if isinstance(envs, AsyncVectorEnv) and all(envs.call("has_wrapper_attr", MASK_METHOD)):
        return partial(envs.call, MASK_METHOD)
    return None
