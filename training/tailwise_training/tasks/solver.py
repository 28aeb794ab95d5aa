"""Exact answers on the tabular tasks, with no discount.

An optimum over whole episodes is the best expected utility of the return against a target
(Bäuerle and Ott, 2011), found by dynamic programming over step, state and reward so far.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from tailwise.decisions import Doubles, EpisodeStep
from tailwise.errors import InvalidArgument
from tailwise.interface import Policy
from tailwise.objectives import ChanceAbove, CVaR, Mean, MeanVariance, Objective, VaR
from tailwise_training.tasks.tabular import TabularTask

# From the step and the state to an action.
Rule = Callable[[int, int], int]
# The states that a step finds, each with what an episode would send there.
Reached = list[tuple[int, EpisodeStep]]

_ROUNDING = 1e-9


def exact_returns(
    task: TabularTask, rule: Rule, start: tuple[int, int] = (0, 0)
) -> tuple[Doubles, Doubles]:
    """The ascending values and the probabilities of the return from a step and state on."""
    chosen = cache(rule)
    return _push(task, lambda step, reached: [(chosen(step, s), b"") for s, _ in reached], start)


def episode_returns(
    task: TabularTask, policy: Policy, objective: Objective, observation_scale: float = 1.0
) -> tuple[Doubles, Doubles]:
    """The same for a served policy's episode, with every token passed on as a caller would."""

    def decide(step: int, reached: Reached) -> Iterable[tuple[int, bytes]]:
        observations = np.array([(step, state) for state, _ in reached]) * observation_scale
        decisions = policy.act_batch(observations, objective, episodes=[e for _, e in reached])
        return zip(decisions.actions.tolist(), (p.token for p in decisions.progress), strict=True)

    return _push(task, decide, (0, 0))


def _push(
    task: TabularTask,
    decide: Callable[[int, Reached], Iterable[tuple[int, bytes]]],
    start: tuple[int, int],
) -> tuple[Doubles, Doubles]:
    """Push probability through step, state and reward so far, which is all that a token holds."""
    mass = {(start[1], 0.0): 1.0}
    episodes = dict.fromkeys(mass, EpisodeStep())
    for step in range(start[0], task.horizon):
        decided = list(decide(step, [(place[0], episodes[place]) for place in mass]))
        pushed: dict[tuple[int, float], float] = defaultdict(float)
        for ((state, earned), probability), (action, token) in zip(
            mass.items(), decided, strict=True
        ):
            for outcome in task.outcomes(step, state, action):
                # Rounded, so that sums in another order meet.
                place = outcome.state, round(earned + outcome.reward, 9)
                pushed[place] += probability * outcome.chance
                episodes[place] = EpisodeStep(token, outcome.reward)
        mass = pushed
    values, places = np.unique([earned for _, earned in mass], return_inverse=True)
    return values, np.bincount(places, list(mass.values())).astype(np.float64)


def neutral_rule(task: TabularTask) -> Rule:
    """The rule with the best mean. Ties go to the lowest action."""

    @cache
    def means(step: int, state: int) -> Doubles:
        if step == task.horizon:
            return np.zeros(1)
        choices = (task.outcomes(step, state, action) for action in range(task.actions))
        return np.array(
            [
                sum(o.chance * (o.reward + means(step + 1, o.state).max()) for o in c)
                for c in choices
            ]
        )

    return lambda step, state: int(
        np.argmax(means(step, state) >= means(step, state).max() - _ROUNDING)
    )


def neutral_value(task: TabularTask, objective: Objective) -> float:
    """The objective on the whole return of the policy with the best mean."""
    return float(objective.score(*exact_returns(task, neutral_rule(task))))


def optimum_value(task: TabularTask, objective: Objective) -> float:
    """The best that any policy can make the objective on the whole return."""
    level, returns = objective.level, _possible_returns(task)
    match objective:
        case Mean() | MeanVariance(level=0):
            return neutral_value(task, objective)
        case CVaR():
            shortfall = _least_cost(task, lambda earned: np.maximum(returns - earned, 0))
            return float((returns - shortfall / level).max())
        case VaR():
            chance_below = _least_cost(task, lambda earned: (earned < returns).astype(np.float64))
            return float(returns[chance_below < level * (1 - _ROUNDING)].max())
        case ChanceAbove():
            return 1 - float(
                _least_cost(task, lambda earned: np.array([earned <= level], float))[0]
            )
        case MeanVariance():
            return _best_mean_variance(task, level, returns)
    raise InvalidArgument(f"{objective} is no expected utility, so it has no exact optimum here")


def _best_mean_variance(task: TabularTask, aversion: float, returns: Doubles) -> float:
    """The maximum over b of E[G − λ(G − b)²], which the best policy reaches with b at its mean.

    A b that is d away from that loses only λd², so a coarse search cannot discard the best region
    if it keeps every b within λ·step²/4 of the best that it saw.
    """
    step = (returns[-1] - returns[0]) / 256
    centres = returns[0] + step * np.arange(257)

    def cost(earned: float) -> Doubles:
        return np.asarray(aversion * (earned - centres) ** 2 - earned)

    for _ in range(4):
        scores = -_least_cost(task, cost)
        kept = centres[scores >= scores.max() - aversion * step**2 / 4]
        step /= 16
        centres = (kept[:, None] + step * np.arange(-8, 9)).ravel()
    return float(scores.max())


def _least_cost(task: TabularTask, cost: Callable[[float], Doubles]) -> Doubles:
    """The least expected cost of the final return, for each of the costs that `cost` gives."""

    @cache
    def least(step: int, state: int, earned: float) -> Doubles:
        if step == task.horizon:
            return cost(earned)
        choices = (task.outcomes(step, state, action) for action in range(task.actions))
        expected = [
            np.dot([o.chance for o in c], [least(step + 1, o.state, earned + o.reward) for o in c])
            for c in choices
        ]
        best: Doubles = np.min(expected, axis=0)
        return best

    return least(0, 0, 0.0)


def _possible_returns(task: TabularTask) -> Doubles:
    reached = {(0, 0.0)}
    for step in range(task.horizon):
        reached = {
            (outcome.state, earned + outcome.reward)
            for state, earned in reached
            for action in range(task.actions)
            for outcome in task.outcomes(step, state, action)
        }
    return np.unique([earned for _, earned in reached])
