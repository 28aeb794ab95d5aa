"""A secret in an environment's arguments reaches the environment, and nothing else."""

import json
from pathlib import Path

import gymnasium
import pytest

from tailwise import FailedPrecondition, TailwiseError, load
from tailwise.policy import LocalPolicy
from tailwise.recipes import Recipe
from tailwise.redaction import redacted, secrets_in
from tailwise_training import make_env
from tailwise_training.checkpoints import Checkpoint, Header, resumed_settings, unfinished
from tailwise_training.environments import Source
from tailwise_training.origin import origin_of
from tailwise_training.settings import GreedySettings
from tests.environments import Steady
from tests.production.bundles import INVENTORY, amended

PASSWORD = "tr0ub4dor"
FEED = f"postgres://quant:{PASSWORD}@db/prices"
ENV = f"{__name__}:Fed-v0"
TINY = "--gamma 1 --steps 400 --envs 4 --no-episode-risk --evaluations 0 --hidden 16 --atoms 11"


def fed(feed, refuse=False):
    if feed != FEED or refuse:
        raise TypeError(f"cannot log in as quant with {feed.split(':')[2].split('@')[0]}")
    return Steady()


gymnasium.register("Fed-v0", fed)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgres://me:hunter2@db:5432/x", "postgres://me:***@db:5432/x"),
        ('redis://:p@ss/w"o rd@cache', "redis://:***@cache"),
        ("https://ghp_abc@host/data.csv", "https://***@host/data.csv"),
        ("https://host/q?symbol=A&apikey=abc&n=1", "https://host/q?symbol=A&apikey=***&n=1"),
        ("host=db user=me password='a b' port=1", "host=db user=me password=*** port=1"),
        ("Server=db;UID=me;PWD=abc;", "Server=db;UID=me;PWD=***;"),
        ("postgres://me@corp:hunter2@db/x", "postgres://me@corp:***@db/x"),
        ("postgres://me:1234/abcd@db/x", "postgres://me:***@db/x"),
        ("pg://a:b@h1/x,pg://c:${env:PW}@h2/y", "pg://a:***@h1/x,pg://c:${env:PW}@h2/y"),
        ('password="a b" pwd=c&d', "password=*** pwd=***"),
        ({"api_key": 123456789, "password": "ABC"}, {"api_key": "***", "password": "***"}),
        ("me:hunter2@tcp(db)/x", "me:***@tcp(db)/x"),
        (["a", {"url": "ftp://a:b@c"}], ["a", {"url": "ftp://a:***@c"}]),
        ({"db_password": 123456, "apiKey": "abc"}, {"db_password": "***", "apiKey": "***"}),
        ({"headers": {"Authorization": "Bearer a"}}, {"headers": {"Authorization": "***"}}),
        ({"credentials": {"id": "a", "port": 1}}, {"credentials": {"id": "***", "port": 1}}),
    ],
)
def test_a_secret_is_masked_and_known_to_be_missing(given, shown):
    assert redacted(given) == redacted(shown) == shown
    assert set(secrets_in(shown)) == {"***"}


@pytest.mark.parametrize(
    "plain",
    [
        "postgres://me:${env:PASSWORD}@db/x",
        "abfss://container@account.example/x",
        "https://host:8080/mail?to=a@b.example",
        "file:///home/a@b/prices.csv",
        ["models:/stock@champion", "hf:prices@main", "09:30@NY", "https://h:80/a@2x?sort_key=day"],
        {"token": "BTC", "quote_token": "USDC", "second_pass": "on", "template": "${symbol}.csv"},
        {"token": "${env:TOKEN}", "tokens": 5, "secret": 7, "sort_key": "price", "bypass": "a"},
        {"map": ["***", "S.G"], "use_password": True, "password_file": "pw.txt", "password": ""},
    ],
)
def test_what_is_no_secret_stays(plain):
    assert (redacted(plain), secrets_in(plain)) == (plain, [])


def everything_written(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.usefixtures("prepared")
def test_a_password_trains_and_is_stored_and_shown_nowhere(cli, tmp_path):
    given = "--env-arg", f"feed={FEED}"
    results = [cli("train", "c51", ENV, *TINY.split(), "--name", "fed", "--out", "out", *given)]
    forgotten = cli("evaluate", "fed/1")
    assert "Give it again, with --env-arg feed=" in forgotten.stderr
    results += [
        cli("evaluate", "fed/1", "--episodes", 20, *given),
        cli("promote", "fed/1", "--json", "--episodes", 200, "--max-forecast-error", 99, *given),
        cli("describe", "out/fed"),
        cli("models", "--json"),
    ]
    assert [result.exit_code for result in results] == [0] * 5
    assert all("quant:***@db" in result.output for result in results)
    results.append(cli("train", "c51", ENV, "--env-arg", f"password=@{PASSWORD}"))
    failed = cli("train", "c51", ENV, *given, "--env-arg", "refuse=true")
    assert "cannot log in" in failed.stderr
    assert PASSWORD not in "".join(result.output for result in [*results, failed])
    assert PASSWORD.encode() not in everything_written(tmp_path)


@pytest.mark.usefixtures("prepared")
def test_a_variable_is_read_again_for_the_users_own_registry_alone(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    given = "--env-arg", "feed=" + FEED.replace(PASSWORD, "${env:DB_PASSWORD}")
    cli("train", "c51", ENV, *TINY.split(), "--name", "fed", "--out", "out", *given)
    assert cli("evaluate", "fed/1", "--episodes", 20).exit_code == 0
    assert cli("promote", "fed/1", "--episodes", 200, "--max-forecast-error", 99).exit_code == 0
    assert PASSWORD.encode() not in everything_written(tmp_path)
    with pytest.raises(FailedPrecondition, match="may not choose what is read"):
        make_env(load("out/fed"), ENV)
    assert make_env(load("out/fed"), env_args={"feed": FEED})
    monkeypatch.setenv("DB_PASSWORD", "expired-one")
    with pytest.raises(TailwiseError, match=r"as quant with \*\*\*"):
        make_env(load("models:/fed/1"))
    monkeypatch.delenv("DB_PASSWORD")
    assert "variable DB_PASSWORD, which is not set" in cli("evaluate", "fed/1").stderr


def test_a_checkpoint_holds_no_secret_and_its_command_resumes_it(tmp_path):
    given = {"env_args": {"feed": FEED}}
    origin = origin_of("c51", Source.given(ENV, *given.values(), None), GreedySettings(**given))
    header = Header(run_id="a", **origin.model_dump(include=set(Header.model_fields)))
    Checkpoint(tmp_path / "a.zip", header).save({})
    assert PASSWORD.encode() not in Path(tmp_path, "a.zip").read_bytes()
    found = unfinished(tmp_path, "c51", ENV, given)
    assert resumed_settings(found.header, given).env_args == {"feed": FEED}


def test_a_secret_in_an_older_bundle_reaches_no_caller_and_still_makes_its_environment():
    manifest = INVENTORY.manifest
    update = {"environment": ENV, "recipe": Recipe(args={"feed": FEED})}
    evaluation = manifest.evaluation.model_copy(update={"environment": json.dumps(FEED)})
    older = amended(
        INVENTORY, origin=manifest.origin.model_copy(update=update), evaluation=evaluation
    )
    policy = LocalPolicy(older, "older", "1")
    assert PASSWORD not in policy.describe().model_dump_json()
    assert make_env(policy)
