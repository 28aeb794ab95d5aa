"""Steps the environments, and turns what they give into checked transitions."""

from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray
from torch import Tensor

from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.spaces import Discrete
from tailwise_training.agents.encoder import Timed
from tailwise_training.environment import action_space, blame, observation_space, to_bounds
from tailwise_training.planning.explorer import PLANNED
from tailwise_training.replay import Transitions
from tailwise_training.settings import Settings


class Collector:
    def __init__(self, envs: VectorEnv[Any, Any, Any], env_id: str, settings: Settings) -> None:
        self.observation_space = observation_space(envs.single_observation_space)
        self.action_space = action_space(envs.single_action_space)
        self._timed = settings.horizon is not None
        self.observed = Timed(self.observation_space) if self._timed else self.observation_space
        self.steps = 0
        self.episodes = self.longest_episode = 0
        # Steps into each copy's present episode.
        self.ages = np.zeros(envs.num_envs, np.int64)
        self._envs = envs
        self._env_id = env_id
        self._gamma = settings.gamma
        self._totals = np.zeros(envs.num_envs)
        # These explore least and act for the mean, so their returns are nearest to the served ones.
        self._reported = np.arange(envs.num_envs) < envs.num_envs / 3
        self._reported[PLANNED] = False
        self._finished: list[float] = []
        # Consecutive seeds would give neighbouring runs nearly the same environments.
        seeds = np.random.SeedSequence(settings.seed).generate_state(envs.num_envs).tolist()
        with blame(env_id):
            first, _ = envs.reset(seed=seeds)
        self.observations = self.checked_observations(first, self.ages)

    def step(self, actions: Tensor) -> tuple[Transitions, Tensor]:
        """One transition from each environment, and which of them ended an episode."""
        for_envs = self.for_envs(actions)
        with blame(self._env_id):
            after, rewards, terminated, truncated, info = self._envs.step(for_envs)
        self.steps += self._envs.num_envs
        ended = terminated | truncated
        if self._gamma == 1 and (truncated & ~terminated).any():
            raise InvalidArgument(
                f"{self._env_id} truncated an episode, and with --gamma 1 the return beyond that "
                "point has no finite value. Use a discount such as --gamma 0.99; or, if the time "
                "limit is part of the task, end the return there with "
                f"--horizon {self.ages[truncated & ~terminated].min() + 1}."
            )
        self.ages += 1
        before = self.observations
        self.observations = self.checked_observations(after, self.ages * ~ended)
        reached = self.observations
        if ended.any():
            # `after` already holds the next episode's first observation there.
            reached = reached.clone()
            final = np.stack(info["final_obs"][ended])
            reached[ended] = self.checked_observations(final, self.ages[ended])
        checked_rewards = self._finite(rewards, "reward")
        self._totals += rewards
        self._finished += self._totals[ended & self._reported].tolist()
        self._totals[ended] = 0
        self.episodes += int(ended.sum())
        self.longest_episode = int(self.ages.max(initial=self.longest_episode, where=ended))
        self.ages[ended] = 0
        discounts = torch.from_numpy(~terminated) * self._gamma
        transitions = Transitions(before, actions, checked_rewards, discounts.float(), reached)
        return transitions, torch.from_numpy(ended)

    def take_finished(self) -> list[float]:
        """The undiscounted returns of the copies that are reported, since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def for_envs(self, actions: Tensor) -> NDArray[Any]:
        space = self.action_space
        if isinstance(space, Discrete):
            return (actions + space.start).numpy()
        low, high = (torch.tensor(bound, dtype=torch.float64) for bound in (space.low, space.high))
        scaled = to_bounds(actions.double(), low, high).numpy()
        return scaled.reshape(-1, *space.shape).astype(self._envs.single_action_space.dtype)

    def checked_observations(self, observations: NDArray[Any], ages: NDArray[Any]) -> Tensor:
        rows = observations.reshape(len(observations), -1)
        return self._finite(np.column_stack([rows, ages]) if self._timed else rows, "observation")

    def _finite(self, numbers: NDArray[Any], what: str) -> Tensor:
        with np.errstate(over="ignore"):
            single = numbers.astype(np.float32)
        finite = np.isfinite(single)
        if not finite.all():
            raise TailwiseError(
                f"{self._env_id} gave the {what} {numbers[~finite][0]} by step {self.steps}. "
                f"Fix the environment: every {what} must be a finite float32, with no NaN."
            )
        return torch.from_numpy(single)
