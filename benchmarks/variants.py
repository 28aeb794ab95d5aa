"""Tasks that strain the search for scales. Importing this registers them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
from gymnasium.wrappers import TransformObservation

from tailwise_training.tasks.staged import Outcome
from tailwise_training.tasks.tabular import TABULAR_TASKS, TabularEnv, TabularTask


@dataclass(frozen=True)
class Variant:
    task: TabularTask
    observation_scale: float = 1.0
    # What the task's rewards were multiplied by.
    reward_scale: float = 1.0

    def make(self, **_: Any) -> gymnasium.Env[Any, Any]:
        space = gymnasium.spaces.Box(-1e30, 1e30, (2,))
        scale = self.observation_scale
        return TransformObservation(TabularEnv(self.task), lambda seen: seen * scale, space)


def with_rewards(task: TabularTask, times: float = 1.0, plus: float = 0.0) -> TabularTask:
    def outcomes(step: int, state: int, action: int) -> list[Outcome]:
        plain = task.outcomes(step, state, action)
        return [outcome._replace(reward=outcome.reward * times + plus) for outcome in plain]

    return replace(task, outcomes=outcomes)


def rare_disaster(step: int, state: int, action: int) -> list[Outcome]:
    """The last action usually pays best, and loses 2,000 once in 500 times."""
    return [
        [Outcome(1, 1)],
        [Outcome(0.5, 0), Outcome(0.5, 4)],
        [Outcome(0.499, -2), Outcome(0.499, 8), Outcome(0.002, -2000)],
    ][action]


def worth_the_risk(step: int, state: int, action: int) -> list[Outcome]:
    """The last action pays best even with its disaster, so that lies in the served tail."""
    risky = [Outcome(0.497, -2), Outcome(0.5, 10), Outcome(0.003, -300)]
    return risky if action == 2 else rare_disaster(step, state, action)


_INVENTORY = TABULAR_TASKS["Inventory"]
VARIANTS = {
    "InventoryTimes1000": Variant(with_rewards(_INVENTORY, times=1000), reward_scale=1000),
    "InventoryTimes0.001": Variant(with_rewards(_INVENTORY, times=0.001), reward_scale=0.001),
    "InventoryPlus1000": Variant(with_rewards(_INVENTORY, plus=1000)),
    "InventoryObservationsTimes1e6": Variant(_INVENTORY, observation_scale=1e6),
    # Its rewards share no unit.
    "InventoryPlusPi": Variant(with_rewards(_INVENTORY, plus=math.pi)),
    "RareDisaster": Variant(TabularTask(horizon=6, states=1, actions=3, outcomes=rare_disaster)),
    "WorthTheRisk": Variant(TabularTask(horizon=6, states=1, actions=3, outcomes=worth_the_risk)),
}

for _name, _variant in VARIANTS.items():
    gymnasium.register(f"{_name}-v0", _variant.make)
