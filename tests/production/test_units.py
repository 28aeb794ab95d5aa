"""A version in other reward units passes neither the gate nor another version's tokens."""

import json

import gymnasium
import pytest
from gymnasium.wrappers import TransformReward

from tailwise import CVaR, InvalidArgument
from tailwise.policy import LocalPolicy
from tailwise.recipes import Recipe
from tailwise.tokens import is_for_canary
from tailwise_training.tasks.tabular import TabularEnv, TabularTask
from tests.environments import table_game
from tests.production.bundles import INVENTORY, TABLE, amended, edited, register, with_true_examples

GAME = f"{__name__}:PricedGame-v0"
# Issued by release 0.5.0 for the shipped inventory: by a main version, and by a canary.
_STORED = (
    "9067f6583bec1104000000000000f03f00000000019a9999999999b93f" + "0" * 44 + "f03f0000000000003640"
)
STORED_TOKENS = [bytes.fromhex(f"01{_STORED}87a29fda"), bytes.fromhex(f"02{_STORED}5684c2db")]


def priced_game(scale=1, end_date="2026-01-01", data=None):
    if data == "deleted.csv":
        raise FileNotFoundError(data)
    scale = 100 if data == "cents.csv" else scale
    return TransformReward(TabularEnv(TabularTask(1, 1, 3, table_game)), lambda paid: scale * paid)


gymnasium.register("PricedGame-v0", priced_game)


def trained_with(bundle, environment, **args):
    update = {"environment": environment, "recipe": Recipe(args=args)}
    return amended(bundle, origin=bundle.manifest.origin.model_copy(update=update))


def game_model(**args):
    """Its forecasts are right for the game with these arguments."""
    nodes = f"by = Constant<value_float = {float(args.get('scale', 1))}>() new = Mul(old, by)"
    return trained_with(with_true_examples(edited(TABLE, "values", nodes)), GAME, **args)


@pytest.fixture
def promote(registry, name, cli):
    def run(*words, **args):
        version = register(registry, name, game_model(**args))
        result = cli("promote", f"{name}/{version}", "--objective", "mean", "--json", *words)
        return json.loads(result.stdout)["evidence"]

    return run


@pytest.mark.parametrize("scale", [100, 0.25])
def test_the_gate_refuses_other_units_whatever_arguments_it_is_given(promote, scale):
    assert promote(scale=1)["outcome"] == "passed"
    for words in (), ("--env-arg", f"scale={scale}"), ("--env-arg", "scale=1"):
        (fault,) = promote(*words, scale=scale)["findings"]["faults"]
        assert fault.startswith("Other units")
        assert f"PricedGame-v0(scale={scale})" in fault


def test_a_retrain_on_newer_data_passes_and_can_be_judged_on_yet_other_data(promote):
    promote(end_date="2026-01-01")
    assert promote(end_date="2026-06-01", scale=2)["outcome"] == "passed"
    evidence = promote("--env-arg", "end_date=2027-01-01", end_date="2026-09-01", scale=2)
    assert evidence["outcome"] == "passed"
    assert evidence["findings"]["environment"].endswith('(end_date="2027-01-01", scale=2)')


def test_where_the_incumbents_data_is_gone_the_versions_own_scales_decide(promote):
    promote("--force", data="deleted.csv")
    assert "Other units" in promote(data="new.csv", scale=100)["findings"]["faults"][0]
    assert promote(data="new.csv")["outcome"] == "passed"


def test_a_variable_hides_no_change_of_units(registry, name, cli, monkeypatch):
    def outcome(data, **model):
        monkeypatch.setenv("DATA", data)
        bundle = trained_with(game_model(**model), GAME, data="${env:DATA}")
        return cli("promote", f"{name}/{register(registry, name, bundle)}", "--objective", "mean")

    assert outcome("dollars.csv").exit_code == outcome("dollars.csv", scale=1.01).exit_code == 0
    assert "Other units" in outcome("cents.csv", scale=100).stdout


def inventory(earning, **args):
    """The shipped model, as if its evaluation had earned so many times as much."""
    evaluation = INVENTORY.manifest.evaluation.model_dump()
    for measure in evaluation["trials"][0]["measures"]:
        measure["realised"]["value"] *= earning
    bundle = amended(INVENTORY, evaluation=INVENTORY.manifest.evaluation.model_validate(evaluation))
    return LocalPolicy(trained_with(bundle, "Shop-v0", **args), "inventory", "1")


def next_token(policy, token=b""):
    episode = policy.episode(CVaR(0.1), token=token)
    return episode.act([1, 2], 4 if token else None).progress.token


def test_a_token_crosses_a_retrain_but_no_change_of_units():
    token = next_token(inventory(1, scale=1, end=1))
    for same in inventory(1.5, scale=1, end=2), inventory(100, end=1, scale=1):
        assert next_token(same, token)
    for other in inventory(100, scale=100, end=1), inventory(0.01, scale=0.01, end=1):
        with pytest.raises(InvalidArgument, match="trained in other units"):
            next_token(other, token)
    halfway = next_token(inventory(2, scale=2, end=1), token)
    with pytest.raises(InvalidArgument, match="trained in other units"):
        next_token(inventory(4, scale=4, end=1), halfway)


def test_tokens_of_formats_1_and_2_go_on():
    policy = LocalPolicy(INVENTORY, "inventory", "1")
    assert list(map(is_for_canary, STORED_TOKENS)) == [False, True]
    for token in STORED_TOKENS:
        episode = policy.episode(CVaR(0.1), token=token)
        decision = episode.act([1, 2], 4)
        assert (decision.action, decision.score) == (2, pytest.approx(19.498, abs=1e-3))
        assert episode.act([2, 0], 1).progress[1:] == (5, 1, 2)
