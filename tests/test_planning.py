"""The plan's maths, against the exact solver and slow twins."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tailwise import CVaR, MeanVariance, VaR
from tailwise.planning import FAR, Utility, next_target
from tailwise_training.distributions import categorical
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.limits import Limits
from tailwise_training.lattice import lattice_unit
from tailwise_training.planning import curves
from tailwise_training.planning.curves import Curves
from tailwise_training.planning.grid import Grid
from tailwise_training.planning.opening import first_targets
from tailwise_training.planning.pool import OUTCOMES, Pool, distinct_rows
from tailwise_training.replay import Replay, Transitions
from tailwise_training.tasks.solver import optimum_value
from tailwise_training.tasks.tabular import TABULAR_TASKS

CPU = torch.device("cpu")


def unit_grid(core=80, reach=(150, 150)):
    return Grid(Level.flat(CPU), 1.0, 1.0, core, reach)


@given(st.integers(1, 80), st.floats(0, 1e6), st.floats(0, 1e6), st.integers(0, 99))
def test_a_grid_brackets_as_a_search_does_and_reaches_what_it_must(core, below, above, seed):
    grid = unit_grid(core, (below, above))
    assert (grid.first <= -below, grid.last >= above) == (True, True)
    draws = torch.randn(200, generator=torch.Generator().manual_seed(seed)).mul(6).sinh()
    targets = torch.cat([draws, grid.points])
    ours, searched = grid.bracket(targets), categorical.bracket(targets, grid.points)
    torch.testing.assert_close(sum(ours), sum(searched), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("rewards", "unit"),
    [
        ([-18, -3, -6], 3),
        ([4, 10], 2),
        ([0.005, -0.003, 0.012], 0.001),
        ([1001.5, 1000, 997], 0.5),
        ([1, np.pi], None),
        ([1, 1.0001], None),
        ([0], None),
    ],
)
def test_the_unit_of_rewards(rewards, unit):
    found = lattice_unit(np.float32(rewards), finest=(unit or 1) / 4)
    assert found == (unit and pytest.approx(unit, rel=1e-6))


def exact_curves(task, grid, discount=1.0):
    """The backup, with every outcome weighed by its chance, for a task of one state."""
    best = Curves(*torch.zeros(4, 1, 1, len(grid.points)))
    for step in reversed(range(task.horizon)):
        actions = []
        for action in range(task.actions):
            outcomes = task.outcomes(step, 0, action)
            rewards = [o.reward for o in outcomes for _ in range(round(20 * o.chance))]
            gains = torch.tensor(rewards, dtype=torch.float32)[:, None]
            discounts = torch.full_like(gains, discount * (step < task.horizon - 1))
            later = best.map(lambda curve: curve.expand(20, -1, -1))
            actions.append(
                curves.averaged(curves.backup(grid.points, grid, later, gains, discounts), 1)
            )
        every = Curves(*(torch.cat(curve, 1) for curve in zip(*actions, strict=True)))
        best = curves.of_best_actions(grid, every, torch.zeros(1, task.actions))
    return best


def opened(grid, best, utility, level, neutral=-1e3):
    sure = torch.tensor([[neutral]]), torch.ones(1, 1)
    target = first_targets(grid, best, sure, torch.tensor([[utility]]), torch.tensor([[level]]))
    return target.item(), Curves(*(curve.item() for curve in curves.read(grid, best, target)))


@pytest.mark.parametrize("name", ["SecondChance", "Betting", "Route"])
def test_backups_and_first_targets_reach_the_exact_optimum(name):
    task, grid = TABULAR_TASKS[name], unit_grid()
    best = exact_curves(task, grid)
    for level in 0.05, 0.25, 0.5:
        target, at = opened(grid, best, Utility.SHORTFALL, level)
        wanted = optimum_value(task, CVaR(level))
        assert target - at.shortfall / level == pytest.approx(wanted, abs=0.02)
    for level in 0.1, 0.2:
        target, _ = opened(grid, best, Utility.MISS, level)
        assert 0 <= optimum_value(task, VaR(level)) - (target + 0.5) <= 1
    # The first of these aims far beyond the grid.
    for aversion in 1e-4, 0.05, 0.2:
        _, at = opened(grid, best, Utility.SQUARE, aversion)
        wanted = optimum_value(task, MeanVariance(aversion))
        assert at.mean - aversion * at.variance == pytest.approx(wanted, abs=0.06)


def test_a_discount_scales_each_cost_by_its_own_power():
    """At γ = ½, SecondChance adds ½ for sure, or −1 or 3, to its first 0 or 4."""
    grid = unit_grid()
    best = exact_curves(TABULAR_TASKS["SecondChance"], grid, discount=0.5)
    at = Curves(*(curve.item() for curve in curves.read(grid, best, torch.tensor([[2.0]]))))
    assert (at.shortfall, at.miss) == pytest.approx((0.75, 0.25))
    assert at.variance + (at.mean - 2) ** 2 == pytest.approx((1.5**2 + 2.5**2) / 2)


def test_var_acts_for_the_mean_where_that_does_better_than_its_target():
    grid = unit_grid()
    best = exact_curves(TABULAR_TASKS["Route"], grid)
    planned, _ = opened(grid, best, Utility.MISS, 0.1)
    assert opened(grid, best, Utility.MISS, 0.1, neutral=planned + 0.5)[0] == planned
    assert opened(grid, best, Utility.MISS, 0.1, neutral=planned + 1.5)[0] < grid.first


@pytest.mark.parametrize(("gamma", "weights"), [(1, [3, 1, 0]), (0.5, [1.75, 1, 0])])
def test_what_the_steps_before_a_horizon_can_earn(gamma, weights):
    least, most = Limits(-2, 5, gamma, horizon=3).at(torch.tensor([[9.0, 0], [9, 2], [9, 3]]))
    assert (least[:, 0] / -2).tolist() == (most[:, 0] / 5).tolist() == weights


def test_true_curves_are_within_the_limits_and_hopeful_ones_are_brought_there():
    grid, limits = unit_grid(), (torch.tensor([[-144.0]]), torch.tensor([[-24.0]]))
    true = exact_curves(TABULAR_TASKS["Route"], grid)
    torch.testing.assert_close(curves.within(grid.points, true, *limits), true, atol=0.01, rtol=0)
    held = curves.within(grid.points, true.map(torch.zeros_like), *limits)
    assert [curve.item() for curve in curves.read(grid, held, torch.zeros(1, 1))] == [24, 1, -24, 0]


def test_a_safe_or_hopeless_target_goes_to_the_best_mean_whatever_the_noise():
    grid, noise = unit_grid(), torch.tensor([[[0.0], [1e-4]]])
    for miss in noise, 1 - 1e-4 + noise:
        given = Curves(noise, miss, noise, noise)
        costs = curves.costs(grid, given, torch.zeros(1, 1), torch.tensor([[0.0, 0.01]]))
        assert [cost.argmin().item() for cost in costs[:2]] == [1, 1]


@given(st.floats(-FAR, FAR), st.floats(-3e38, 3e38), st.floats(0, 1))
def test_a_target_never_overflows(target, reward, discount):
    assert abs(next_target(target, reward, discount, weight=discount)) <= FAR


def test_distinct_rows_tells_near_and_permuted_rows_apart():
    rows = torch.tensor([[1, 2], [2, 1], [1, 2], [1e8, 1e-8], [1e8, 2e-8], [2, 1]])
    firsts, places = distinct_rows(rows)
    assert len(firsts) == 4
    assert torch.equal(rows[firsts][places], rows)


def test_a_pool_keeps_each_pairs_outcomes_in_proportion_and_favours_rare_pairs():
    torch.manual_seed(0)
    actions = (torch.arange(10_000) < 100).long()
    rewards = 10.0 * actions + (torch.arange(10_000) % 100 < 3)
    states = torch.zeros(10_000, 1)
    held = Transitions(states, actions, rewards, states[:, 0], states)
    replay = Replay(10_000, held, CPU)
    replay.add(held)
    _, drawn, results = Pool(replay).sample(40_000)
    means = results.reward.view(-1, OUTCOMES).mean(1)
    assert [means[drawn == a].mean() for a in (0, 1)] == pytest.approx([0.03, 10.03], abs=0.003)
    assert drawn.float().mean() > 0.15
