"""Checks on what callers send. Each error names the field, what came and what is wanted."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailwise.decisions import EpisodeStep, Floats
from tailwise.errors import InvalidArgument, ResourceExhausted
from tailwise.interface import Objectives
from tailwise.objectives import MEAN, Objective, as_objective

MAX_ROWS = 100_000
LARGEST_REWARD = float(np.finfo(np.float32).max)

Given = TypeVar("Given")


def check_rows(rows: int, most: int = MAX_ROWS) -> None:
    if rows > most:
        raise ResourceExhausted(
            f"observations: got {rows:,} rows, want at most {most:,}. Split them."
        )


def many_objectives(objectives: Objectives, rows: int) -> list[Objective]:
    """One for all rows, or one for each."""
    if isinstance(objectives, str) or not isinstance(objectives, Iterable):
        return [as_objective(objectives)]
    each = each_objective(list(objectives), rows, as_objective)
    return each[:1] if each.count(each[0]) == len(each) else each


def each_objective(
    given: Sequence[Given], rows: int, convert: Callable[[Given], Objective]
) -> list[Objective]:
    if len(given) not in (0, 1, rows):
        raise InvalidArgument(
            f"objectives: got {len(given)}, want none, one, or one per row ({rows})"
        )
    return each_row("objectives", map(convert, given)) or [MEAN]


def for_each_row(objectives: list[Objective], rows: int) -> list[Objective]:
    """From one for all rows, or one for each."""
    return objectives * (rows // len(objectives))


def each_row(field: str, rows: Iterator[Given]) -> list[Given]:
    """Names the row at which the iterator refuses its input."""
    done: list[Given] = []
    try:
        done.extend(rows)
    except InvalidArgument as error:
        raise InvalidArgument(f"{field}, row {len(done)}: {error}") from None
    return done


def many_episodes(episodes: Sequence[EpisodeStep] | None, rows: int) -> Sequence[EpisodeStep]:
    if episodes is None:
        return ()
    if isinstance(episodes, EpisodeStep) or not isinstance(episodes, Sequence):
        raise InvalidArgument(f"episodes: got {episodes!r:.80}, want a list of EpisodeStep")
    check_episodes(len(episodes), rows)
    return episodes


def check_episodes(count: int, rows: int) -> None:
    if count not in (0, rows):
        raise InvalidArgument(f"episodes: got {count}, want none, or one per row ({rows})")


def checked_episode(episode: EpisodeStep) -> tuple[bytes, float | None]:
    if not (isinstance(episode, tuple) and len(episode) == 2 and isinstance(episode[0], bytes)):
        raise InvalidArgument(
            f"episode: got {episode!r:.80}, want EpisodeStep(token, reward), with a token of bytes"
        )
    token, given = episode
    if given is None:
        return token, None
    try:
        # Some environments pay an array of one number.
        reward = given if type(given) is float else np.asarray(given, np.float64).item()
    except (TypeError, ValueError, OverflowError):
        reward = math.nan
    if not abs(reward) <= LARGEST_REWARD:
        raise InvalidArgument(
            f"episode.reward: got {given!r:.80}, want one finite number within float32's range"
        )
    return token, reward


def checked_steps(
    steps: ArrayLike | None, horizon: int | None, rows: int | None = None, in_episode: bool = False
) -> Floats | None:
    """As [rows, 1], where the model needs them. Without `rows` it is a single step."""
    field = "step" if rows is None else "steps"
    if in_episode and steps is not None:
        raise InvalidArgument(f"{field}: leave it out within an episode, which counts for itself")
    if in_episode or horizon is None:
        return None
    wanted = f"the number of steps already taken, from 0 to {horizon - 1}"
    if steps is None:
        raise InvalidArgument(
            f"{field}: got none, want {wanted}, since the model's return ends after {horizon} "
            "steps. Or use an episode, which counts them for you."
        )
    array = as_floats(steps, field).reshape(-1, 1)
    if len(array) not in (1, rows):
        raise InvalidArgument(
            f"{field}: got {len(array)}, want one{', or one per row' * bool(rows)}"
        )
    good = (array >= 0) & (array < horizon) & (array == array.round())
    if not good.all():
        place = field if len(array) == 1 else f"{field}, row {good.argmin()}"
        raise InvalidArgument(f"{place}: got {array[~good][0]:g}, want {wanted}")
    return np.broadcast_to(array, (rows or 1, 1))


def all_finite(array: NDArray[Any]) -> bool:
    # The sum of squares is the quickest test, but it may overflow.
    return math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())


def as_floats(given: Any, field: str, dtype: Any = np.float32) -> Floats:
    try:
        return np.asarray(given, dtype)
    except (TypeError, ValueError, OverflowError):
        raise InvalidArgument(
            f"{field}: got {given!r:.80}, want numbers, in rows of equal length"
        ) from None
