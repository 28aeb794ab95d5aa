"""`tailwise promote`, `rollback` and `models`."""

import json
import sys

import numpy as np
import pytest

from tailwise import Mean, load
from tailwise.bundle import Bundle
from tailwise.policy import LocalPolicy
from tailwise.promotion import records
from tailwise.promotion.evidence import Terms
from tailwise_training.evaluation.sampling import Sample
from tailwise_training.gate import contest, judging
from tests.production.bundles import (
    BAD,
    INVENTORY,
    amended,
    forecasting,
    register,
    register_with_no_files,
)
from tests.training import train

SURE, EVEN, BOLD, LOSS = [0, 0, 1, 0, 0], [0, 0.5, 0, 0.5, 0], [0.5, 0, 0, 0, 0.5], [1, 0, 0, 0, 0]
GAME = "tests.environments:TableGame-v0"
# It knows the game. The next is right about what it plays, but never plays the bold action.
RIGHT, TIMID = forecasting([SURE, EVEN, BOLD], GAME), forecasting([SURE, EVEN, LOSS], GAME)
# It plays as the first does, and sees no risk in the bold action.
HOPEFUL = forecasting([SURE, EVEN, [0.05, 0, 0, 0, 0.95]], GAME)


def judged(candidate, incumbent, **given):
    usual = {
        **{"objectives": ("mean", "cvar:0.1"), "scope": "auto", "margin": 0.1, "seed": 0},
        **{"max_forecast_error": 0.2, "episodes": 1000, "max_episodes": 64_000, "envs": 100},
    }
    terms = Terms(**usual | given, env_id=None, max_steps=None)
    policies = (bundle and LocalPolicy(bundle, "model", "1") for bundle in (candidate, incumbent))
    return judging.judge(*policies, terms)


def twin(action, game="Twins"):
    """Actions 1 and 2 pay alike there, from separate draws."""
    chances = [SURE, SURE, SURE]
    chances[action] = [0.08, 0.22, 0.2, 0.2, 0.3]
    return forecasting(chances, f"tests.environments:{game}-v0")


@pytest.fixture
def promote(registry, name, cli):
    def run(bundle, *words):
        return cli("promote", f"{name}/{register(registry, name, bundle)}", *words)

    return run


def holder(registry, name):
    return int(registry.model(name).aliases["champion"])


def test_the_gate_refuses_an_undertrained_model(promote, registry, name):
    assert promote(INVENTORY).exit_code == 0
    result = promote(train("c51", "tailwise/Inventory-v0", gamma=1, steps=300, episode_risk=True))
    print(f"\n{result.stdout}")
    assert (result.exit_code, holder(registry, name)) == (1, 1)
    assert "Worse: for " in result.stdout
    assert f"refused {name}/2, and {name}@champion stays at version 1" in result.stderr


def test_the_gate_passes_an_equal_model_at_least_9_times_in_10(size):
    runs, asked = size(10, 100), size(("mean",), ("mean", "cvar:0.1"))
    found = [judged(twin(1), twin(2), seed=run * 10**5, objectives=asked) for run in range(runs)]
    episodes = [max(c.episodes for c in findings.comparisons) for findings in found]
    passed = sum(not findings.faults for findings in found)
    print(f"\nPassed {passed} of {runs}, in a median of {np.median(episodes):,.0f} episodes.")
    assert passed >= 0.9 * runs
    assert max(episodes) > 1000


def test_a_loss_just_over_the_margin_seldom_passes_however_often_the_gate_looks(size):
    draws, looks, runs, passed = np.random.default_rng(0), [100, 200, 400, 800], size(25, 1000), 0
    for _ in range(runs):
        played = draws.normal([[-0.101], [0]], 1, (2, looks[-1]))
        for count in looks:
            ours, theirs = (
                Sample(Mean(), "decision", *[None] * 5, each[:count]) for each in played
            )
            verdict = contest.compare(ours, theirs, 1, 0.1, judging.confidence_of(looks)).verdict
            if verdict != "inconclusive":
                break
        passed += verdict == "passed"
    print(f"\nPassed {passed} of {runs}.")
    assert passed <= size(2, 35)


def test_the_margin_counts_a_rare_loss_that_the_first_episodes_lack():
    game, rare = "tests.environments:RareLoss-v0", [0.001, 0, 0, 0, 0.999]
    first, second = forecasting([rare, LOSS, LOSS], game), forecasting([LOSS, rare, LOSS], game)
    runs = (judged(first, second, objectives=("mean",), seed=run * 10**5) for run in range(4))
    assert [findings.faults for findings in runs] == [()] * 4


def test_too_few_episodes_are_inconclusive_and_a_wider_margin_passes():
    (fault,) = judged(twin(1), twin(2), objectives=("mean",), margin=0.01, max_episodes=2000).faults
    assert fault.startswith("Inconclusive")
    assert "after 2,000 episodes" in fault
    assert judged(TIMID, RIGHT).faults[0].startswith("Worse: for mean")
    assert judged(TIMID, RIGHT, margin=0.5).faults == ()
    assert judged(TIMID, RIGHT, objectives=("cvar:0.1",)).faults == ()


@pytest.mark.parametrize("incumbent", [RIGHT, None])
def test_a_model_that_plays_as_well_but_is_badly_calibrated_is_refused(incumbent):
    findings = judged(HOPEFUL, incumbent, objectives=("mean",))
    assert [comparison.verdict for comparison in findings.comparisons] == ["passed"]
    assert "forecast mean of 18.5" in findings.faults[0]
    assert "forecast cvar:0.1 of 5" in findings.faults[1]


def test_a_foreseen_disaster_need_not_come_up_and_an_unforeseen_one_is_refused():
    game = "tests.environments:RareLoss-v0"
    foreseen = forecasting([[0.001, 0, 0, 0, 0.999]] * 3, game)
    assert [judged(foreseen, None, seed=run * 1000).faults for run in range(8)] == [()] * 8
    blind = forecasting([LOSS, LOSS, [0, 0, 0, 0, 1]], GAME)
    assert "Badly calibrated" in judged(blind, None).faults[0]


def test_hope_for_what_lies_past_a_time_limit_wins_nothing():
    game = "tests.environments:CutTableGame-v0"
    modest, hopeful = (forecasting([LOSS, chances, LOSS], game) for chances in (EVEN, BOLD))
    findings = judged(hopeful, modest)
    assert [comparison.gain.value for comparison in findings.comparisons] == [0, 0]
    assert "not checked" in findings.notes[1]


def test_evidence_goes_on_the_version_and_force_is_recorded(promote, registry, name, cli):
    assert "With no incumbent" in promote(RIGHT).stdout
    refused = json.loads(promote(TIMID, "--json").stdout)
    assert (refused["outcome"], refused["previous_version"]) == ("refused", "1")
    forced = cli("promote", f"{name}/2", "--force")
    assert forced.stdout.endswith("is now version 2, by force. It was version 1.\n")
    assert "already version 2" in cli("promote", f"{name}/2").stdout
    assert "gain" in promote(RIGHT).stdout

    tags = registry.client.get_model_version(name, "2").tags
    first, second = records.evidence_in(tags)
    assert first.model_dump(mode="json") == refused["evidence"]
    assert (second.outcome, tags["tailwise.outcome"]) == ("forced", "forced")
    assert second.findings.comparisons[0].gain.value == pytest.approx(-3, abs=1.5)
    listed = json.loads(cli("models", name, "--json").stdout)
    assert [(each["version"], each["aliases"]) for each in listed] == [
        *[("3", ["champion"]), ("2", []), ("1", [])]
    ]
    row = next(line for line in cli("models").stdout.splitlines() if f"{name}/2" in line)
    assert "forced for champion against 1: mean -" in row


def test_rollback_walks_back_through_the_holders_whoever_moved_the_alias(
    promote, registry, name, cli
):
    for _ in range(3):
        assert promote(RIGHT).exit_code == 0
    registry.client.set_registered_model_alias(name, "champion", register(registry, name, RIGHT))
    assert cli("rollback", name).stdout.endswith("is now version 3. It was version 4.\n")
    registry.client.delete_model_version(name, "2")
    assert json.loads(cli("rollback", f"{name}@champion", "--json").stdout)["version"] == "1"
    assert "no earlier holder" in cli("rollback", name).stderr
    assert "To choose the version" in cli("rollback", f"{name}/3").stderr
    assert "champion rolled back to 1" in cli("models", name).stdout
    assert load(f"models:/{name}@champion").version == "1"


def test_a_version_that_servers_would_refuse_is_refused(promote, registry, name, cli, tmp_path):
    promote(RIGHT)
    assert "its discount is 0.5" in " ".join(promote(amended(RIGHT, discount=0.5)).stdout.split())
    BAD["NaN away from its examples"][0](tmp_path / "bad")
    assert "not finite" in promote(Bundle.read(tmp_path / "bad"), "--force").stderr
    assert holder(registry, name) == 1
    assert cli("promote", f"{name}/2", "--force").exit_code == 0
    assert "--force`, and restart them" in cli("rollback", name).stderr
    assert holder(registry, name) == 2


def test_an_alias_that_is_not_set_is_no_way_round_the_gate(promote, registry, name, cli):
    assert [promote(RIGHT).exit_code for _ in range(2)] == [0, 0]
    assert "Worse" in promote(TIMID, "--alias", "challenger").stdout
    registry.client.delete_model_version(name, "2")
    assert "The incumbent, version 1," in cli("promote", f"{name}/3").stdout
    assert cli("rollback", name).stdout.endswith("is now version 1.\n")
    absent = register_with_no_files(registry, name)
    registry.client.set_registered_model_alias(name, "champion", absent)
    assert "is now version 1" in cli("rollback", name).stdout


def test_without_the_training_libraries_only_force_promotes(promote, monkeypatch):
    for module in "tailwise_training.gate.judging", "tailwise_training.progress":
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert "the `train` extra" in promote(RIGHT).stderr
    assert "The gate could not run" in promote(RIGHT, "--force").stdout


def test_an_alias_that_moves_while_the_gate_runs_is_left_alone(
    promote, registry, name, monkeypatch
):
    promote(RIGHT)
    register(registry, name, RIGHT)
    judge = judging.judge

    def overtaken(*arguments):
        registry.client.set_registered_model_alias(name, "champion", "2")
        return judge(*arguments)

    monkeypatch.setattr(judging, "judge", overtaken)
    assert "was moved while the gate ran" in promote(RIGHT).stderr
    assert holder(registry, name) == 2
