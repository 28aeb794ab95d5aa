"""Each representation alone, against distributions that are known."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy import stats

from tailwise import CVaR, Distribution, Mean
from tailwise_training.agents.assembly import REPRESENTATIONS
from tailwise_training.agents.optimiser import Optimiser
from tailwise_training.distributions import quantiles
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.support import UNBOUNDED, Extent, Returns, Support
from tailwise_training.evaluation.statistics import wasserstein
from tailwise_training.representations.spline import _bins

CPU = torch.device("cpu")
POINTS, DRAWS, WIDTH, UPDATES = 20_000, 1000, 32, 1000
EVEN = (np.arange(POINTS) + 0.5) / POINTS
# Each is POINTS equally likely values, in order.
KNOWN = {
    "two modes": np.concatenate([mode + 0.3 * stats.norm.ppf(EVEN[::2]) for mode in (-3, 3)]),
    "rare disaster": np.where(EVEN < 0.005, -100, stats.norm.ppf(EVEN)),
    "heavy tail": stats.t.ppf(EVEN, df=3),
}

each_representation = pytest.mark.parametrize("name", REPRESENTATIONS)


@cache
def fitted(name):
    """One head learns all three from random samples, as three states of one task."""
    torch.manual_seed(0)
    truths = torch.tensor(np.array(list(KNOWN.values())), dtype=torch.float32)
    features = torch.randn(len(KNOWN), WIDTH).relu()
    returns = Returns(features, truths, torch.ones_like(truths))
    support = Extent.measure(Level.flat(CPU), returns).place(201, UNBOUNDED)
    residuals, masses = truths - support.level.constant, torch.full((3, DRAWS), 1 / DRAWS)
    head = REPRESENTATIONS[name](WIDTH, 201 if name == "c51" else 100)
    optimiser = Optimiser(head, 0.02)
    for update in range(UPDATES):
        drawn = residuals[:, torch.randint(POINTS, (DRAWS,)).sort().values]
        target = head.target(Atoms(drawn, masses), support)
        optimiser.step(head.loss(features, target), update / UPDATES)
    with torch.no_grad():
        values, probabilities = torch.broadcast_tensors(*head(features, support))
    learnt = map(Distribution, values.numpy() + support.level.constant, probabilities.numpy())
    return dict(zip(KNOWN, learnt, strict=True))


@each_representation
@pytest.mark.parametrize("known", KNOWN)
def test_the_tail_is_neither_shrunk_nor_swollen(name, known):
    """Expectiles would put the disaster's CVaR at 0.01, which is −51, near −30."""
    learnt, truth = fitted(name)[known], KNOWN[known]
    for level in 0.01, 0.05, 0.25:
        exact = truth[: round(level * POINTS)].mean()
        assert learnt.score(CVaR(level)) == pytest.approx(exact, rel=0.15)
    assert learnt.score(Mean()) == pytest.approx(truth.mean(), abs=0.05 * truth.std())
    assert wasserstein(learnt, truth) < 0.06 * truth.std()


@each_representation
def test_the_gap_between_two_modes_stays_nearly_empty(name):
    learnt = fitted(name)["two modes"]
    assert learnt.probabilities[abs(learnt.values) < 1.5].sum() < 0.05


@each_representation
@pytest.mark.parametrize("size", [0.1, 30, 1e4])
def test_any_features_give_the_same_ascending_distribution_each_time(name, size):
    torch.manual_seed(0)
    support = Support(Level.flat(CPU), torch.linspace(-50, 20, 37), 2.0)
    head, features = REPRESENTATIONS[name](WIDTH, 37), size * torch.randn(50, 3, WIDTH)
    values, probabilities = atoms = head(features, support)
    torch.testing.assert_close(head(features, support), atoms, atol=0, rtol=0)
    assert (values.diff() >= 0).all()
    assert -50 <= values.min() <= values.max() <= 20.001
    assert (probabilities >= 0).all()
    assert (probabilities.sum(-1) - 1).abs().max() < 1e-5


def test_the_quick_loss_has_the_gradient_of_the_pinball_loss_over_all_pairs():
    torch.manual_seed(0)
    guesses, positions = torch.randn(2, 5, 9, requires_grad=True), torch.rand(9)
    values, weights = torch.randn(5, 13).sort().values, torch.rand(5, 13)
    errors, shares = values[:, None] - guesses[..., None], quantiles.fractions(positions)[:, None]
    pinball = (weights[:, None] * errors * (shares - (errors < 0).float())).sum(-1)
    slow = (pinball / (shares * (1 - shares) + 1e-3)[:, 0]).mean()
    quick = quantiles.loss(guesses, positions, values, weights)
    torch.testing.assert_close(*(torch.autograd.grad(loss, guesses) for loss in (quick, slow)))


def test_the_spline_finds_the_bins_that_a_search_does():
    torch.manual_seed(0)
    knots, positions = torch.rand(40, 15).sort().values, (torch.arange(50) + 0.3) / 50
    assert _bins(knots, positions).equal(torch.searchsorted(knots, positions.repeat(40, 1)))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_units_and_returns_convert_both_ways(scale):
    residuals = scale * torch.tensor([-9e3, -3, -0.01, 0, 0.5, 40])
    support = Support(Level.flat(CPU), scale * torch.linspace(-1e4, 100, 11), scale)
    units = support.to_units(residuals)
    torch.testing.assert_close(units, (residuals / scale).asinh())
    torch.testing.assert_close(support.from_units(units) / scale, residuals / scale)
