"""Tiny tasks whose episodes an agent must learn to plan, judged through the exported model."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from benchmarks.episodes import sample
from benchmarks.variants import Variant, with_rewards

from tailwise import ChanceAbove, CVaR, EpisodeStep, Mean, MeanVariance, VaR, risk
from tailwise_training.environments import open_envs
from tailwise_training.evaluation.sampling import Sampler
from tailwise_training.evaluation.statistics import wasserstein
from tailwise_training.evaluation.summary import summarise
from tailwise_training.planning.grid import Grid
from tailwise_training.tasks.solver import episode_returns, optimum_value
from tailwise_training.tasks.tabular import TABULAR_TASKS
from tests import training

learn = partial(training.learn, episode_risk=True)
CASINO = "tests.environments:Casino-v0"


@pytest.mark.parametrize(
    ("times", "plus"), [pytest.param(0.001, -1, marks=pytest.mark.long), (1000, np.pi * 1000)]
)
def test_one_model_is_optimal_for_every_objective_at_any_scale(times, plus):
    task = with_rewards(TABULAR_TASKS["SecondChance"], times, plus)
    gymnasium.register(env_id := f"Planned{times}x{int(plus)}-v0", Variant(task).make)
    policy = learn("c51", env_id, gamma=1, steps=20_000)
    spread, half_under = 4.47 * times, 2 * plus + 4.5 * times
    for objective in (
        CVaR(0.1),
        CVaR(0.5),
        VaR(0.2),
        MeanVariance(0.2 / times),
        ChanceAbove(half_under),
    ):
        realised = episode_returns(task, policy, objective)
        best = optimum_value(task, objective)
        assert objective.score(*realised) == pytest.approx(best, abs=1e-4 * min(spread, 1))
        first = policy.episode(objective).act([0, 0])
        assert wasserstein(first.distribution, *realised) < 0.1 * spread
    if (plus / times).is_integer():
        # A return of exactly 5 is not above 5, whichever way float32 rounds it.
        on_a_return = policy.episode(ChanceAbove(2 * plus + 5 * times)).act([0, 0])
        assert on_a_return.score == pytest.approx(0.5, abs=0.05)
    # Every return is above this, and gambling is then worth 1 more than the sure thing.
    safe = episode_returns(task, policy, ChanceAbove(2 * plus - 3 * times))
    assert risk.mean(*safe) == pytest.approx(2 * plus + 4 * times)


def test_a_plan_keeps_what_it_knows_when_its_grid_moves(monkeypatch):
    moves, covering = [], Grid.covering

    def first_too_wide(support, returns, rewards):
        moves.append(grid := covering(support, returns, rewards))
        return Grid(grid.level, 4 * grid.cell, None, 30, (40, 40)) if len(moves) <= 9 else grid

    monkeypatch.setattr(Grid, "covering", first_too_wide)
    policy = learn("c51", "tailwise/SecondChance-v0", gamma=1, steps=16_000)
    assert len(moves) > 10
    task = TABULAR_TASKS["SecondChance"]
    assert CVaR(0.5).score(*episode_returns(task, policy, CVaR(0.5))) == 1.5
    assert policy.episode(CVaR(0.5)).act([0, 0]).score == pytest.approx(1.5, abs=0.3)


@pytest.mark.parametrize(
    ("planning", "least", "most"),
    [(True, 0.1, 0.5), pytest.param(False, 0, 0.01, marks=pytest.mark.long)],
)
def test_careful_play_is_in_the_data_where_the_mean_never_goes(planning, least, most):
    """The share of late episodes that took action 0 at every step."""
    env_id = "tests.environments:Detour-v0"
    with training.opened("c51", env_id, gamma=1, steps=24_000, episode_risk=planning) as run:
        list(run.rounds())
    last_steps = run.loop.replay.contents().observation[-8000:]
    assert least <= (last_steps[last_steps[:, 0] == 7, 1] == 0).float().mean() <= most


def test_a_horizon_ends_the_return_and_the_network_counts_down_to_it():
    policy = learn("c51", "tests.environments:ShortCasino-v0", gamma=1, horizon=3, steps=24_000)
    assert policy.act_batch([0] * 3, steps=[0, 1, 2]).scores == pytest.approx([6, 4, 2], abs=0.3)
    assert sample(policy, 20, CVaR(0.1), "episode").totals.tolist() == [3] * 20
    assert policy.episode(CVaR(0.1)).act(0).score == pytest.approx(3, abs=0.3)


@pytest.mark.long
def test_a_forecast_never_passes_what_a_long_horizon_can_earn():
    policy = training.learn("c51", "CartPole-v1", gamma=1, horizon=40, steps=32_000)
    assert 33 < policy.act([0] * 4, step=0).score < 40.5


@pytest.fixture(scope="module")
def endless():
    return learn("c51", CASINO, gamma=0.99, steps=48_000)


def test_ten_thousand_discounted_steps_stay_finite_and_end_up_earning(endless):
    asked = [Mean(), CVaR(0.05), VaR(0.1), MeanVariance(0.1), ChanceAbove(150)] * 2
    steps, earned, actions = [EpisodeStep()] * len(asked), np.zeros(len(asked)), []
    rng = np.random.default_rng(0)
    for step in range(10_000):
        decided = endless.act_batch([0] * len(asked), asked, episodes=steps)
        assert np.isfinite(decided.scores).all()
        rewards = np.choose(decided.actions, [-1, 1, 8 * rng.integers(2, size=len(asked)) - 2])
        steps = [EpisodeStep(p.token, r) for p, r in zip(decided.progress, rewards, strict=True)]
        earned += 0.99**step * rewards
        actions.append(decided.actions)
    assert [p.earned for p in decided.progress] == pytest.approx(earned)
    assert decided.progress[0].weight == pytest.approx(0.99**9999, rel=1e-9, abs=0)
    assert decided.scores[:3] == pytest.approx(earned[:3])
    assert (np.array(actions)[3000:] == 2).all()


def test_a_time_limit_does_not_pass_as_a_forecast_error(endless):
    """Five steps earn about 10, of a return that is forecast at 200."""
    with open_envs("tests.environments:ShortCasino-v0", 100) as envs:
        played = Sampler(endless, envs).sample(Mean(), "decision", range(1000))
    evaluation = summarise(endless.describe(), [played], "", 0)
    (trial,), (note, warning) = evaluation.trials, evaluation.notes
    assert trial.undiscounted.value == pytest.approx(10, abs=1)
    assert trial.measures[0].realised.value == pytest.approx(trial.measures[0].forecast, abs=4)
    assert (trial.cut, trial.forecast_error) == (1, None)
    assert "cut 100.0% of the episodes" in note
    assert "0.95 of a policy's weight" in note
    assert "no evidence" in warning


def test_one_dpo_model_is_careful_over_an_episode_and_bold_for_the_mean():
    policy = learn("dpo", "tailwise/ContinuousBetting-v0", gamma=1, steps=24_000, envs=24)
    careful, bold = (sample(policy, 1000, o, "episode").returns for o in (CVaR(0.1), Mean()))
    assert np.sort(careful)[:100].mean() > -3
    assert bold.mean() > 5
