"""Small Gymnasium environments whose best policies are known exactly."""

import gymnasium

from tailwise_training.tasks.continuous import ContinuousBettingEnv, TwoPeaksEnv
from tailwise_training.tasks.tabular import TABULAR_TASKS, TabularEnv


def register_tasks() -> None:
    for name, task in TABULAR_TASKS.items():
        gymnasium.register(f"tailwise/{name}-v0", _path(TabularEnv), kwargs={"task": task})
    gymnasium.register("tailwise/ContinuousBetting-v0", _path(ContinuousBettingEnv))
    gymnasium.register("tailwise/TwoPeaks-v0", _path(TwoPeaksEnv))


def _path(env: type) -> str:
    return f"{env.__module__}:{env.__name__}"
