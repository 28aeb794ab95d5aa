"""`tailwise train` and `promote`, against real MLflow."""

import json
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from benchmarks.processes import TAILWISE, MlflowServer, eventually, serving

from tailwise import Client, InvalidArgument, NotFound, load
from tailwise.registry import Registry
from tailwise_training import archive, make_env, train
from tailwise_training.pipeline import check_free
from tailwise_training.tracking import TrackedRun
from tests import environments
from tests.production.bundles import TABLE, register

QUICK = ["--steps=600", "--envs=4", "--device=cpu", "--no-episode-risk", "--evaluations=0"]
TINY = ["train", "c51", "tailwise/SecondChance-v0", *QUICK, "--gamma", "1", "--name", "tiny"]


def only_run():
    client = Registry().client
    (run,) = client.search_runs([client.get_experiment_by_name("tailwise").experiment_id])
    return run


def saved_steps():
    paths = Path("tailwise-checkpoints").glob("*/*.zip")
    return max((archive.read(path)["progress"].get("steps", 0) for path in paths), default=0)


def break_artifacts_at_first_bundle(monkeypatch):
    """Until the file `mlartifacts` is removed."""
    log_bundle = TrackedRun.log_bundle

    def after_breaking(run, bundle):
        monkeypatch.setattr(TrackedRun, "log_bundle", log_bundle)
        shutil.rmtree("mlartifacts")
        Path("mlartifacts").write_text("a file where MLflow wants a folder")
        log_bundle(run, bundle)

    monkeypatch.setattr(TrackedRun, "log_bundle", after_breaking)


def test_train_register_promote_and_serve(cli, tmp_path, monkeypatch):
    awkward = tmp_path / "my runs 100%41 #1?"
    awkward.mkdir()
    monkeypatch.chdir(awkward)
    result = cli(*TINY, "--episode-risk", "--evaluations", "2", "--out", "models", "--json")
    first = json.loads(result.stdout)
    assert (first["uri"], first["path"]) == ("models:/tiny/1", "models/tiny/1")
    assert "undiscounted return" in result.stderr
    run = only_run()
    assert (run.info.status, run.data.params["gamma"]) == ("FINISHED", "1.0")
    assert len(Registry().client.get_metric_history(run.info.run_id, "undiscounted_return")) > 10
    assert len(Registry().client.get_metric_history(run.info.run_id, "evaluation_return")) == 2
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
        ("c51 tests.environments:NanObservation-v0", "observation[0]: got nan"),
        ("c51 tests.environments:OutsideItsSpace-v0", "want a whole number from 0 to 1"),
        ("c51 tests.environments:Timestamp-v0", "Subtract an offset"),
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
        ("c51 tests.environments:TextObservations-v0", "no fixed count of numbers"),
        ("dpo tests.environments:Unbounded-v0", "unbounded"),
        ("c51 tests.environments:TooManyActions-v0", "8,192 in all, past the limit of 4,096"),
        ("c51 CartPole-v1 --env-arg sutton_barto_rewards=yes", "mean 'sutton_barto_reward'"),
        ("c51 FrozenLake-v1 --env-arg is_slippery='false'", "got the text 'false'"),
        ("c51 CartPole-v1 --env-arg gravity", "want KEY=VALUE"),
        ("c51 CartPole-v1 --wrapper TimeLimt", "Did you mean 'TimeLimit'"),
        ("c51 CartPole-v1 --wrapper os:system", "is no Wrapper class"),
        ("c51 CartPole-v1 --wrapper NormalizeObservation", "running statistics"),
        ("c51 FrozenLake-v1 --vector native", "use --vector processes"),
        ("c51 CartPole-v1 --vector native --horizon 9", "cannot end one episode"),
        ("c51 CartPole-v1 --preset cartpol", "Did you mean 'cartpole'"),
        ("c51 CartPole-v1 --resume", "holds no checkpoint"),
        ("c51 CartPole-v1 --cuda-graph --device cpu", "needs --device cuda"),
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


@pytest.mark.usefixtures("prepared", "cli")
@pytest.mark.parametrize("by_0_5_0", [False, True])
def test_a_folder_may_hold_versions_that_were_deleted_from_its_registry(by_0_5_0):
    registry, out = Registry(), Path("models")
    for _ in range(3):
        TABLE.write(out / "tiny" / register(registry, "tiny", TABLE))
    if by_0_5_0:
        registry.client.delete_registered_model_tag("tiny", "tailwise.last_version")
    (foreign := out / "tiny" / "4").mkdir()
    with pytest.raises(InvalidArgument, match="tiny/4 comes from another registry"):
        check_free(registry, "tiny", out)
    foreign.rmdir()
    for version in "321":
        registry.client.delete_model_version("tiny", version)
        check_free(registry, "tiny", out)
    assert register(registry, "tiny", TABLE) == "4"
    # Only now does MLflow count from 1 again.
    registry.client.delete_registered_model("tiny")
    with pytest.raises(InvalidArgument, match="would number the new model 1"):
        check_free(registry, "tiny", out)


@pytest.mark.usefixtures("prepared")
def test_a_model_whose_evaluation_fails_is_kept(cli, caplog):
    result = cli("train", "c51", "tests.environments:Raising-v0", *QUICK, "--steps", "320")
    assert result.exit_code == 0
    assert "kept, with no evaluation" in caplog.text
    assert load("models:/Raising-v0").describe().evaluation is None


@pytest.mark.usefixtures("prepared")
def test_a_model_that_cannot_be_registered_is_kept_and_resumed_in_a_copy_of_its_folder(
    cli, tmp_path, tmp_path_factory, monkeypatch
):
    with monkeypatch.context() as patch:
        break_artifacts_at_first_bundle(patch)
        assert "trained but not registered" in cli(*TINY).stderr
    kept = load(next(Path().glob("unregistered-*")))
    Path("mlartifacts").unlink()
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path_factory.mktemp("other") / "copy"))
    assert "Registered models:/tiny/1" in cli(*TINY, "--resume").stdout
    assert not (tmp_path / "mlartifacts").exists()
    assert load("models:/tiny/1").manifest == kept.manifest
    assert (only_run().info.status, only_run().data.tags.get("tailwise.failure")) == (
        "FINISHED",
        None,
    )


@pytest.mark.usefixtures("prepared")
def test_a_run_goes_on_after_sigterm_and_after_a_kill(cli):
    Path("mine.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    words = ["train", "c51", "mine:Mine-v0", *QUICK, "--steps", "5000", "--batch-size", "32"]

    def stopped(number, beyond, *more):
        command = [TAILWISE, *words, "--checkpoint-seconds", "0.1", *more]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            eventually(lambda: saved_steps() > beyond or process.poll() is not None, 120)
            assert "still going" in cli(*words, "--resume").stderr
            process.send_signal(number)
            return process.communicate(timeout=60)[1]

    said = stopped(signal.SIGTERM, 0)
    assert f"is saved at step {saved_steps():,}" in said
    assert only_run().info.status == "KILLED"
    stopped(signal.SIGKILL, saved_steps(), "--resume")
    assert "has --seed 0, not 1" in cli(*words, "--resume", "--seed", "1").stderr
    result = json.loads(cli(*words[:3], "--resume", "--json").stdout)
    run = only_run()
    assert (run.info.status, run.info.run_id, result["steps"]) == (
        "FINISHED",
        result["run_id"],
        5000,
    )
    steps = [m.step for m in Registry().client.get_metric_history(run.info.run_id, "critic_loss")]
    assert np.diff(np.unique(steps)).max() == np.diff(np.unique(steps))[0]
    assert not Path("tailwise-checkpoints").exists()


@pytest.mark.long
def test_an_outage_of_mlflow_loses_neither_the_run_nor_the_model(cli, tmp_path, monkeypatch):
    (mlflow := MlflowServer(tmp_path)).start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.uri)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    words = [*TINY, "--steps", "20000", "--checkpoint-seconds", "0.5"]
    try:
        with subprocess.Popen([TAILWISE, *words], stderr=subprocess.PIPE, text=True) as process:
            eventually(saved_steps, 120)
            mlflow.kill()
            assert "trained but not registered" in process.communicate(timeout=120)[1]
        assert "trained but not registered" in cli(*words, "--resume").stderr
        mlflow.start()
        assert "Registered models:/tiny/1" in cli(*words, "--resume").stdout
        curve = Registry().client.get_metric_history(only_run().info.run_id, "critic_loss")
        assert len({point.step for point in curve}) >= 200
    finally:
        mlflow.kill()


@pytest.mark.usefixtures("prepared")
def test_evaluate_and_promote_rebuild_the_environment_of_the_config(cli):
    Path("run.yaml").write_text(
        "env_args: {ending: truncated}\n"
        "wrappers:\n- ClipReward: {max_reward: 0.5}\n- FrameStackObservation: {stack_size: 2}\n"
    )
    cli("train", "c51", "tests.environments:Steady-v0", *QUICK, "--config", "run.yaml")
    played = cli("evaluate", "Steady-v0/1", "--episodes", "20", "--objective", "mean", "--json")
    (trial,) = json.loads(played.stdout)["trials"]
    assert (trial["cut"], trial["undiscounted"]["value"]) == (1, 1.5)
    gate = cli("promote", "Steady-v0/1", "--objective", "mean", "--episodes", "100", "--json")
    assert (
        "ClipReward(max_reward=0.5)"
        in json.loads(gate.stdout)["evidence"]["findings"]["environment"]
    )
    policy = load("models:/Steady-v0")
    assert make_env(policy).reset()[0].shape == (2, 1)
    assert "--env-arg 'ending=\"truncated\"' --wrapper" in policy.manifest.origin.command


@pytest.mark.usefixtures("prepared")
def test_python_trains_on_a_function_which_evaluate_calls_only_when_told(cli):
    trained = train(
        "c51", environments.Steady, steps=600, gamma=1, episode_risk=False, out="models"
    )
    assert load(trained.path).act([0]).score == pytest.approx(3, abs=0.1)
    words = "evaluate", "Steady/1", "--episodes", "20", "--objective", "mean", "--no-log"
    assert "Add --env MODULE:FUNCTION" in cli(*words).stderr
    assert cli(*words, "--env", "tests.environments:Steady").exit_code == 0
    with pytest.raises(InvalidArgument, match="Did you mean 'gamma'"):
        train("c51", environments.Steady, gama=1)
    with pytest.raises(InvalidArgument, match="a function that makes a new one"):
        train("c51", environments.Steady(), name="one")
    with pytest.raises(InvalidArgument, match="same environment twice"):
        train("c51", lambda one=environments.Steady(): one, name="one")  # noqa: B008


def test_the_absence_of_a_tracking_server_leaks_no_password(cli, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        refusal = cli(*TINY).stderr
    assert "cannot use MLflow at http://***@127.0.0.1" in refusal
    assert "hunter2" not in refusal
