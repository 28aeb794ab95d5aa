"""The shipped tasks, and the solver against their published values."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import wasserstein_distance

from tailwise import ChanceAbove, Distribution, Mean, VaR, risk
from tailwise.objectives import parse_objective
from tailwise_training.evaluation.statistics import wasserstein
from tailwise_training.tasks.solver import exact_returns, neutral_rule, neutral_value, optimum_value
from tailwise_training.tasks.tabular import TABULAR_TASKS

# (neutral, optimum) for SecondChance, Inventory, Betting and Route.
EXACT = {
    "mean": [(4, 4), (44.15, 44.15), (8, 8), (-36, -36)],
    "cvar:0.05": [(-2, 1), (-2.43, 10.72), (-24.58, 0), (-67.07, -48)],
    "cvar:0.1": [(-2, 1), (5.08, 15.03), (-19.76, 0), (-60.54, -48)],
    "cvar:0.25": [(-2, 1), (16.67, 22.47), (-11.17, 0), (-52.83, -46.34)],
    "cvar:0.5": [(0, 1.5), (27.56, 30.37), (-3.53, 0.87), (-45.91, -43.43)],
    "var:0.1": [(-2, 1), (16, 30), (-8, 3), (-54, -41)],
    "var:0.2": [(-2, 1), (27, 37), (-8, 7), (-39, -39)],
    "mean-variance:0.05": [(3, 3), (22.58, 30.53), (-2.88, 1.63), (-44.10, -42.45)],
    "mean-variance:0.2": [(0, 2.2), (-42.11, 20.79), (-35.52, 0.12), (-68.40, -45.44)],
}
SPREADS = dict(zip(TABULAR_TASKS, [4.47, 20.77, 14.75, 12.73], strict=True))


@pytest.mark.parametrize("text", EXACT)
def test_the_solver_gives_the_exact_values(text):
    objective = parse_objective(text)
    solved = [
        (neutral_value(task, objective), optimum_value(task, objective))
        for task in TABULAR_TASKS.values()
    ]
    np.testing.assert_allclose(solved, EXACT[text], atol=0.0051)


def test_the_best_chance_above_agrees_with_the_best_var():
    route = TABULAR_TASKS["Route"]
    best = optimum_value(route, VaR(0.1))
    assert optimum_value(route, ChanceAbove(best - 0.5)) > 0.9
    assert optimum_value(route, ChanceAbove(best)) <= 0.9


@pytest.mark.parametrize("name", TABULAR_TASKS)
def test_the_environment_plays_what_the_solver_solves(name):
    task, env = TABULAR_TASKS[name], gymnasium.make(f"tailwise/{name}-v0")
    rule = neutral_rule(task)
    assert np.sqrt(risk.variance(*exact_returns(task, rule))) == pytest.approx(
        SPREADS[name], abs=0.005
    )
    totals = np.zeros(2000)
    for seed in range(len(totals)):
        observation, terminated = env.reset(seed=seed)[0], False
        while not terminated:
            observation, reward, terminated, truncated, _ = env.step(rule(*map(int, observation)))
            totals[seed] += reward
        assert (observation[0], truncated) == (task.horizon, False)
    assert totals.mean() == pytest.approx(neutral_value(task, Mean()), abs=0.09 * SPREADS[name])
    assert totals.std() == pytest.approx(SPREADS[name], rel=0.08)


@pytest.mark.parametrize(
    ("name", "action", "rewards"),
    [
        ("TwoPeaks", 0.6, {3, -7}),
        ("TwoPeaks", -0.6, {1}),
        ("TwoPeaks", -0.4, {0.368}),
        ("ContinuousBetting", 1.5, {1.5, -1.5, -4.5}),
        ("ContinuousBetting", 9, {4, -4, -12}),
    ],
)
def test_continuous_rewards(name, action, rewards):
    env, seen = gymnasium.make(f"tailwise/{name}-v0"), set()
    for seed in range(200):
        env.reset(seed=seed)
        seen.add(round(env.step(np.float32([action]))[1], 3))
    assert seen == rewards


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", [*TABULAR_TASKS, "ContinuousBetting", "TwoPeaks"])
def test_gymnasium_accepts_the_environment(name):
    env = gymnasium.make(f"tailwise/{name}-v0").unwrapped
    check_env(env)
    assert env.reset()[0].tolist() == [0, 0]


def test_the_forecast_error_is_the_wasserstein_distance():
    rng = np.random.default_rng(0)
    ours, theirs = np.sort(rng.normal(size=9)), rng.normal(size=5)
    p, q = rng.dirichlet(np.ones(9)), rng.dirichlet(np.ones(5))
    wanted = wasserstein_distance(ours, theirs, p, q)
    assert wasserstein(Distribution(ours, p), theirs, q) == pytest.approx(wanted)
