"""Fresh episodes of a served policy, for one objective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.decisions import Decisions, Distribution, Doubles, EpisodeStep
from tailwise.interface import Policy
from tailwise.masks import Mask, allows_any
from tailwise.objectives import Mean, Objective
from tailwise.results import Scope
from tailwise.spaces import Box
from tailwise_training.environments import Copies, Seen
from tailwise_training.evaluation.play import Turn, longest_episode, play
from tailwise_training.evaluation.statistics import ranks


@dataclass(frozen=True)
class Sample:
    objective: Objective
    scope: Scope
    # Discounted. Where a time limit cut an episode, the rest is drawn from the model's forecast.
    returns: Doubles
    # Undiscounted, and only as far as played.
    totals: Doubles
    # The discount on that rest, or NaN where the episode ran to its end.
    cut_weights: Doubles
    # The mixture of all first steps' distributions, and each return's quantile in its own.
    forecast: Distribution
    ranks: Doubles
    # Discounted, and only as far as played.
    played: Doubles
    # Whether each episode began outside the trained range.
    extrapolated: Mask = field(default_factory=lambda: np.zeros(0, np.bool_))

    def joined(self, other: "Sample") -> "Sample":
        both = self, other
        arrays = {
            name: np.concatenate([getattr(sample, name) for sample in both])
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        parts = [(s.forecast.values, len(s.returns) * s.forecast.probabilities) for s in both]
        return replace(self, forecast=_mixture(parts), **arrays)  # type: ignore[arg-type]

    @property
    def is_neutral(self) -> bool:
        return isinstance(self.objective, Mean)

    @property
    def unplayed(self) -> float:
        """The share of the returns' weight that lies beyond a cut."""
        return float(np.nan_to_num(self.cut_weights).mean())

    @property
    def was_promised(self) -> bool:
        """A single decision's distribution assumes that the later ones are for the mean."""
        return self.scope == "episode" or self.is_neutral


class Sampler:
    def __init__(
        self,
        policy: Policy,
        envs: Copies,
        most_steps: int | None = None,
        on_episodes: Callable[[int], object] = lambda count: None,
    ) -> None:
        self.policy, self.description = policy, policy.describe()
        self._envs, self._on_episodes = envs, on_episodes
        about = self.description
        self._most_steps = most_steps or longest_episode(envs, about.discount, about.horizon)

    def sample(
        self,
        objective: Objective,
        scope: Scope,
        seeds: Sequence[int],
        enough: Callable[[int, int], bool] = lambda episodes, steps: False,
    ) -> Sample:
        """One episode for each seed, or until so many episodes and steps are `enough`."""
        random = np.random.default_rng(seeds[0])
        copies = 1 if self._envs.one_at_a_time else self._envs.count
        parts, forecasts, steps = [], [], 0
        for start in range(0, len(seeds), copies):
            wave = seeds[start : start + copies]
            player = _Player(self.policy, objective, scope)
            games = play(
                player.choose, self._envs, wave, self.description.discount, self._most_steps
            )
            if start == 0 and self._envs.found_late_generators():
                # Those episodes may all have drawn the same numbers.
                return self.sample(objective, scope, seeds, enough)
            weights, played = np.full(len(wave), np.nan), games.returns.copy()
            for turn in games.cut:
                weights[turn.rows] = self.description.discount**turn.step
                games.returns[turn.rows] += weights[turn.rows] * _draw(
                    player.decide(self._open(turn)), random
                )
            values, probabilities = player.first.values, player.first.probabilities
            quantiles = ranks(values, probabilities, games.returns, random)
            marks = player.first.extrapolated
            parts.append((games.returns, games.totals, weights, quantiles, played, marks))
            forecasts.append(_merged(values, probabilities))
            self._on_episodes(len(wave))
            steps += games.steps
            if enough(start + len(wave), steps):
                break
        waves = [totals for _, totals, *_ in parts]
        if copies > 1 and (
            self._envs.one_at_a_time or self._shows_lockstep(waves, objective, scope, seeds[0])
        ):
            self._envs.one_at_a_time = True
            self._on_episodes(-sum(len(returns) for returns, *_ in parts))
            return self.sample(objective, scope, seeds, enough)
        returns, totals, weights, *rest = map(np.concatenate, zip(*parts, strict=True))
        return Sample(objective, scope, returns, totals, weights, _mixture(forecasts), *rest)

    def _shows_lockstep(
        self, waves: list[Doubles], objective: Objective, scope: Scope, seed: int
    ) -> bool:
        """Whether the copies earn the same as each other, though not the same in every episode.

        Those do that walk through one data set, or whose generator no seed reaches. Only the
        successive episodes of one copy are then a fair sample.
        """
        if len(waves[0]) == 1 or any(np.ptp(totals) for totals in waves):
            return False
        if len(waves) == 1:
            player, seeds = _Player(self.policy, objective, scope), [seed] * len(waves[0])
            discount = self.description.discount
            again = play(player.choose, self._envs, seeds, discount, self._most_steps)
            waves = [*waves, again.totals]
        return len({totals[0] for totals in waves}) > 1

    def _open(self, cut: Turn) -> Turn:
        """An episode that a time limit has cut may allow nothing. Training then allowed all."""
        (observations, masks), actions = cut.seen, self._envs.action_space
        if masks is None or isinstance(actions, Box):
            return cut
        stuck, observations = ~allows_any(masks, actions), observations.copy()
        if columns := self._envs.mask_columns:
            observations[stuck, columns] = 1
        return cut._replace(seen=Seen(observations, masks | stuck[:, None]))


class _Player:
    """Asks the policy as any caller would, and keeps each episode's token."""

    first: Decisions

    def __init__(self, policy: Policy, objective: Objective, scope: Scope) -> None:
        self._policy, self._objective, self._scope = policy, objective, scope
        self._tokens: dict[int, bytes] = {}

    def choose(self, turn: Turn) -> NDArray[Any]:
        decisions = self.decide(turn)
        if turn.step == 0:
            self.first = decisions
        return decisions.actions

    def decide(self, turn: Turn) -> Decisions:
        observations, masks = turn.seen
        ask = partial(self._policy.act_batch, observations, self._objective, action_masks=masks)
        if self._scope == "decision":
            return ask(steps=turn.step)
        rows = turn.rows.tolist()
        episodes = [
            EpisodeStep(self._tokens[row], reward) if turn.step else EpisodeStep()
            for row, reward in zip(rows, turn.rewards.tolist(), strict=True)
        ]
        decisions = ask(episodes=episodes)
        self._tokens.update(zip(rows, (p.token for p in decisions.progress), strict=True))
        return decisions


def _draw(decisions: Decisions, random: np.random.Generator) -> Doubles:
    cumulative = decisions.probabilities.cumsum(1)
    atoms = (cumulative[:, :-1] < random.random((len(decisions), 1)) * cumulative[:, -1:]).sum(1)
    return np.asarray(decisions.values[np.arange(len(atoms)), atoms], np.float64)


def _mixture(parts: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> Distribution:
    values, masses = _merged(*map(np.concatenate, zip(*parts, strict=True)))
    return Distribution(values, (masses / masses.sum()).astype(np.float32))


def _merged(values: NDArray[Any], masses: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    distinct, places = np.unique(values.ravel(), return_inverse=True)
    return distinct, np.bincount(places, masses.ravel())
