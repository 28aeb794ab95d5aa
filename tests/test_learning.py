"""Tiny tasks that an agent must learn, judged through the exported model."""

import gymnasium
import numpy as np
import pytest
from benchmarks.episodes import sample
from benchmarks.variants import Variant, with_rewards

from tailwise import CVaR, Mean, VaR
from tailwise_training.environments.spaces import action_space
from tailwise_training.evaluation.statistics import wasserstein
from tailwise_training.tasks.solver import exact_returns, neutral_rule
from tailwise_training.tasks.tabular import TABULAR_TASKS
from tests.training import learn, mostly_long, train


@pytest.mark.parametrize(
    ("times", "plus", "observation_scale"),
    [
        pytest.param(1, 0, 1, marks=pytest.mark.long),
        pytest.param(1000, 0, 1e-4, marks=pytest.mark.long),
        (0.001, 0, 1e6),
        (1, -10_000, 1),
    ],
)
def test_c51_learns_the_distribution_at_any_scale(times, plus, observation_scale):
    task = with_rewards(TABULAR_TASKS["SecondChance"], times, plus)
    env_id = f"Scaled{times}x{-plus}-v0"
    gymnasium.register(env_id, Variant(task, observation_scale).make)
    policy = learn("c51", env_id, gamma=1, steps=16_000, envs=32)
    second_step = [observation_scale] * 2
    assert policy.act(second_step, Mean()).action == 1
    assert policy.act(second_step, CVaR(0.25)).action == 0
    truth = exact_returns(task, neutral_rule(task))
    assert wasserstein(policy.act([0, 0]).distribution, *truth) < 0.1 * 4.47 * times


@pytest.mark.parametrize(("ending", "worth"), [("Terminated", 1 / (1 - 0.6)), ("Truncated", 10)])
def test_truncation_bootstraps_and_termination_does_not(ending, worth):
    policy = learn("c51", f"tests.environments:Forgetful{ending}-v0", gamma=0.9, steps=12_000)
    assert policy.act([0]).score == pytest.approx(worth, rel=0.05)


def test_returns_travel_back_through_hundreds_of_steps():
    """At γ = 0.99 the warm-up's random play is worth about −50, and the learnt policy 0."""
    policy = learn("c51", "tests.environments:Treadmill-v0", steps=64_000)
    assert policy.act([0.5]).score == pytest.approx(0, abs=3)


def test_returns_that_the_warm_up_never_saw_are_not_clipped():
    policy = learn(
        "c51", "tests.environments:LateJackpot-v0", gamma=1, warmup=1, envs=4, steps=4000
    )
    assert policy.act([0, 0], CVaR(0.1)).score == pytest.approx(100, abs=8)


def test_a_level_that_depends_on_step_and_state_together_keeps_the_resolution():
    distribution = (
        learn("c51", "tests.environments:Tiers-v0", gamma=1, steps=32_000).act([1, 2]).distribution
    )
    assert distribution.mean == pytest.approx(6000, abs=1)
    quantiles = [distribution.score(VaR(level)) - 6000 for level in (0.06, 0.3, 0.7)]
    assert quantiles == pytest.approx([-3, -1, 1], abs=1.2)


def test_small_stakes_are_told_apart_beside_large_ones():
    """Their CVaRs are 1 and −2. Atoms spaced for the large stakes would score them alike."""
    policy = learn("c51", "tests.environments:MixedStakes-v0", gamma=1, steps=32_000, seed=1)
    sure, gamble = policy.act([1, 0], CVaR(0.1), with_alternatives=True).alternatives
    assert sure.score == pytest.approx(1, abs=2)
    assert gamble.score < sure.score - 2


def test_an_environment_that_reuses_its_observation_bootstraps_from_the_true_last_one():
    policy = learn("c51", "tests.environments:Careless-v0", gamma=0.8)
    assert policy.act_batch([0, 1]).scores == pytest.approx([-3, -5], abs=0.15)


def test_float64_action_bounds_round_inwards():
    space = gymnasium.spaces.Box(np.array([-0.1, 0.1, 1]), np.array([0.1, 0.7, 1]), dtype=float)
    served = action_space(space)
    for bound, given in (served.low, space.low), (served.high, space.high):
        assert space.contains(np.float32(bound))
        assert bound == pytest.approx(given)


def test_discrete_spaces_may_start_anywhere():
    policy = learn("c51", "tests.environments:Match-v0", steps=3000)
    assert policy.act_batch([-1, 0, 1]).actions.tolist() == [9, 10, 11]
    assert sample(policy, 600, Mean()).totals.tolist() == [1] * 600


@pytest.mark.long
def test_one_dpo_model_is_bold_for_the_mean_and_careful_for_cvar():
    policy = learn("dpo", "tailwise/TwoPeaks-v0", steps=64_000, envs=32)
    bold, careful = policy.act([0, 0], Mean()), policy.act([0, 0], CVaR(0.25))
    assert bold.action == pytest.approx([0.6], abs=0.1)
    assert careful.action == pytest.approx([-0.6], abs=0.1)
    assert 1 - bold.distribution.score("chance-above:-1") == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    "weighting", mostly_long(["argmax", "linear", "boltzmann", "uniform"], quick=["boltzmann"])
)
def test_dpo_aims_within_uneven_bounds_with_each_weighting(weighting):
    policy = learn("dpo", "tests.environments:Aim-v0", weighting=weighting, batch_size=64)
    action = policy.act(np.full((2, 2), 7e5)).action
    assert action.shape == (2, 1)
    assert action[0] == pytest.approx([-0.7], abs=0.1)
    assert action[1] == pytest.approx([250], abs=20)


@pytest.mark.parametrize(
    ("agent", "env_id"),
    [
        ("c51", "tests.environments:Careless-v0"),
        pytest.param("dpo", "Pendulum-v1", marks=pytest.mark.long),
    ],
)
def test_one_seed_gives_one_model(agent, env_id):
    first, again, other = (
        train.__wrapped__(agent, env_id, steps=500, seed=seed, episode_risk=seed == 1)
        for seed in (1, 1, 2)
    )
    assert first == again
    assert first.graph != other.graph
