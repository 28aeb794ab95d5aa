"""Turns observations and objectives into decisions. The server and `load` both call this."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailwise import inputs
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
from tailwise.following import PlanFollower
from tailwise.interface import GivenMask, Objectives, Observation, Policy
from tailwise.masks import Mask, checked_masks, mask_columns, with_observed
from tailwise.objectives import MEAN, Objective, as_objective
from tailwise.observations import IN_BATCH, IN_ONE, many_observations, one_observation
from tailwise.planning import no_plan
from tailwise.ranges import TrainedRange
from tailwise.runtime import Device, MaskRuntime, PlanRuntime, Runtime
from tailwise.spaces import Box, Discrete
from tailwise.tokens import Standing
from tailwise.weighing import PART_ATOMS, Weighed, Weigher

# A batch is weighed in parts, which bounds memory and fits the cache. A part has several rows
# even so, since reading a wide graph's weights costs as much for one. It has at most these atoms.
FEWEST_ROWS, MOST_ATOMS = 8, 2_000_000


class LocalPolicy(Policy):
    # Whether it came from the user's own registry, and so may name code to import.
    registered = False
    # An evaluation turns this off: it measures what follows an action, however wild the state.
    refuses_far_observations = True

    def __init__(self, bundle: Bundle, name: str, version: str, device: Device = "cpu") -> None:
        self.name = name
        self.version = version
        self.aliases: tuple[str, ...] = ()
        self.manifest = bundle.manifest
        self.runtime = Runtime(bundle.graph, device)
        self.runtime.check(self.manifest)
        self._plain = Weigher(self.runtime, f"{name}/{version}")
        self._plan = None
        if bundle.plan is not None:
            runtime = PlanRuntime(bundle.plan, device)
            self._plan = PlanFollower(runtime, self.manifest, name, self._plain)
        self._usual_masks = None
        if bundle.masks is not None:
            self._usual_masks = MaskRuntime(bundle.masks, device)
            self._usual_masks.check(self.manifest)
        self._observations = self.manifest.observation_space
        self._actions = self.manifest.action_space
        self._horizon = self.manifest.horizon
        self._range = TrainedRange(self.manifest)
        self._mask_columns = mask_columns(self._observations, self._actions)
        self._signature = name, version, self.manifest.discount
        atoms = len(self.manifest.examples[0].means) * self.manifest.atoms
        self._part_rows = max(PART_ATOMS // atoms, min(FEWEST_ROWS, MOST_ATOMS // atoms), 1)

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
        row = one_observation(observation, self._observations)
        mask = checked_masks(action_mask, self._actions)
        asked = as_objective(objective)
        counts = inputs.checked_steps(step, self._horizon, None, episode is not None)
        standings = [] if episode is None else [self._follower().tokens.advance(asked, episode)]
        row, mask, extrapolated = self._inputs(row, mask, counts, standings, count=None)
        mask = self._allowed(row, mask)
        weighed = self._weigh(row, [asked], mask, standings)
        decision = Decision(*self._option(weighed, weighed.best.item()), *self._signature)
        decision.extrapolated = extrapolated.item()
        if with_alternatives:
            decision.alternatives = self._alternatives(weighed, mask)
        if weighed.progress:
            (decision.progress,) = weighed.progress
        return decision

    def act_batch(
        self,
        observations: Observation,
        objectives: Objectives = MEAN,
        *,
        action_masks: GivenMask = None,
        episodes: Sequence[EpisodeStep] | None = None,
        steps: ArrayLike | None = None,
        before_part: Callable[[], None] = lambda: None,
    ) -> Decisions:
        """`before_part` may raise, to give up a batch that nobody waits for any more."""
        rows = many_observations(observations, self._observations)
        asked = inputs.many_objectives(objectives, len(rows))
        masks = checked_masks(action_masks, self._actions, len(rows))
        episodes = inputs.many_episodes(episodes, len(rows))
        counts = inputs.checked_steps(steps, self._horizon, len(rows), bool(episodes))
        standings = list[Standing]()
        if episodes:
            each = inputs.for_each_row(asked, len(rows))
            standings = self._follower().tokens.advance_all(each, episodes)
        rows, masks, extrapolated = self._inputs(rows, masks, counts, standings, len(rows))
        parts, progress = [], list[Progress]()
        for start in range(0, len(rows), self._part_rows):
            before_part()
            part = slice(start, start + self._part_rows)
            weighed = self._weigh(
                rows[part],
                asked if len(asked) == 1 else asked[part],
                self._allowed(rows[part], None if masks is None else masks[part]),
                standings[part],
            )
            parts.append(self._chosen(weighed))
            progress += weighed.progress
        whole = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        actions, values, probabilities, scores = whole
        return Decisions(
            actions, values, probabilities, scores, *self._signature, extrapolated, tuple(progress)
        )

    def describe(self) -> Description:
        origin, evaluation = self.manifest.origin, self.manifest.evaluation
        # Bundles before format 4 hold their arguments' secrets, which no caller may see.
        if evaluation:
            environment = origin.recipe.text(origin.environment)
            evaluation = evaluation.model_copy(update={"environment": environment})
        return Description(
            name=self.name,
            version=self.version,
            aliases=self.aliases,
            agent=origin.agent,
            environment=origin.environment,
            recipe=origin.recipe.redacted(),
            masked=self.manifest.masked or self._mask_columns is not None,
            torso=self.manifest.torso,
            discount=self.manifest.discount,
            observation_space=self._observations,
            action_space=self._actions,
            atoms=self.manifest.atoms,
            objectives=self.manifest.objectives,
            episode_objectives=self.manifest.episode_objectives,
            horizon=self._horizon,
            evaluation=evaluation,
        )

    def _inputs(
        self,
        rows: Floats,
        masks: Mask | None,
        steps: Floats | None,
        standings: list[Standing],
        count: int | None,
    ) -> tuple[Floats, Mask | None, Mask]:
        """The rows as every graph takes them, their masks, and which of them are extrapolated.

        `count` is the number of rows in a batch, and None for a single request.
        """
        extrapolated = self._range.extrapolated(rows)
        if np.count_nonzero(extrapolated) and self.refuses_far_observations:
            # An episode under way is always answered: a hedger must still act in a crash.
            fresh = np.array([standing.step == 0 for standing in standings] or [True])
            self._range.refuse_far(rows, fresh, IN_ONE if count is None else IN_BATCH)
        if self._mask_columns:
            masks = with_observed(masks, rows[:, self._mask_columns], self._actions, count)
        if self._horizon and standings:
            steps = np.array([[standing.step] for standing in standings], np.float32)
        return rows if steps is None else np.hstack([rows, steps]), masks, extrapolated

    def _weigh(
        self, rows: Floats, objectives: list[Objective], masks: Mask | None, at: list[Standing]
    ) -> Weighed:
        if at:
            return self._follower().weigh(rows, objectives, masks, at)
        return self._plain.weigh(rows, objectives, masks)

    def _allowed(self, rows: Floats, masks: Mask | None) -> Mask | None:
        """As [rows, actions]. What training never allowed in a state has no true forecast there."""
        if masks is None and self._usual_masks:
            return self._usual_masks.allowed(rows)
        if masks is None or isinstance(self._actions, Box):
            return None
        return self._actions.allowed_by(masks)

    def _follower(self) -> PlanFollower:
        if self._plan is None:
            raise no_plan(self.name, self.version)
        return self._plan

    def _option(self, weighed: Weighed, index: int) -> tuple[Action, Distribution, float]:
        """One action of the first row."""
        values = weighed.values[0, index % weighed.values.shape[1]]
        distribution = Distribution(values, weighed.probabilities[0, index])
        if isinstance(self._actions, Discrete):
            return self._actions.start + index, distribution, weighed.scores.item(index)
        if isinstance(self._actions, Box):
            assert weighed.proposals is not None
            action = weighed.proposals[0, index].reshape(self._actions.shape)
        else:
            (action,) = self._actions.values_at(np.array([index]))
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
        if not isinstance(self._actions, Box):
            return self._actions.values_at(weighed.best), *weighed.of_best()
        assert weighed.proposals is not None
        actions = weighed.proposals[np.arange(len(weighed.best)), weighed.best]
        return actions.reshape(-1, *self._actions.shape), *weighed.of_best()
