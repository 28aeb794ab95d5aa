"""The tasks with Discrete actions. One table of outcomes drives the environment and the solver."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from gymnasium.spaces import Discrete

from tailwise_training.tasks.staged import Outcome, StagedEnv


@dataclass(frozen=True)
class TabularTask:
    horizon: int
    states: int
    actions: int
    # (step, state, action) to what may follow.
    outcomes: Callable[[int, int, int], Sequence[Outcome]]


class TabularEnv(StagedEnv):
    def __init__(self, task: TabularTask) -> None:
        super().__init__(task.horizon, task.states, Discrete(task.actions))
        self.task = task

    def outcomes(self, step: int, state: int, action: Any) -> Sequence[Outcome]:
        if action not in range(self.task.actions):
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        return self.task.outcomes(step, state, int(action))


def second_chance(step: int, state: int, action: int) -> list[Outcome]:
    if step == 0:
        return [Outcome(0.5, 0, 1), Outcome(0.5, 4, 1)]
    return [Outcome(0.5, -2, 1), Outcome(0.5, 6, 1)] if action else [Outcome(1, 1, 1)]


@cache
def inventory(step: int, stock: int, order: int) -> list[Outcome]:
    bought = min(order, 10 - stock)
    outcomes = []
    for demand in range(9):
        binomial = math.comb(8, demand) * 0.6**demand * 0.4 ** (8 - demand)
        sold = min(demand, stock + bought)
        left = stock + bought - sold
        chance = 0.75 * binomial + 0.25 * (demand == 0)
        outcomes.append(Outcome(chance, 5 * sold - 3 * bought - left, left))
    return outcomes


def betting(step: int, state: int, stake: float) -> list[Outcome]:
    return [Outcome(0.65, stake), Outcome(0.3, -stake), Outcome(0.05, -3 * stake)]


def route(step: int, state: int, road: int) -> list[Outcome]:
    return [
        [Outcome(1, -6)],
        [Outcome(0.7, -4), Outcome(0.3, -8)],
        [Outcome(0.9, -3), Outcome(0.1, -18)],
    ][road]


TABULAR_TASKS = {
    "SecondChance": TabularTask(horizon=2, states=2, actions=2, outcomes=second_chance),
    "Inventory": TabularTask(horizon=10, states=11, actions=7, outcomes=inventory),
    "Betting": TabularTask(horizon=10, states=1, actions=5, outcomes=betting),
    "Route": TabularTask(horizon=8, states=1, actions=3, outcomes=route),
}
