"""The objectives' maths, against slow twins in exact fractions."""

from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tailwise import narrowing, risk

FIVE = np.arange(5.0), np.full(5, 0.2)
levels = st.integers(1, 99).map(lambda percent: Fraction(percent, 100))


@st.composite
def distributions(draw):
    values = sorted(draw(st.lists(st.integers(-1000, 1000), min_size=1, max_size=12)))
    counts = draw(
        st.lists(st.integers(0, 9), min_size=len(values), max_size=len(values)).filter(any)
    )
    return values, [Fraction(count, sum(counts)) for count in counts]


def arrays(distribution):
    return tuple(np.array(part, float) for part in distribution)


def slow_cvar(values, chances, worst):
    total, left = 0, worst
    for value, chance in zip(values, chances, strict=True):
        total += value * min(chance, left)
        left -= min(chance, left)
    return total / worst


@given(distributions(), levels)
def test_cvar_is_the_mean_of_the_worst_share(distribution, worst):
    wanted = float(slow_cvar(*distribution, worst))
    assert risk.cvar(*arrays(distribution), float(worst)) == pytest.approx(wanted, abs=1e-9)


@given(distributions(), levels | st.just(Fraction(1)))
def test_var_is_the_first_value_to_reach_the_level_despite_float32(distribution, worst):
    values, chances = distribution
    wanted = next(v for v, c in zip(values, accumulate(chances), strict=True) if c >= worst)
    rounded = np.array(chances, np.float32).astype(float)
    assert risk.value_at_risk(np.array(values, float), rounded, float(worst)) == wanted


@given(distributions(), levels.map(float))
def test_the_two_tails_make_up_the_mean(distribution, worst):
    z = arrays(distribution)
    both = worst * risk.cvar(*z, worst) + (1 - worst) * risk.upper_cvar(*z, worst)
    assert both == pytest.approx(z[0] @ z[1], abs=1e-9)


@given(distributions(), st.integers(-1001, 1001), st.floats(0, 10))
def test_chance_above_and_mean_variance(distribution, threshold, aversion):
    pairs = list(zip(*distribution, strict=True))
    mean = sum(v * c for v, c in pairs)
    variance = sum((v - mean) ** 2 * c for v, c in pairs)
    above = sum(c for v, c in pairs if v > threshold)
    z = arrays(distribution)
    assert risk.chance_above(*z, threshold) == pytest.approx(float(above))
    assert risk.mean_variance(*z, aversion) == pytest.approx(mean - aversion * variance, abs=1e-6)


def test_cvar_splits_the_atom_on_the_boundary():
    assert risk.cvar(*FIVE, 0.25) == pytest.approx(0.2)
    assert risk.cvar(*FIVE, 1) == pytest.approx(2)


@pytest.mark.parametrize("measure", [risk.cvar, risk.value_at_risk])
@pytest.mark.parametrize("worst", [1e-12, 1e-300, 5e-324])
def test_a_vanishing_level_gives_the_worst_value_with_mass(measure, worst):
    assert measure(np.array([-9.0, -3, 5]), np.array([0, 0.5, 0.5]), worst) == -3


def test_float32_probabilities_do_not_move_a_large_mean():
    thirds = np.full(3, 1 / 3, np.float32).astype(float)
    assert risk.mean(1e9 + np.arange(3.0), thirds) == pytest.approx(1e9 + 1, abs=1e-3)


@pytest.mark.parametrize(
    "measure",
    [risk.cvar, risk.upper_cvar, risk.value_at_risk, risk.mean_variance, risk.chance_above],
)
def test_each_row_may_have_its_own_level(measure):
    rng = np.random.default_rng(0)
    values, chances = np.sort(rng.normal(size=(4, 1, 9))), rng.dirichlet(np.ones(9), (4, 3))
    each = rng.uniform(0.05, 0.95, 4)
    wanted = [[measure(values[r, 0], p, each[r]) for p in chances[r]] for r in range(4)]
    np.testing.assert_allclose(measure(values, chances, each[:, None, None]), wanted)


@pytest.mark.parametrize("measure", [risk.cvar, risk.upper_cvar, risk.mean_variance])
def test_torch_tensors_score_as_arrays_do(measure):
    tensors = map(torch.from_numpy, FIVE)
    assert measure(*tensors, 0.3).item() == pytest.approx(measure(*FIVE, 0.3))


@pytest.mark.parametrize("threshold", [0.2, -0.7, 1e6 + 0.3])
def test_a_value_on_the_threshold_is_not_above_it_by_rounding(threshold):
    values = np.float32([threshold - 1, threshold, threshold + 1]).astype(np.float64)
    assert risk.chance_above(values, np.ones(3), threshold) == pytest.approx(1 / 3)


@pytest.mark.parametrize("measure", [risk.cvar, risk.value_at_risk, risk.upper_cvar])
@pytest.mark.parametrize("atoms", [64, 145, 201])
@pytest.mark.parametrize("shared", [(1, 1), (90, 1), (90, 7)])
def test_a_large_batch_scores_as_its_rows_do_alone(measure, atoms, shared):
    draws = np.random.default_rng(atoms)
    values = draws.exponential(size=(*shared, atoms)).cumsum(-1) + draws.choice([-1e4, 0, 1e6])
    masses = draws.random((90, 7, atoms)) ** 40 * (draws.random((90, 7, atoms)) < 0.2)
    masses[:30] = (masses[:30] > 1e-3) * np.float32(0.1)
    masses[..., atoms // 2] += np.float32(0.1)
    levels = draws.choice([1e-320, 1e-9, 0.1, 0.2, 0.25, 0.5, 0.6, 1 - 1e-6], (90, 1, 1))
    levels[::9] = 0 if measure is risk.upper_cvar else 1
    assert narrowing.around(values, masses, levels)[1].shape[-1] < 20
    together = measure(values, masses, levels)
    alone = [measure(values[row % shared[0]], masses[row], levels[row]) for row in range(90)]
    assert together == pytest.approx(np.array(alone), abs=1e-6, rel=1e-12)


@pytest.mark.parametrize(("measure", "level"), [(risk.cvar, 0.05), (risk.upper_cvar, 0.95)])
def test_tails_on_one_atom_tie_exactly_in_a_large_batch(measure, level):
    draws, masses = np.random.default_rng(0), np.zeros((500, 201))
    masses[:, 41:150] = draws.random((500, 109))
    masses[:, [40, 150]] = draws.uniform(10, 50, (500, 2))
    assert len(set(measure(np.sinh(np.linspace(-3, 3, 201)), masses, level))) == 1
    repeated = np.linspace(-3, 3, 201, dtype=np.float32).clip(-0.7, 0.7)
    assert len(set(measure(repeated, draws.random((500, 201)), 0.5 + (level - 0.5) / 2))) == 1
