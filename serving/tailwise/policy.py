"""Turns observations and objectives into decisions. The server and `load` both call this."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailwise import inputs, risk
from tailwise.bundle import Bundle
from tailwise.decisions import (
    Action,
    Alternative,
    Decision,
    Decisions,
    Description,
    Distribution,
    Doubles,
    EpisodeStep,
    Floats,
    Progress,
)
from tailwise.errors import TailwiseError
from tailwise.inputs import Mask
from tailwise.interface import Objectives, Policy
from tailwise.objectives import MEAN, ChanceAbove, CVaR, Mean, MeanVariance, Objective, as_objective
from tailwise.planning import FAR, PATIENCE, no_plan, plan_inputs
from tailwise.runtime import Device, PlanRuntime, Runtime
from tailwise.spaces import Discrete
from tailwise.tokens import Standing, Tokens

# A batch is weighed in parts of about this many atoms, which bounds memory and fits the cache.
PART_ATOMS = 100_000


class Weighed(NamedTuple):
    """The graph's outputs, each action's score [rows, actions], and each row's best [rows]."""

    values: Floats
    probabilities: Floats
    proposals: Floats | None
    scores: Doubles
    best: NDArray[np.intp]
    progress: Sequence[Progress] = ()


class LocalPolicy(Policy):
    def __init__(self, bundle: Bundle, name: str, version: str, device: Device = "cpu") -> None:
        self.name = name
        self.version = version
        self.aliases: tuple[str, ...] = ()
        self.manifest = bundle.manifest
        self.runtime = Runtime(bundle.graph, device)
        self.runtime.check(self.manifest)
        self.plan = None if bundle.plan is None else PlanRuntime(bundle.plan, device)
        if self.plan:
            self.plan.check(self.manifest)
        self._observations = self.manifest.observation_space
        self._actions = self.manifest.action_space
        self._horizon = self.manifest.horizon
        self._tokens = Tokens(name, self.manifest.discount, self._horizon)
        self._signature = name, version, self.manifest.discount
        candidates = len(self.manifest.examples[0].means)
        self._part_rows = max(PART_ATOMS // (candidates * self.manifest.atoms), 1)

    def act(
        self,
        observation: ArrayLike,
        objective: Objective | str = MEAN,
        *,
        action_mask: ArrayLike | None = None,
        with_alternatives: bool = False,
        episode: EpisodeStep | None = None,
        step: int | None = None,
    ) -> Decision:
        row = inputs.one_observation(observation, self._observations)
        mask = inputs.checked_masks(action_mask, self._actions)
        asked = as_objective(objective)
        counts = inputs.checked_steps(step, self._horizon, None, episode is not None)
        if episode is None:
            weighed = self._weigh(
                row if counts is None else np.hstack([row, counts]), [asked], mask
            )
        else:
            self._check_plans()
            weighed = self._follow_plan(row, [asked], mask, [self._tokens.advance(asked, episode)])
        decision = Decision(*self._option(weighed, weighed.best.item()), *self._signature)
        if with_alternatives:
            decision.alternatives = self._alternatives(weighed, mask)
        if weighed.progress:
            (decision.progress,) = weighed.progress
        return decision

    def act_batch(
        self,
        observations: ArrayLike,
        objectives: Objectives = MEAN,
        *,
        action_masks: ArrayLike | None = None,
        episodes: Sequence[EpisodeStep] | None = None,
        steps: ArrayLike | None = None,
    ) -> Decisions:
        rows = inputs.many_observations(observations, self._observations)
        asked = inputs.many_objectives(objectives, len(rows))
        masks = inputs.checked_masks(action_masks, self._actions, len(rows))
        episodes = inputs.many_episodes(episodes, len(rows))
        counts = inputs.checked_steps(steps, self._horizon, len(rows), bool(episodes))
        if counts is not None:
            rows = np.hstack([rows, counts])
        if episodes:
            self._check_plans()
            standings = self._tokens.advance_all(asked * (len(rows) // len(asked)), episodes)
        parts, progress = [], list[Progress]()
        for start in range(0, len(rows), self._part_rows):
            part = slice(start, start + self._part_rows)
            given = (
                rows[part],
                asked if len(asked) == 1 else asked[part],
                None if masks is None else masks[part],
            )
            weighed = (
                self._follow_plan(*given, standings[part]) if episodes else self._weigh(*given)
            )
            parts.append(self._chosen(weighed))
            progress += weighed.progress
        actions, values, probabilities, scores = map(np.concatenate, zip(*parts, strict=True))
        return Decisions(actions, values, probabilities, scores, *self._signature, tuple(progress))

    def describe(self) -> Description:
        return Description(
            name=self.name,
            version=self.version,
            aliases=self.aliases,
            agent=self.manifest.origin.agent,
            environment=self.manifest.origin.environment,
            discount=self.manifest.discount,
            observation_space=self._observations,
            action_space=self._actions,
            atoms=self.manifest.atoms,
            objectives=self.manifest.objectives,
            episode_objectives=self.manifest.plan.objectives if self.manifest.plan else (),
            horizon=self._horizon,
            evaluation=self.manifest.evaluation,
        )

    def _weigh(self, rows: Floats, objectives: list[Objective], masks: Mask | None) -> Weighed:
        values, probabilities, *proposals = self.runtime.run(rows)
        precise = values.astype(np.float64), probabilities.astype(np.float64)
        means = risk.mean(*precise)
        self._check_finite(means)
        scores = _scores(objectives, *precise, means)
        ranked = scores if masks is None else np.where(masks, scores, -np.inf)
        best = np.lexsort((-means, -ranked))[:, 0]
        return Weighed(values, probabilities, proposals[0] if proposals else None, scores, best)

    def _follow_plan(
        self, rows: Floats, objectives: list[Objective], masks: Mask | None, at: list[Standing]
    ) -> Weighed:
        assert self.plan is not None
        assert self.manifest.plan is not None
        steps, earned, weights, targets = zip(*at, strict=True)
        seen = np.column_stack([rows, np.array(steps, np.float32)]) if self._horizon else rows
        if masks is None:
            masks = np.ones((len(rows), len(self.manifest.plan.examples[0].costs)), np.bool_)
        each = objectives * (len(rows) // len(objectives))
        planned, costs, values, probabilities, *proposals = self.plan.run(
            seen, *plan_inputs(each, targets), masks
        )
        earned, weights = np.array([earned, weights])[..., None, None]
        rest = weights * values
        if any(chances := [isinstance(objective, ChanceAbove) for objective in objectives]):
            # What was earned may cancel a value, and leave its rounding above a threshold of 0.
            rest -= risk.VALUE_ROUNDING * np.abs(rest) * np.array(chances)[:, None, None]
        whole = earned + rest, probabilities.astype(np.float64)
        means = risk.mean(*whole)
        self._check_finite(means + costs + planned)
        progress = [
            self._tokens.issue(objective, standing.with_target(target))
            for objective, standing, target in zip(each, at, planned[:, 0].tolist(), strict=True)
        ]
        scores = _scores(objectives, *whole, means)
        best = np.where(masks, costs, np.inf).argmin(1)
        if poor := self._poor_openings(seen, each, masks, at, scores[np.arange(len(at)), best]):
            at = [s._replace(target=FAR) if row in poor else s for row, s in enumerate(at)]
            return self._follow_plan(rows, objectives, masks, at)
        return Weighed(
            values, probabilities, proposals[0] if proposals else None, scores, best, progress
        )

    def _poor_openings(
        self, seen: Floats, asked: list[Objective], masks: Mask, at: list[Standing], scores: Doubles
    ) -> set[int]:
        """First steps that promise plainly less than acting for the mean. No true plan does."""
        rows = [
            row
            for row, (objective, standing) in enumerate(zip(asked, at, strict=True))
            if standing.target is None and isinstance(objective, CVaR | MeanVariance)
        ]
        if not rows:
            return set()
        allowed = masks[rows] if isinstance(self._actions, Discrete) else None
        _, values, probabilities, means = self._chosen(self._weigh(seen[rows], [MEAN], allowed))
        neutral = values[:, None].astype(np.float64), probabilities[:, None].astype(np.float64)
        floors = _scores([asked[row] for row in rows], *neutral, means[:, None])
        floors -= PATIENCE * np.sqrt(risk.variance(*neutral))
        return set(compress(rows, scores[rows] < floors[:, 0]))

    def _check_plans(self) -> None:
        if not self.plan:
            raise no_plan(self.name, self.version)

    def _check_finite(self, means: Doubles) -> None:
        """Any NaN or infinity in the outputs reaches a mean."""
        if not math.isfinite(np.vdot(means, means)):
            raise TailwiseError(
                f"{self.name}/{self.version} gave a distribution that is not finite. "
                "The model is faulty: serve another version."
            )

    def _option(self, weighed: Weighed, index: int) -> tuple[Action, Distribution, float]:
        """One action of the first row."""
        values = weighed.values[0, index % weighed.values.shape[1]]
        distribution = Distribution(values, weighed.probabilities[0, index])
        if isinstance(self._actions, Discrete):
            return self._actions.start + index, distribution, weighed.scores.item(index)
        assert weighed.proposals is not None
        action = weighed.proposals[0, index].reshape(self._actions.shape)
        return action, distribution, weighed.scores.item(index)

    def _alternatives(self, weighed: Weighed, mask: Mask | None) -> tuple[Alternative, ...]:
        if weighed.proposals is not None:
            # Proposals that reach a bound coincide.
            indices = np.unique(weighed.proposals[0], axis=0, return_index=True)[1]
        else:
            indices = np.arange(weighed.scores.shape[1]) if mask is None else np.flatnonzero(mask)
        return tuple(Alternative(*self._option(weighed, index)) for index in indices.tolist())

    def _chosen(self, weighed: Weighed) -> tuple[NDArray[Any], Floats, Floats, Doubles]:
        """The best action of every row."""
        best = np.arange(len(weighed.best)), weighed.best
        if isinstance(self._actions, Discrete):
            actions: NDArray[Any] = weighed.best + self._actions.start
        else:
            assert weighed.proposals is not None
            actions = weighed.proposals[best].reshape(-1, *self._actions.shape)
        values = np.broadcast_to(weighed.values, weighed.probabilities.shape)[best]
        return actions, values, weighed.probabilities[best], weighed.scores[best]


def _scores(
    objectives: list[Objective], values: Doubles, probabilities: Doubles, means: Doubles
) -> Doubles:
    """With one objective for all rows, or one for each."""
    if len(objectives) == 1:
        (objective,) = objectives
        return means if isinstance(objective, Mean) else objective.score(values, probabilities)
    kinds = np.array([type(objective) for objective in objectives])
    levels = np.array([objective.level for objective in objectives])[:, None, None]
    scores = means.copy()
    for kind in set(kinds) - {Mean}:
        rows = np.flatnonzero(kinds == kind)
        scores[rows] = kind.measure(values[rows % len(values)], probabilities[rows], levels[rows])
    return scores
