"""Steps the environments, and turns what they give into checked transitions."""

from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray
from torch import Tensor

from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.spaces import Discrete
from tailwise_training.environment import action_space, blame, observation_space, to_bounds
from tailwise_training.replay import Transitions


class Collector:
    def __init__(
        self, envs: VectorEnv[Any, Any, Any], env_id: str, gamma: float, seed: int
    ) -> None:
        self.observation_space = observation_space(envs.single_observation_space)
        self.action_space = action_space(envs.single_action_space)
        self.steps = 0
        self.episodes = self.longest_episode = 0
        # Steps into each copy's present episode.
        self.ages = np.zeros(envs.num_envs, np.int64)
        self._envs = envs
        self._env_id = env_id
        self._gamma = gamma
        self._totals = np.zeros(envs.num_envs)
        # The first copies explore least, so their returns are nearest to the served policy's.
        self._reported = np.arange(envs.num_envs) < envs.num_envs / 4
        self._finished: list[float] = []
        # Consecutive seeds would give neighbouring runs nearly the same environments.
        seeds = np.random.SeedSequence(seed).generate_state(envs.num_envs).tolist()
        with blame(env_id):
            first, _ = envs.reset(seed=seeds)
        self.observations = self._checked_observations(first)

    def step(self, actions: Tensor) -> tuple[Transitions, Tensor]:
        """One transition from each environment, and which of them ended an episode."""
        for_envs = self._for_envs(actions)
        with blame(self._env_id):
            after, rewards, terminated, truncated, info = self._envs.step(for_envs)
        self.steps += self._envs.num_envs
        ended = terminated | truncated
        if self._gamma == 1 and (truncated & ~terminated).any():
            raise InvalidArgument(
                f"{self._env_id} truncated an episode, and with --gamma 1 the return beyond that "
                "point has no finite value. Use a discount such as --gamma 0.99; or, if the time "
                "limit is part of the task, put the step in the observation and report the "
                "limit as `terminated`."
            )
        before, self.observations = self.observations, self._checked_observations(after)
        reached = self.observations
        if ended.any():
            # `after` already holds the next episode's first observation there.
            reached = reached.clone()
            reached[ended] = self._checked_observations(np.stack(info["final_obs"][ended]))
        checked_rewards = self._finite(rewards, "reward")
        self._totals += rewards
        self._finished += self._totals[ended & self._reported].tolist()
        self._totals[ended] = 0
        self.episodes += int(ended.sum())
        self.ages += 1
        self.longest_episode = int(self.ages.max(initial=self.longest_episode, where=ended))
        self.ages[ended] = 0
        discounts = torch.from_numpy(~terminated) * self._gamma
        transitions = Transitions(before, actions, checked_rewards, discounts.float(), reached)
        return transitions, torch.from_numpy(ended)

    def take_finished(self) -> list[float]:
        """The undiscounted returns of the first quarter of the copies, since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def _for_envs(self, actions: Tensor) -> NDArray[Any]:
        space = self.action_space
        if isinstance(space, Discrete):
            return (actions + space.start).numpy()
        low, high = (torch.tensor(bound, dtype=torch.float64) for bound in (space.low, space.high))
        scaled = to_bounds(actions.double(), low, high).numpy()
        return scaled.reshape(-1, *space.shape).astype(self._envs.single_action_space.dtype)

    def _checked_observations(self, observations: NDArray[Any]) -> Tensor:
        return self._finite(observations.reshape(len(observations), -1), "observation")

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
