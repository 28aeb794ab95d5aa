"""`tailwise train` and `promote`, against real MLflow."""

import json
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from benchmarks.processes import TAILWISE, serving

from tailwise import Client, NotFound, load
from tailwise.registry import Registry

QUICK = ["--steps", "600", "--envs", "4", "--device", "cpu", "--no-episode-risk"]
TINY = ["train", "c51", "tailwise/SecondChance-v0", *QUICK, "--gamma", "1", "--name", "tiny"]


def only_run():
    client = Registry().client
    (run,) = client.search_runs([client.get_experiment_by_name("tailwise").experiment_id])
    return run


@pytest.fixture(scope="module")
def empty_registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return Registry(create=True).database


@pytest.fixture
def prepared(empty_registry, tmp_path):
    """Saves the seconds that MLflow takes to create its tables."""
    shutil.copy(empty_registry, tmp_path)


def test_train_register_promote_and_serve(cli, tmp_path, monkeypatch):
    awkward = tmp_path / "my runs 100%41 #1?"
    awkward.mkdir()
    monkeypatch.chdir(awkward)
    result = cli(*TINY, "--episode-risk", "--out", "models", "--json")
    first = json.loads(result.stdout)
    assert (first["uri"], first["path"]) == ("models:/tiny/1", "models/tiny/1")
    assert "undiscounted return" in result.stderr
    run = only_run()
    assert (run.info.status, run.data.params["gamma"]) == ("FINISHED", "1.0")
    assert len(Registry().client.get_metric_history(run.info.run_id, "undiscounted_return")) > 10
    assert load("models:/tiny/1").manifest == load("models/tiny").manifest
    evaluation = load("models/tiny").describe().evaluation
    assert evaluation.model_dump(mode="json") == first["evaluation"]
    realised = run.data.metrics["episode/cvar_0.1/realised cvar_0.1"]
    assert realised == evaluation.trials[1].measures[0].realised.value

    said = cli(*TINY, "--seed", "1").stdout
    assert "Registered models:/tiny/2, with discount 1" in said
    assert "cvar:0.1, repeated" in said
    assert "--no-episode-risk" in load("models:/tiny/2").manifest.origin.command
    evaluated = cli("evaluate", "tiny/1", "--episodes", "50", "--json")
    assert json.loads(evaluated.stdout)["report"] == "tiny-1.html"
    with pytest.raises(NotFound, match="tailwise promote tiny/2"):
        load("models:/tiny@champion")
    assert "is now version 2, by force" in cli("promote", "tiny/2", "--force").stdout
    moved = cli("promote", "models:/tiny/1", "--force", "--json")
    assert json.loads(moved.stdout)["previous_version"] == "2"
    assert f"cvar:0.1 {realised:.4g}" in cli("models").stdout
    assert "no version 3. Its latest is 2" in cli("promote", "tiny/3").stderr
    assert "It has: tiny" in cli("promote", "huge/1").stderr
    assert "reserved" in cli("promote", "tiny/2", "--alias", "latest").stderr

    with (
        serving("models:/tiny@champion", "models:/tiny") as server,
        Client(server.address) as client,
    ):
        asked = "tiny", "tiny@champion", "tiny/2"
        assert [client.policy(name).act([0, 0]).version for name in asked] == ["1", "1", "2"]
        assert client.policy().describe().aliases == ("champion",)
    assert sorted(path.name for path in tmp_path.iterdir()) == [awkward.name]

    next(Path("mlartifacts", first["run_id"]).rglob("model.onnx")).write_bytes(b"")
    assert "checksum" in cli("promote", "tiny/1", "--alias", "spare").stderr


@pytest.mark.usefixtures("prepared")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("c51 tests.environments:NanReward-v0", "gave the reward nan by step 360"),
        ("c51 tests.environments:HugeReward-v0", "gave the reward 1e+300"),
        ("c51 tests.environments:NanObservation-v0", "gave the observation nan"),
        ("c51 tests.environments:Raising-v0", "raised KeyError: 'no such warehouse'"),
        ("c51 tests.environments:Truncated-v0 --gamma 1", "end the return there with --horizon 3"),
        ("c51 tests.environments:Endless-v0 --gamma 1", "ended no episode"),
        ("c51 tests.environments:MayStay-v0 --gamma 1", "ended no episode"),
        ("c51 tests.environments:TwoRewards-v0", "the reward is [1.0, 1.0]"),
        ("c51 CartPole-v1 --learning-rate 1e30", "loss became NaN"),
        ("dpo Pendulum-v1 --actor-learning-rate 1e30", "became NaN"),
    ],
)
def test_a_failed_run_names_its_cause_and_registers_nothing(cli, words, message):
    result = cli("train", *words.split(), *QUICK, "--out", "models")
    assert result.exit_code == 1
    assert message in result.stderr
    assert only_run().info.status == "FAILED"
    assert list(Registry().client.search_registered_models()) == []
    assert not Path("models").exists()


@pytest.mark.usefixtures("prepared")
def test_an_episode_that_ends_both_ways_has_terminated(cli):
    cli("train", "c51", "tests.environments:BothEndings-v0", *QUICK, "--gamma", "1")
    assert load("models:/BothEndings-v0").act([0]).score == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("c51 Pendulum-v1", "Use dpo: tailwise train dpo Pendulum-v1"),
        ("dpo CartPole-v1", "Use c51: tailwise train c51 CartPole-v1"),
        ("c51 CartPol-v1", "Did you mean: `CartPole`"),
        ("c51 absent:Env-v0", "No module named 'absent'"),
        ("c51 tests.environments:DictObservations-v0", "must be Discrete or a Box"),
        ("c51 tests.environments:OutsideItsSpace-v0", "is not in Discrete(2)"),
        ("dpo tests.environments:Unbounded-v0", "unbounded"),
        ("c51 CartPole-v1 --name ../up", "--name: got '../up'"),
        ("c51 CartPole-v1 --horizon 501", "Train with --horizon 500 or less"),
        ("c51 CartPole-v1 --horizon 250 --steps 400", "each of the 4 copies takes 100 steps"),
        ("c51 CartPole-v1 --horizon 0", "--horizon: got 0"),
        ("c51 CartPole-v1 --gamma 1.5", "--gamma: got 1.5"),
        ("c51 CartPole-v1 --gamma nan", "--gamma: got nan"),
        pytest.param(
            "c51 CartPole-v1 --device cuda",
            "cannot use CUDA",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="needs no GPU"),
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_is_created(cli, tmp_path, words, message):
    result = cli("train", *words.split())
    assert result.exit_code == 1
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("prepared")
def test_a_folder_from_another_registry_is_not_overwritten(cli):
    Path("models/tiny/1").mkdir(parents=True)
    assert "models/tiny/1 comes from another registry" in cli(*TINY, "--out", "models").stderr


@pytest.mark.usefixtures("prepared")
def test_a_model_whose_evaluation_fails_is_kept(cli, caplog):
    result = cli("train", "c51", "tests.environments:Raising-v0", *QUICK, "--steps", "320")
    assert result.exit_code == 0
    assert "kept, with no evaluation" in caplog.text
    assert load("models:/Raising-v0").describe().evaluation is None


@pytest.mark.usefixtures("prepared")
def test_a_model_that_cannot_be_registered_is_kept(cli):
    Path("mlartifacts").write_text("a file where MLflow wants a folder")
    assert "trained but not registered" in cli(*TINY).stderr
    assert load(next(Path().glob("unregistered-*"))).name == "tiny"


@pytest.mark.usefixtures("prepared")
def test_a_module_in_the_working_directory_trains_and_sigterm_ends_the_run(cli):
    Path("mine.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    words = [TAILWISE, "train", "c51", "mine:Mine-v0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        said = ""
        while "step/s" not in said and process.poll() is None:
            said += process.stderr.read(1)
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert only_run().info.status == "KILLED"


def test_the_absence_of_a_tracking_server_leaks_no_password(cli, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        refusal = cli(*TINY).stderr
    assert "cannot use MLflow at http://***@127.0.0.1" in refusal
    assert "hunter2" not in refusal
