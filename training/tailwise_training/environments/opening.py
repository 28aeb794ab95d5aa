"""Opens copies of an environment, and refuses one that a served model could not stand in."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from tailwise.errors import InvalidArgument
from tailwise_training.environments.blame import blame
from tailwise_training.environments.copies import Copies
from tailwise_training.environments.generators import seeded_globals
from tailwise_training.environments.layers import layers_of
from tailwise_training.environments.making import Source
from tailwise_training.environments.serial import SerialCopies
from tailwise_training.environments.vector import VectorCopies
from tailwise_training.environments.workers import in_processes
from tailwise_training.settings import Vector

# By name, since Gymnasium has a single and a vector class of each.
_DRIFTING = "NormalizeObservation", "NormalizeReward"


@contextmanager
def open_envs(
    source: Source | str,
    copies: int,
    horizon: int | None = None,
    vector: Vector = "serial",
    *,
    seed: int = 0,
) -> Iterator[Copies]:
    """A source that gives a vector environment decides the number of copies itself.

    The `seed` fixes what the copies draw from the global generators as they are made.
    """
    source = Source(source) if isinstance(source, str) else source
    with blame(source.id), seeded_globals(seed):
        envs = _copies(source, copies, horizon, vector, seed)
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


def _copies(source: Source, count: int, horizon: int | None, vector: Vector, seed: int) -> Copies:
    first = source.make_native(count) if vector == "native" else source.make(count)
    layers = list(layers_of(first))
    _check_wrappers(source, layers)
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, TimeLimit)]
    # A native vector environment keeps its own time, and its spec does not follow the arguments.
    own = source.recipe.args.get("max_episode_steps", first.spec and first.spec.max_episode_steps)
    limit = min(limits, default=own if isinstance(own, int) and own > 0 else None)
    if isinstance(first, VectorEnv):
        if horizon:
            raise InvalidArgument(
                f"--horizon cannot end one episode of {source.id}, a vector environment. "
                "Give a single environment, with --vector processes if it is slow."
            )
        return VectorCopies(source.id, first, limit)
    if vector == "processes":
        first.close()
        workers = in_processes(source, first, count, horizon, seed)
        try:
            return VectorCopies(source.id, workers, limit, adapted=True)
        except InvalidArgument:
            workers.close()
            raise
    envs: list[Any] = [first, *(source.make() for _ in range(count - 1))]
    copies = SerialCopies(source.id, envs, limit, horizon)
    check_apart(source, copies.members)
    return copies


def check_apart(source: Source, members: Sequence[object]) -> None:
    if len(set(map(id, members))) < len(members):
        raise InvalidArgument(f"{source.id} gave the same environment twice. Make a new one.")


def _check_wrappers(source: Source, layers: list[object]) -> None:
    kinds = (kind.__name__ for layer in layers for kind in type(layer).__mro__)
    if drifting := [name for name in kinds if name in _DRIFTING]:
        raise InvalidArgument(
            f"{source.id} is wrapped in {drifting[0]}, whose running statistics no caller of the "
            "served model would have. Leave it out: training finds the scales itself."
        )
