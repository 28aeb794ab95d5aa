"""The one interface of a policy, in-process or remote."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, SupportsFloat, TypeAlias

from numpy.typing import ArrayLike

from tailwise.decisions import Decision, Decisions, Description, EpisodeStep
from tailwise.objectives import MEAN, Objective, as_objective
from tailwise.planning import check_for_episodes

# As an environment gives them: a Dict or a Tuple may come in its parts.
Observation: TypeAlias = ArrayLike | Mapping[Any, Any] | Sequence[Any]
GivenMask: TypeAlias = ArrayLike | Sequence[Any] | None
Objectives: TypeAlias = Objective | str | Sequence[Objective | str]


class Policy(Protocol):
    def episode(self, objective: Objective | str = MEAN, *, token: bytes = b"") -> "Episode":
        """Optimise the objective over a whole episode. A saved `token` resumes one."""
        return Episode(self, check_for_episodes(as_objective(objective)), token)

    def act(
        self,
        observation: Observation,
        objective: Objective | str = MEAN,
        *,
        action_mask: GivenMask = None,
        with_alternatives: bool = False,
        episode: EpisodeStep | None = None,
        step: int | None = None,
    ) -> Decision:
        """The allowed action that scores best on the objective. Ties go to the higher mean.

        With `episode`, the plan's action. Without one, a model with a horizon needs the `step`.
        """

    def act_batch(
        self,
        observations: Observation,
        objectives: Objectives = MEAN,
        *,
        action_masks: GivenMask = None,
        episodes: Sequence[EpisodeStep] | None = None,
        steps: ArrayLike | None = None,
    ) -> Decisions:
        """One decision a row, with one objective and step for all rows or one for each."""

    def describe(self) -> Description: ...


class Episode:
    """Keeps the token between steps. A step that fails changes nothing, and can be tried again."""

    def __init__(self, policy: Policy, objective: Objective, token: bytes) -> None:
        self.objective, self.token = objective, token
        self._policy = policy

    def act(
        self,
        observation: Observation,
        reward: SupportsFloat | None = None,
        *,
        action_mask: GivenMask = None,
        with_alternatives: bool = False,
    ) -> Decision:
        """`reward` is what the previous action earned, so the first step has none."""
        decision = self._policy.act(
            observation,
            self.objective,
            action_mask=action_mask,
            with_alternatives=with_alternatives,
            episode=EpisodeStep(self.token, reward),
        )
        assert decision.progress is not None
        self.token = decision.progress.token
        return decision
