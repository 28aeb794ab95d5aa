"""A process for each copy of an environment, under any of multiprocessing's start methods."""

import multiprocessing
import os
import signal
import traceback
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from tailwise.errors import FailedPrecondition, TailwiseError
from tailwise_training.environments.adapter import Info, Stackable, masks_alone
from tailwise_training.environments.blame import blame
from tailwise_training.environments.making import Env, Source
from tailwise_training.seeding import seed_globals
from tailwise_training.stopping import SIGNALS

# The key in `info` for an error. Gymnasium would print the traceback of one that is raised.
ERROR_KEY = "tailwise error"


def in_processes(
    source: Source, like: Env, copies: int, horizon: int | None, seed: int
) -> AsyncVectorEnv[Any, Any]:
    """`like` is a copy that this process made."""
    make = partial(_make, source, _specs(like), horizon, os.getpid())
    makers = [partial(make, seed * copies + index) for index in range(copies)]
    others = set(multiprocessing.active_children())
    try:
        return AsyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED)
    except BaseException as error:
        # They ignore SIGTERM, so Python would wait for them without end as it exits.
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        # Freed now, the half-made environment closes its pipes. At exit it fails to, noisily.
        traceback.clear_frames(error.__traceback__)
        if not isinstance(error, EOFError | ConnectionError):
            raise
        raise FailedPrecondition(
            f"a process for {source.id} ended as it started, with the error above. Where processes "
            "are not forked, as on macOS or Python 3.14, each imports your script. So call `train` "
            'under `if __name__ == "__main__":`, or leave out --vector processes.'
        ) from None


def _specs(like: Env) -> list[EnvSpec]:
    """A process that is not forked lacks what this one has registered while it ran."""
    own, specs = like.unwrapped.spec, []
    for spec in gymnasium.registry.values():
        if isinstance(entry := spec.entry_point, str) and entry.startswith("__main__:"):
            creator: Any = load_env_creator(entry)
            specs.append(replace(spec, entry_point=creator))
        elif (own and spec.id == own.id) or getattr(entry, "__module__", "") == "__main__":
            specs.append(spec)
    return specs


def _make(source: Source, specs: list[EnvSpec], horizon: int | None, parent: int, seed: int) -> Env:
    # Gymnasium also makes one in the parent, to read its spaces.
    if os.getpid() != parent:
        # These may reach the whole process group, and the run must first finish its step.
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        gymnasium.registry.update({spec.id: spec for spec in specs})
        # A module that is imported from here on may register the same ones.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        seed_globals(seed)
    env = source.make()
    assert isinstance(env, gymnasium.Env)
    return _InWorker(env, horizon, source.id)


class _InWorker(Stackable):
    """It drops all of `info` but the masks, since the rest may not stack."""

    def __init__(self, env: Env, horizon: int | None, name: str) -> None:
        super().__init__(env, horizon)
        self._name = name

    def reset(self, **options: Any) -> tuple[Any, Info]:
        if (seed := options.get("seed")) is not None:
            # Forked workers would otherwise all draw the same numbers.
            seed_globals(seed)
        try:
            observation, info = super().reset(**options)
        except Exception as error:
            return self.zeros(), self._reported(error)
        return observation, masks_alone(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        try:
            observation, reward, terminated, truncated, info = super().step(action)
        except Exception as error:
            return self.zeros(), 0.0, False, False, self._reported(error)
        return observation, reward, terminated, truncated, masks_alone(info)

    def _reported(self, error: Exception) -> Info:
        try:
            with blame(self._name):
                raise error
        except TailwiseError as blamed:
            return {ERROR_KEY: blamed}
