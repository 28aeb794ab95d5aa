"""The frame that all shipped tasks share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

Observation = NDArray[np.float32]


class Outcome(NamedTuple):
    chance: float
    reward: float
    state: int = 0


class StagedEnv(gymnasium.Env[Observation, Any]):
    """Observes [step, state] from [0, 0], and terminates after `horizon` steps."""

    def __init__(self, horizon: int, states: int, actions: gymnasium.Space[Any]) -> None:
        # Gymnasium warns of a Box with no width, so a lone state still gets one.
        high = np.array([horizon, max(states - 1, 1)], np.float32)
        self.observation_space = gymnasium.spaces.Box(np.zeros(2, np.float32), high)
        self.action_space = actions
        self._horizon = horizon
        self._step = self._state = 0

    @abstractmethod
    def outcomes(self, step: int, state: int, action: Any) -> Sequence[Outcome]: ...

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._step = self._state = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        draw = self.np_random.random()
        for outcome in self.outcomes(self._step, self._state, action):
            draw -= outcome.chance
            if draw < 0:
                break
        self._step += 1
        self._state = outcome.state
        return self._observe(), float(outcome.reward), self._step >= self._horizon, False, {}

    def _observe(self) -> Observation:
        return np.array([self._step, self._state], np.float32)
