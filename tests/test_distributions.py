"""The projection, the loss, and the search for where atoms lie."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tailwise_training.distributions import categorical
from tailwise_training.distributions.categorical import loss, project
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.support import (
    UNBOUNDED,
    Extent,
    Returns,
    better_support,
    possible_returns,
)

CPU = torch.device("cpu")
SAMPLES = 2000
whole_numbers = st.integers(-30, 30)


def slow_project(values, chances, atoms):
    """Each atom takes what its hat function gives each value."""
    return [np.interp(values, atoms, hat) @ chances for hat in np.eye(len(atoms))]


@given(
    st.lists(whole_numbers | st.floats(-40, 40), min_size=1, max_size=10),
    st.sets(whole_numbers, min_size=2).map(sorted),
)
def test_projection_matches_its_twin_and_keeps_mass_on_and_off_the_atoms(values, atoms):
    chances = np.random.default_rng(0).dirichlet(np.ones(len(values)))
    tensors = (torch.tensor(np.array(x, float)) for x in ([values], [chances], atoms))
    projected = project(*tensors)[0].numpy()
    np.testing.assert_allclose(projected, slow_project(values, chances, atoms), atol=1e-12)
    assert projected.sum() == pytest.approx(1)
    assert projected @ atoms == pytest.approx(np.clip(values, atoms[0], atoms[-1]) @ chances)


def test_the_loss_is_unbiased_on_samples():
    truth = torch.tensor([0.01, 0.29, 0.5, 0.2])

    def expected_gradient(logits):
        logits.requires_grad_()
        expected = sum(
            p * loss(logits, one, 45) for p, one in zip(truth, torch.eye(4), strict=True)
        )
        return torch.autograd.grad(expected, logits)[0].abs().max()

    assert expected_gradient(truth.log()) < 1e-5
    assert expected_gradient(truth.flip(0).log()) > 0.1


def normal_returns(level=0.0, per_step=0.0, deviation=1.0):
    steps = torch.arange(2000.0)[:, None] % 10
    shape = torch.special.ndtri((torch.arange(500) + 0.5) / 500)
    values = level + per_step * (10 - steps) ** 1.5 + deviation * shape
    return Returns(steps, values, torch.full_like(values, 1 / 500))


def flat_support(returns):
    return Extent.measure(Level.flat(CPU), returns).place(201, UNBOUNDED)


def atoms_in(support, returns):
    return support.level(returns.observations) + support.offsets


def covers(support, returns):
    atoms = atoms_in(support, returns)
    return (atoms[:, :1] <= returns.values).all() and (returns.values <= atoms[:, -1:]).all()


def test_atoms_that_fit_are_left_alone():
    support, returns = flat_support(normal_returns()), normal_returns(deviation=1.1)
    assert better_support(support, returns, UNBOUNDED, SAMPLES) is None


@pytest.mark.parametrize(
    "change", [{"deviation": 1000}, {"deviation": 0.001}, {"level": -50}, {"per_step": 1000}]
)
def test_atoms_follow_returns_that_grow_shrink_or_move(change):
    returns = normal_returns(**change)
    support = better_support(flat_support(normal_returns()), returns, UNBOUNDED, SAMPLES)
    assert covers(support, returns)
    assert support.offsets.diff().min() < 0.1 * change.get("deviation", 1)
    assert support.level.order == ("per_step" in change)


def test_one_rare_disaster_is_covered_and_the_rest_stays_fine():
    returns = normal_returns()
    returns.values[7] -= 1e5
    support = better_support(flat_support(normal_returns()), returns, UNBOUNDED, SAMPLES)
    assert covers(support, returns)
    even_spacing = 1e5 / 200
    assert support.offsets.diff().min() < even_spacing / 100


@pytest.mark.parametrize("inputs", [3, 12, 40])
def test_a_level_does_not_pass_through_the_noise_of_a_few_samples(inputs):
    draws = torch.Generator().manual_seed(inputs)
    states, noise = torch.rand(100, inputs, generator=draws), torch.randn(100, 1, generator=draws)
    drawn = torch.randint(100, (SAMPLES,), generator=draws)
    returns = Returns(states[drawn], noise[drawn], torch.ones(SAMPLES, 1))
    narrow = flat_support(normal_returns(deviation=0.01))
    offsets = better_support(narrow, returns, UNBOUNDED, samples=100).offsets
    assert min(-offsets[0], offsets[-1]) > 1


@pytest.mark.parametrize("level", [0, 1e-9, -100, 1e9])
def test_returns_with_no_spread_still_get_distinct_atoms(level):
    support = flat_support(normal_returns(level, deviation=0))
    assert (support.offsets.diff() > 0).all()
    assert covers(support, normal_returns(level, deviation=0))


@pytest.mark.parametrize(
    ("rewards", "gamma", "wanted"),
    [([1, 1], 0.99, (0, 100)), ([-2, 1], 0.5, (-4, 2)), ([-3, -1], 1, (-np.inf, 0))],
)
def test_possible_returns(rewards, gamma, wanted):
    assert possible_returns(torch.tensor(rewards), gamma) == pytest.approx(wanted)


def test_atoms_stop_at_the_best_possible_return_and_stay_there():
    returns = normal_returns(level=99)
    support = Extent.measure(Level.flat(CPU), returns).place(201, (0, 100))
    assert atoms_in(support, returns).max() == pytest.approx(100)
    assert better_support(support, returns, (0, 100), SAMPLES) is None
    assert covers(better_support(support, returns, (0, 200), SAMPLES), returns)


@pytest.mark.parametrize("members", [1, 2])
def test_the_loss_and_its_gradient_are_those_of_its_formula(members):
    torch.manual_seed(members)
    logits = (3 * torch.randn(members, 7, 31, dtype=torch.float64)).requires_grad_()
    target = (4 * torch.randn(7, 31, dtype=torch.float64)).softmax(-1)
    cdf, wanted = logits.softmax(-1).cumsum(-1)[..., :-1], target.cumsum(-1)[..., :-1]
    distance = (45 * (cdf - wanted) ** 2 / (cdf * (1 - cdf) + 0.01).detach()).mean(-1)
    plain = (distance - (target * logits.log_softmax(-1)).sum(-1)).mean()
    ours = categorical.loss(logits, target, 45)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (ours, plain)))
