"""Every agent, from its environment to a served decision."""

from copy import deepcopy

import gymnasium
import numpy as np
import pytest
from benchmarks.processes import serving
from benchmarks.variants import Variant, with_rewards

from tailwise import (
    ChanceAbove,
    Client,
    CVaR,
    Mean,
    MeanVariance,
    TailwiseError,
    UpperCVaR,
    VaR,
    risk,
)
from tailwise.policy import LocalPolicy
from tailwise.probing import probe
from tailwise_training.agents import critic_learner
from tailwise_training.agents.assembly import REPRESENTATIONS
from tailwise_training.config import given_settings
from tailwise_training.distributions.support import Support
from tailwise_training.evaluation.statistics import wasserstein
from tailwise_training.kinds import KINDS
from tailwise_training.settings import DPOSettings
from tailwise_training.tasks.solver import episode_returns, exact_returns, neutral_rule
from tailwise_training.tasks.tabular import TABULAR_TASKS
from tests.training import learn, mostly_long, opened, train

OBJECTIVES = Mean(), CVaR(0.01), VaR(0.1), MeanVariance(0.2), UpperCVaR(0.9), ChanceAbove(3)
SECOND_CHANCE, SPREAD = TABULAR_TASKS["SecondChance"], 4.47
SMALL = {"gamma": 1, "hidden": 32, "batch_size": 128}
# They round off the jumps between a few likely returns.
BLURRING = "nc-qr-dqn", "ndqfn", "sdpg"
FOR_CHOICES = [name for name, kind in KINDS.items() if kind.for_choices and name != "c51"]


def with_a_plan(agent):
    """The smooth representations take longer to learn the jumps between four outcomes."""
    steps = 12_000 if agent == "wq-dqn" else 48_000
    given = SMALL | {"steps": steps, "atoms": 40, "episode_risk": True, "learning_rate": 3e-3}
    return train(agent, "tailwise/SecondChance-v0", **given)


@pytest.mark.parametrize("agent", mostly_long(FOR_CHOICES, quick=["wq-dqn"]))
def test_it_learns_both_scopes_and_forecasts_them(agent):
    policy = LocalPolicy(with_a_plan(agent), "learnt", "1")
    probe(policy)
    assert [policy.act([1, 1], objective).action for objective in (Mean(), CVaR(0.25))] == [1, 0]
    truth = exact_returns(SECOND_CHANCE, neutral_rule(SECOND_CHANCE))
    error = wasserstein(policy.act([0, 0]).distribution, *truth) / SPREAD
    assert error < (0.25 if agent in BLURRING else 0.15)
    tail = SPREAD * (0.15 if agent in BLURRING else 0.1)
    for objective, best, allowed in (CVaR(0.5), 1.5, tail), (ChanceAbove(4.5), 0.75, 0.05):
        assert objective.score(*episode_returns(SECOND_CHANCE, policy, objective)) == best
        assert policy.episode(objective).act([0, 0]).score == pytest.approx(best, abs=allowed)


@pytest.mark.parametrize("agent", mostly_long(FOR_CHOICES, quick=["wq-dqn"]))
def test_every_objective_gets_one_answer_alone_in_a_batch_and_over_grpc(agent, tmp_path):
    (bundle := with_a_plan(agent)).write(tmp_path / "model" / "1")
    local = LocalPolicy(bundle, "model", "1")
    with serving(tmp_path) as server, Client(server.address) as client:
        remote = client.policy()
        batch = remote.act_batch([[1, 1]] * len(OBJECTIVES), OBJECTIVES)
        for objective, row in zip(OBJECTIVES, batch, strict=True):
            first, again = (remote.act([1, 1], objective, with_alternatives=True) for _ in range(2))
            assert np.array_equal(first.distribution.values, again.distribution.values)
            assert first.score == max(o.distribution.score(objective) for o in first.alternatives)
            assert all((np.diff(o.distribution.values) >= 0).all() for o in first.alternatives)
            for other in row, local.act([1, 1], objective):
                assert (other.action, other.score) == pytest.approx(
                    (first.action, first.score), abs=1e-4
                )


@pytest.mark.long
@pytest.mark.parametrize(("times", "plus"), [(1e6, 0), (1e-6, 0), (1, -10_000), (0, 0)])
def test_quantiles_are_learnt_at_any_scale(times, plus):
    task, env_id = with_rewards(SECOND_CHANCE, times, plus), f"Quantiles{times:f}x{-plus}-v0"
    gymnasium.register(env_id, Variant(task).make)
    forecast = learn("wq-dqn", env_id, steps=16_000, **SMALL).act([0, 0]).distribution
    truth = exact_returns(task, neutral_rule(task))
    assert wasserstein(forecast, *truth) < 0.1 * SPREAD * times + 1e-12


@pytest.mark.long
def test_quantiles_reach_returns_that_the_warm_up_never_saw():
    policy = learn("qr-dqn", "tests.environments:LateJackpot-v0", gamma=1, warmup=1, envs=4)
    assert policy.act([0, 0], CVaR(0.1)).score == pytest.approx(100, abs=8)


@pytest.mark.parametrize(
    ("agent", "given"),
    [
        ("d4pg", {}),
        *(pytest.param(name, {}, marks=pytest.mark.long) for name in ("sdpg", "vdgl")),
        *(
            pytest.param("dpo", {"critic": name, "atoms": 50}, marks=pytest.mark.long, id=name)
            for name in REPRESENTATIONS
        ),
    ],
)
def test_a_box_agent_proposes_the_careful_action_too(agent, given):
    steps = 9_600 if agent == "d4pg" else 24_000
    policy = learn(agent, "tailwise/TwoPeaks-v0", gamma=1, steps=steps, **given)
    probe(policy)
    actions = [policy.act([0, 0], objective).action.item() for objective in (Mean(), CVaR(0.25))]
    assert actions == pytest.approx([0.6, -0.6], abs=0.12)


@pytest.mark.parametrize(
    ("agent", "env_id", "right"),
    [("iqn", "Pendulum-v1", "dpo --critic iqn"), ("d4pg", "CartPole-v1", "c51")],
)
def test_the_wrong_sort_of_actions_is_refused_with_an_agent_that_takes_them(agent, env_id, right):
    with (
        pytest.raises(TailwiseError, match=f"tailwise train {right} {env_id}"),
        opened(agent, env_id),
    ):
        pass


def test_dpo_takes_its_critics_defaults_unless_told():
    assert (DPOSettings().atoms, DPOSettings(critic="iqn").atoms) == (201, 100)
    assert (
        DPOSettings(critic="iqn", atoms=51).learning_rate == KINDS["iqn"].settings().learning_rate
    )
    assert DPOSettings(critic="iqn", atoms=51).atoms == 51


@pytest.mark.parametrize("agent", mostly_long(FOR_CHOICES, quick=["qr-dqn"]))
@pytest.mark.parametrize(("settling", "spreads"), [(False, 0.15), (True, 1e-4)])
def test_the_tails_outlive_a_move_of_the_support(agent, settling, spreads, monkeypatch):
    """Late in a run it is only stretched, since little learning is left to mend a refit."""
    with opened(agent, "tailwise/Inventory-v0", steps=4000, **SMALL) as training:
        list(training.rounds())
        critic, replay = training.agent.critic, training.loop.replay
        batch, old = replay.sample(500), critic.online.support
        before = risk.cvar(*critic.believed(batch)[1:], 0.01)
        level = deepcopy(old.level)
        level.constant += 1.5 * old.scale
        moved = Support(level, old.offsets - 1.5 * old.scale, old.scale / 2)
        monkeypatch.setattr(critic_learner, "better_support", lambda *_: moved)
        critic.review(replay, settling)
    assert (critic.online.support is moved) != settling
    assert (risk.cvar(*critic.believed(batch)[1:], 0.01) - before).abs().mean() < spreads * 20.77


@pytest.mark.parametrize(("agent", "kept"), [("sdpg", True), ("d4pg", False)])
def test_over_a_long_horizon_learnt_values_keep_their_units_late_in_a_run(agent, kept, monkeypatch):
    """A refit at 73% of a run left a forecast on Pendulum at twice the true loss."""
    tiny = {"steps": 2000, "envs": 4, "hidden": 16, "batch_size": 16, "atoms": 11}
    with opened(agent, "Pendulum-v1", **tiny) as training:
        loop, critic = training.loop, training.agent.critic.online
        for _ in training.rounds():
            if loop.done == loop.rounds // 2:
                reach = (old := critic.support).offsets
                finer = Support(old.level, reach, old.scale / 4)
                critic.support = Support(old.level, reach / 10, old.scale)
                monkeypatch.setattr(critic_learner, "better_support", lambda *_, new=finer: new)
    assert (critic.support.scale == old.scale) == kept
    assert critic.support.offsets[0] < reach[0] / 10


def test_agents_share_presets_less_the_settings_that_they_lack():
    dpo, d4pg = (given_settings(agent, None, {"preset": "pendulum"}) for agent in ("dpo", "d4pg"))
    assert d4pg | {"samples": 8} == dpo != d4pg
