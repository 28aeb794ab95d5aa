"""Each representation alone, against distributions that are known."""

from functools import cache

import numpy as np
import pytest
import torch
from benchmarks.known_tails import POINTS, SHARES, fit, with_disaster
from scipy import stats

from tailwise import CVaR, Mean, VaR
from tailwise_training.agents.assembly import REPRESENTATIONS
from tailwise_training.distributions import categorical, quantiles
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.support import Support
from tailwise_training.evaluation.statistics import wasserstein
from tailwise_training.representations.spline import _bins

CPU = torch.device("cpu")
WIDTH = 32
KNOWN = {
    "two modes": np.concatenate([mode + 0.3 * stats.norm.ppf(SHARES[::2]) for mode in (-3, 3)]),
    "rare disaster": with_disaster(0.01),
    "heavy tail": stats.t.ppf(SHARES, df=3),
}
# Fixed fractions round the disaster's chance, to 0.89% or 1.2%. A softmax leaves a trace far out.
ALLOWED = {"two modes": 0.12, "rare disaster": 0.2, "heavy tail": 0.25}

each_representation = pytest.mark.parametrize("name", REPRESENTATIONS)


@cache
def fitted(name):
    return dict(zip(KNOWN, fit(name, list(KNOWN.values()), seed=0), strict=True))


@each_representation
@pytest.mark.parametrize("known", KNOWN)
def test_the_tail_is_neither_shrunk_nor_swollen(name, known):
    learnt, truth = fitted(name)[known], KNOWN[known]
    for level in 0.01, 0.05, 0.25:
        exact = truth[: round(level * POINTS)].mean()
        assert learnt.score(CVaR(level)) == pytest.approx(exact, rel=ALLOWED[known])
    assert learnt.score(Mean()) == pytest.approx(truth.mean(), abs=0.05 * truth.std())
    assert wasserstein(learnt, truth) < 0.06 * truth.std()


def test_the_usual_huber_loss_would_fail_that():
    """With a threshold as wide as the returns, it shrinks the heavy tail's 1% quantile."""
    truth, guess = torch.tensor(KNOWN["heavy tail"]), torch.linspace(-8, 0, 161)[:, None]
    errors = truth - guess
    huber = torch.nn.functional.huber_loss(errors, 0 * errors, reduction="none", delta=20)
    expectile = guess[((0.01 - (errors < 0).float()).abs() * huber).mean(1).argmin()].item()
    assert fitted("qr-dqn")["heavy tail"].score(VaR(0.01)) == pytest.approx(-4.54, rel=0.05)
    assert expectile > 0.85 * -4.54


@pytest.mark.parametrize("name", ["c51", "wq-dqn"])
def test_learnt_probabilities_keep_the_weight_of_a_disaster(name):
    chances = 0.003, 0.005, 0.01
    for learnt, chance in zip(
        fit(name, list(map(with_disaster, chances)), 0), chances, strict=True
    ):
        assert learnt.score(Mean()) == pytest.approx(-100 * chance, rel=0.12)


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


def test_the_projection_onto_a_row_of_its_own_is_c51s():
    torch.manual_seed(0)
    atoms, values, weights = torch.randn(6, 9), torch.randn(6, 13).sort().values, torch.rand(6, 13)
    rows = zip(values.sinh(), weights, atoms.sort().values.sinh(), strict=True)
    slow = torch.stack([categorical.project(*row) for row in rows])
    torch.testing.assert_close(quantiles.projected(atoms, values, weights), slow, atol=1e-4, rtol=0)


@each_representation
def test_a_diverged_network_gives_a_loss_that_says_so(name):
    support = Support(Level.flat(CPU), torch.linspace(-1, 1, 11), 1.0)
    head = REPRESENTATIONS[name](WIDTH, 11)
    target = head.target(Atoms(torch.zeros(4, 11), torch.full((4, 11), 1 / 11)), support)
    assert head.loss(torch.full((4, WIDTH), torch.nan), target).isnan()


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
