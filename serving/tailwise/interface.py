"""The one interface of a policy, in-process or remote."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from numpy.typing import ArrayLike

from tailwise.decisions import Decision, Decisions, Description
from tailwise.objectives import MEAN, Objective

Objectives: TypeAlias = Objective | str | Sequence[Objective | str]


class Policy(Protocol):
    def act(
        self,
        observation: ArrayLike,
        objective: Objective | str = MEAN,
        *,
        action_mask: ArrayLike | None = None,
        with_alternatives: bool = False,
    ) -> Decision:
        """The allowed action that scores best on the objective. Ties go to the higher mean."""

    def act_batch(
        self,
        observations: ArrayLike,
        objectives: Objectives = MEAN,
        *,
        action_masks: ArrayLike | None = None,
    ) -> Decisions:
        """One decision a row, with one objective for all rows or one for each."""

    def describe(self) -> Description: ...
