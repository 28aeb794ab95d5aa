"""The tasks with Box actions. An action outside the bounds is clipped to them."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from tailwise_training.tasks.staged import Outcome, StagedEnv
from tailwise_training.tasks.tabular import betting


class ContinuousBettingEnv(StagedEnv):
    def __init__(self) -> None:
        super().__init__(horizon=10, states=1, actions=Box(0, 4, (1,)))

    def outcomes(self, step: int, state: int, action: Any) -> list[Outcome]:
        return betting(step, state, np.clip(action, 0, 4).item())


class TwoPeaksEnv(StagedEnv):
    """A sure 1 at −0.6. At 0.6, a mean of 2 with one chance in ten of −7."""

    def __init__(self) -> None:
        super().__init__(horizon=1, states=1, actions=Box(-1, 1, (1,)))

    def outcomes(self, step: int, state: int, action: Any) -> list[Outcome]:
        position = np.clip(action, -1, 1).item()
        safe, bold = (math.exp(-(((position - peak) / 0.2) ** 2)) for peak in (-0.6, 0.6))
        return [Outcome(0.9, safe + 3 * bold), Outcome(0.1, safe - 7 * bold)]
