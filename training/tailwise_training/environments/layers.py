"""Walks from an environment's outermost wrapper in to the environment itself."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from tailwise_training.environments.making import Env


def layers_of(env: Env | VectorEnv[Any, Any, Any]) -> Iterator[object]:
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from layers_of(env.env)
    elif isinstance(env, SyncVectorEnv):
        yield from layers_of(env.envs[0])
    elif isinstance(env, AsyncVectorEnv):
        with closing(env.env_fns[0]()) as like_its_workers:
            yield from layers_of(like_its_workers)
