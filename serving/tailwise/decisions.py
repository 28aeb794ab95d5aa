"""What a policy gives back."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple, SupportsFloat, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tailwise import risk
from tailwise.objectives import MEAN, Objective, as_objective
from tailwise.recipes import Recipe
from tailwise.results import Evaluation
from tailwise.spaces import ActionSpace, Space

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
# Ready for the environment's step().
Action: TypeAlias = int | NDArray[Any]


@dataclass(slots=True, eq=False)
class Distribution:
    """The discounted return from this step on. Values ascend; probabilities sum to 1."""

    values: Floats
    probabilities: Floats

    def score(self, objective: Objective | str) -> float:
        return float(as_objective(objective).score(self.values, self.probabilities))

    @property
    def mean(self) -> float:
        return self.score(MEAN)

    @property
    def std(self) -> float:
        return float(np.sqrt(risk.variance(self.values, self.probabilities)))

    def __repr__(self) -> str:
        return f"Distribution(mean={self.mean:.6g}, std={self.std:.4g}, atoms={len(self.values)})"


class EpisodeStep(NamedTuple):
    """Empty on an episode's first step. Later, the last token and what that action earned."""

    token: bytes = b""
    reward: SupportsFloat | None = None


class Progress(NamedTuple):
    """An episode's return is earned + weight·Z. `step` counts the actions before this one."""

    token: bytes
    earned: float
    weight: float
    step: int


@dataclass(slots=True, eq=False)
class Alternative:
    action: Action
    distribution: Distribution
    score: float


@dataclass(slots=True, eq=False)
class Decision:
    """An action, and the distribution of taking it and then acting for the mean.

    Within an episode the distribution is of going on with the episode, and the score is of the
    whole episode's return. It is `extrapolated` if the observation holds a value that training
    never reached, and its numbers are then a guess.
    """

    action: Action
    distribution: Distribution
    score: float
    model: str
    version: str
    discount: float
    alternatives: tuple[Alternative, ...] = ()
    progress: Progress | None = None
    extrapolated: bool = False


@dataclass(slots=True, eq=False)
class Decisions:
    """One decision a row, as arrays. Index it, or loop over it, for `Decision`s."""

    actions: NDArray[Any]
    values: Floats
    probabilities: Floats
    scores: Doubles
    model: str
    version: str
    discount: float
    extrapolated: NDArray[np.bool_]
    # Within episodes, one for each row.
    progress: tuple[Progress, ...] = ()
    # One for each row, only where the rows' episodes are on both sides of a canary.
    versions: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Decision]:
        return map(
            Decision,
            self.actions.tolist()
            if self._is_discrete
            else (self.actions[row, ...] for row in range(len(self))),
            map(Distribution, self.values, self.probabilities),
            self.scores.tolist(),
            repeat(self.model),
            self.versions or repeat(self.version),
            repeat(self.discount),
            repeat(()),
            self.progress or repeat(None),
            self.extrapolated.tolist(),
        )

    def __getitem__(self, row: int) -> Decision:
        action = self.actions[operator.index(row), ...]
        return Decision(
            int(action) if self._is_discrete else action,
            Distribution(self.values[row], self.probabilities[row]),
            float(self.scores[row]),
            self.model,
            self.versions[row] if self.versions else self.version,
            self.discount,
            progress=self.progress[row] if self.progress else None,
            extrapolated=bool(self.extrapolated[row]),
        )

    @property
    def _is_discrete(self) -> bool:
        return self.actions.dtype.kind == "i" and self.actions.ndim == 1


class Description(BaseModel, frozen=True):
    """What a model takes and gives."""

    name: str
    version: str
    aliases: tuple[str, ...]
    agent: str
    environment: str
    discount: float
    observation_space: Space
    action_space: ActionSpace
    atoms: int
    objectives: tuple[str, ...]
    # None of them if it was trained without a plan.
    episode_objectives: tuple[str, ...] = ()
    horizon: int | None = None
    evaluation: Evaluation | None = None
    recipe: Recipe = Recipe()
    # Whether it was trained under the environment's own masks.
    masked: bool = False
    # In words, the first layers that read the observation. Older bundles do not say.
    torso: str = ""
