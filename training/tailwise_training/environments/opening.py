"""Opens copies of an environment, and refuses one that a served model could not stand in."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from tailwise.errors import InvalidArgument
from tailwise_training.environments.blame import blame
from tailwise_training.environments.copies import Copies
from tailwise_training.environments.making import Env, Source
from tailwise_training.environments.serial import SerialCopies
from tailwise_training.environments.vector import VectorCopies, in_processes
from tailwise_training.settings import Vector

# By name, since Gymnasium has a single and a vector class of each.
_DRIFTING = "NormalizeObservation", "NormalizeReward"


@contextmanager
def open_envs(
    source: Source | str, copies: int, horizon: int | None = None, vector: Vector = "serial"
) -> Iterator[Copies]:
    """A source that gives a vector environment decides the number of copies itself."""
    source = Source(source) if isinstance(source, str) else source
    with blame(source.id):
        envs = _copies(source, copies, horizon, vector)
    try:
        if horizon and envs.limit and envs.limit < horizon:
            raise InvalidArgument(
                f"{source.id} cuts its episodes at {envs.limit} steps, before the horizon of "
                f"{horizon}. Train with --horizon {envs.limit} or less."
            )
        yield envs
    finally:
        try:
            envs.close()
        except Exception as error:  # It must not cost the user a finished model.
            logging.getLogger(__name__).warning("%s failed to close: %r", source.id, error)


def _copies(source: Source, count: int, horizon: int | None, vector: Vector) -> Copies:
    first = source.make_native(count) if vector == "native" else source.make(count)
    _check_wrappers(source, first)
    limit = first.spec.max_episode_steps if first.spec else None
    if isinstance(first, VectorEnv):
        if horizon:
            raise InvalidArgument(
                f"--horizon cannot end one episode of {source.id}, a vector environment. "
                "Give a single environment, with --vector processes if it is slow."
            )
        return VectorCopies(source.id, first, limit)
    if vector == "processes":
        first.close()
        return VectorCopies(source.id, in_processes(source, count, horizon), limit)
    envs: list[Any] = [first, *(source.make() for _ in range(count - 1))]
    if len({id(env.unwrapped) for env in envs}) < count:
        raise InvalidArgument(f"{source.id} gave the same environment twice. Make a new one.")
    return SerialCopies(source.id, envs, horizon)


def _check_wrappers(source: Source, env: Env | VectorEnv[Any, Any, Any]) -> None:
    if (name := type(env).__name__) in _DRIFTING:
        raise InvalidArgument(
            f"{source.id} is wrapped in {name}, whose running statistics no caller of the "
            "served model would have. Leave it out: training finds the scales itself."
        )
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        _check_wrappers(source, env.env)
    elif isinstance(env, SyncVectorEnv):
        _check_wrappers(source, env.envs[0])
