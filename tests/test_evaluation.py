"""`tailwise evaluate`, on a model whose distributions are known, and its statistics."""

import json
import re
import shutil
from base64 import b64decode
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from benchmarks.processes import ROOT
from gymnasium.wrappers import TransformObservation
from mlflow.artifacts import load_text
from scipy import stats

from tailwise import ChanceAbove, CVaR, Distribution, Mean, MeanVariance, VaR, load
from tailwise.bundle import Bundle
from tailwise.registry import Registry
from tailwise_training.environments import Source, open_envs
from tailwise_training.evaluation import charts, statistics
from tailwise_training.evaluation.play import play
from tailwise_training.evaluation.runs import evaluated
from tailwise_training.evaluation.sampling import Sample
from tailwise_training.evaluation.summary import summarise
from tailwise_training.tasks.staged import Outcome
from tailwise_training.tasks.tabular import TabularEnv, TabularTask

GAME = "tests.environments:TableGame-v0"


@pytest.mark.parametrize(
    ("objective", "truth"),
    [
        (Mean(), 0),
        (CVaR(0.1), -stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1),
        (VaR(0.1), stats.norm.ppf(0.1)),
        (MeanVariance(0.5), -0.5),
        (ChanceAbove(2.5), stats.norm.sf(2.5)),
    ],
    ids=str,
)
def test_an_interval_holds_the_truth_as_often_as_it_says(objective, truth, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 200)
    samples = np.random.default_rng(0).normal(size=(200, 400))
    found = [statistics.estimate(objective, sample) for sample in samples]
    assert 0.89 <= np.mean([e.low <= truth <= e.high for e in found]) <= 0.995


def test_no_failure_seen_is_not_proof_of_none():
    sure = statistics.estimate(ChanceAbove(0), np.ones(100))
    assert (sure.value, sure.low) == (1, pytest.approx(0.025 ** (1 / 100)))


@pytest.mark.parametrize("paid", [0.1 + 0.2, float(np.float32(0.3))])
def test_rounding_does_not_lift_a_return_above_a_threshold(paid):
    chance = statistics.estimate(ChanceAbove(0.3), np.full(1000, paid))
    assert (chance.low, chance.value, chance.high) == (0, 0, pytest.approx(0.0037, abs=1e-4))


def test_the_same_rewards_in_another_order_are_no_loss():
    assert statistics.gain(Mean(), np.full(50, 0.3), np.full(50, 0.1 + 0.2)).low == 0


def test_a_gain_pairs_the_episodes_of_each_seed():
    luck = np.random.default_rng(0).normal(0, 100, 500)
    gain = statistics.gain(CVaR(0.1), luck + 1, luck)
    assert (gain.low, gain.value, gain.high) == pytest.approx((1, 1, 1))


def test_ranks_are_even_for_a_right_forecast_of_few_values_and_not_for_a_hopeful_one():
    rng, values = np.random.default_rng(0), np.tile(np.float32([-10, 0, 1]), (4000, 1))
    returns = rng.choice([-10.0, 1], 4000, p=[0.2, 0.8])
    right, hopeful = (
        statistics.ranks(values, np.tile(np.float32([p, 0, 1 - p]), (4000, 1)), returns, rng)
        for p in (0.2, 0.1)
    )
    assert [(right < level).mean() for level in (0.1, 0.6)] == pytest.approx([0.1, 0.6], abs=0.02)
    assert (hopeful < 0.1).mean() == pytest.approx(0.2, abs=0.02)


@pytest.fixture
def evaluate(cli, models):
    def run(*words, model=models / "table", env=GAME):
        result = cli("evaluate", model, *(["--env", env] * bool(env)), "--no-log", "--json", *words)
        return json.loads(result.stdout) if result.exit_code == 0 else result.stderr

    return run


def test_realised_scores_stand_beside_the_forecast_and_the_neutral_policy(evaluate):
    result = evaluate("--objective", "cvar:0.25", "--episodes", "2000")
    neutral, careful = result["trials"]
    mean, cvar, var = neutral["measures"]
    assert mean["realised"]["low"] < mean["forecast"] == 5 < mean["realised"]["high"]
    assert (cvar["objective"], cvar["forecast"], var["realised"]["value"]) == (
        "cvar:0.25",
        -10,
        -10,
    )
    own = careful["measures"][0]
    assert (careful["scope"], own["forecast"]) == ("decision", None)
    assert (own["realised"]["value"], own["neutral"], own["gain"]["low"]) == (1, -10, 11)
    assert result["notes"] == []


def test_rewards_that_cancel_are_not_above_zero():
    task = TabularTask(3, 1, 3, lambda step, *_: [Outcome(1, [0.1, 0.2, -0.3][step])])
    with open_envs(Source.given(lambda: TabularEnv(task), {}, None), 2) as envs:
        games = play(lambda turn: 0 * turn.rows, envs, [0, 1], discount=1)
    assert games.returns.tolist() == [0, 0]


def far_game():
    return TransformObservation(
        gymnasium.make(GAME), lambda seen: seen + np.float32([0, 500]), None
    )


def test_a_model_is_played_far_outside_its_range_with_a_note(evaluate, server):
    env = f"{__name__}:far_game"
    assert "100% of the episodes began outside" in evaluate(env=env)["notes"][0]
    assert "too far out" in evaluate("--server", server.address, model="table", env=env)


def test_a_wrong_forecast_and_too_few_episodes_are_said_aloud(evaluate):
    result = evaluate("--objective", "cvar:0.01", env="tests.environments:RiggedGame-v0")
    few, wrong = result["notes"]
    assert "Too few episodes for cvar:0.01 and var:0.01" in few
    assert "needs 2,000" in few
    assert result["trials"][1]["measures"][0]["realised"]["low"] is None
    assert "mean (neutral) is off: mean is too high, at 5 against" in wrong


@pytest.mark.parametrize("level", [0, 10_000])
def test_a_forecast_with_the_right_mean_and_the_wrong_tail_is_said_aloud(models, level):
    returns = level + np.random.default_rng(0).normal(0, 10, 1000)
    narrow = Distribution(np.float32([level - 1, level + 1]), np.float32([0.5, 0.5]))
    played = Sample(
        Mean(), "decision", returns, returns, returns * np.nan, narrow, returns, returns
    )
    evaluation = summarise(load(models / "table").describe(), [played], GAME, 0)
    (note,) = evaluation.notes
    assert "is off: cvar:0.1 is too high" in note
    assert evaluation.trials[0].forecast_error == pytest.approx(0.7, abs=0.05)


def test_on_route_whole_episodes_gain_and_repeated_decisions_lose(evaluate):
    words = "--objective", "cvar:0.5", "--scope", "both"
    result = evaluate(*words, model=ROOT / "models" / "route", env=None)
    _, whole, repeated = (trial["measures"][0]["gain"] for trial in result["trials"])
    assert repeated["high"] < 0 < whole["low"]
    assert result["notes"] == [
        "cvar:0.5, repeated scored worse on its own objective than acting for the mean did."
    ]


@pytest.mark.parametrize(("env_id", "marked_down"), [("Route", False), ("TolledRoute", True)])
def test_a_plan_that_overpromises_and_gains_nothing_is_not_followed(env_id, marked_down):
    prefix = "tests.environments:" if marked_down else "tailwise/"
    with open_envs(f"{prefix}{env_id}-v0", 100) as envs:
        bundle = evaluated(Bundle.read(ROOT / "models/route/1"), envs, trained_steps=100_000)
    evaluation = bundle.manifest.evaluation
    gain = evaluation.trials[1].measures[0].gain
    assert (bundle.manifest.plan.overpromise > 0) == marked_down
    assert any("showed no gain" in note for note in evaluation.notes) == marked_down
    assert gain.value == 0 if marked_down else gain.low > 5


def test_a_server_gives_the_same_figures(evaluate, server):
    words = "--objective", "var:0.3", "--episodes", "150"
    assert evaluate(*words, "--server", server.address, model="table") == evaluate(*words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--scope episode", "has no plan"),
        ("--env CartPole-v1", "which are not those of table/10"),
        ("--env tests.environments:NanGame-v0", "gave the reward nan on seed 0"),
        ("--env Absent-v0", "doesn't exist"),
        ("--report absent/report.html", "not a folder that can be written to"),
        ("--objective cvar:0.95", "ambiguous"),
        ("--episodes 1000000", "not in the range"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(evaluate, tmp_path, words, message):
    assert message in evaluate(*words.split())
    assert list(tmp_path.iterdir()) == []


def test_one_episode_of_a_sure_return_still_makes_a_report(evaluate):
    result = evaluate("--episodes", "1", "--objective", "chance-above:0")
    assert [t["measures"][0]["realised"]["low"] for t in result["trials"]] == [None, None]


def test_the_report_stands_alone_keeps_names_as_text_and_is_logged(cli, models):
    name = "<script>{{7*7}}"
    shutil.copytree(models / "table" / "2", Path(name, "2"))
    result = cli("evaluate", name, "--env", GAME, "--report", "page.html")
    assert "gain over neutral" in result.stdout
    page = Path("page.html").read_text()
    assert "&lt;script&gt;{{7*7}}/2" in page
    assert "<script" not in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    drawn = [
        b64decode(s.removeprefix("data:image/svg+xml;base64,"), validate=True) for s in sources
    ]
    titles = b"Share of episodes", b"Mean return", b"Promised quantile"
    assert all(title in picture for title, picture in zip(titles, drawn, strict=True))
    registry, run = Registry(), result.stderr.split()[-1]
    logged = registry.client.get_run(run)
    assert load_text(f"{logged.info.artifact_uri}/page.html") == page
    assert logged.data.metrics["decision/mean/forecast mean"] == 5


def test_no_edge_of_a_histogram_lies_on_a_return_to_split_its_forecast():
    returns = np.array([-99.0, -69, -54, -50, -48, -39, -24])
    assert abs(charts._edges(returns)[:, None] - returns).min() == 0.5


def test_ranks_pool_quantiles_about_one_return_but_not_a_bulk_beside_a_disaster():
    random, masses = np.random.default_rng(0), np.full((2000, 100), 0.01, np.float32)

    def distance_from_even(values, returns):
        forecasts = np.tile(np.sort(values).astype(np.float32), (len(returns), 1))
        found = statistics.ranks(forecasts, masses, returns, random)
        return stats.kstest(found.ravel(), "uniform").statistic

    gathered = np.repeat([0, 4], 50) + random.normal(0, 0.005, 100)
    assert distance_from_even(gathered, random.choice([0.0, 4.0], 2000)) < 0.05
    bulk = np.append(stats.norm.ppf(np.arange(1, 100) / 100), -10_000)
    assert distance_from_even(bulk, random.normal(-1.5, 1, 2000)) > 0.5
