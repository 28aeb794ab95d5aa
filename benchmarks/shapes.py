"""Environments that give models of other shapes. Only the time that they take to serve matters."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Noise(gymnasium.Env[Any, Any]):
    def __init__(self, observations: Box, actions: int) -> None:
        self.observation_space, self.action_space = observations, Discrete(actions)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        super().reset(**options)
        return self.observation_space.sample(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, ended = (
            self.np_random.normal(action % 3, 1 + action % 5),
            self.np_random.random() < 0.3,
        )
        return self.observation_space.sample(), reward, ended, False, {}


gymnasium.register("ManyActions-v0", lambda **_: Noise(Box(0, 1, (8,)), 1000))
gymnasium.register("Image-v0", lambda **_: Noise(Box(0, 255, (4, 84, 84), np.uint8), 6))
