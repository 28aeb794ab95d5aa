"""`tailwise sweep`. Ray is started only in a network namespace that has nothing but loopback."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from benchmarks.processes import ROOT, TAILWISE

from tailwise import Unavailable, load
from tailwise.registry import Registry
from tailwise_training.sweep import trial
from tailwise_training.sweep.command import sweep
from tailwise_training.sweep.search import candidates, seeds_of
from tailwise_training.sweep.trial import Contest, run_trial
from tests.test_training_command import break_artifacts_at_first_bundle

TINY = {
    "steps": 800,
    "gamma": 1,
    "episode_risk": False,
    "evaluations": 0,
    "atoms": 21,
    "batch_size": 64,
}
GAME = "tests.environments:TableGame-v0"


def runs_by_parent():
    client = Registry().client
    runs = client.search_runs([client.get_experiment_by_name("tailwise").experiment_id])
    return {
        run.info.run_id: (run.data.tags.get("mlflow.parentRunId"), run.info.status) for run in runs
    }


def test_lists_are_crossed_and_ranges_are_drawn_from():
    search = {
        "hidden": "[16, 32,16]",
        "episode_risk": [True],
        "learning_rate": "1e-4..1e-2",
        "envs": "4..9",
    }
    found = candidates("c51", search, draws=200, seeds=1, seed=0)
    assert {(each["hidden"], each["episode_risk"]) for each in found} == {(16, True), (32, True)}
    assert {each["envs"] for each in found} == set(range(4, 10))
    assert sum(each["learning_rate"] < 1e-3 for each in found) == pytest.approx(200, abs=40)
    assert candidates("c51", {}, 8, 3, 0) == [{}]
    assert [seeds_of("c51", text, 5) for text in ("2", "7,", "1, 3")] == [[5, 6], [7], [1, 3]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--search hiden=8,16", "Did you mean 'hidden'"),
        ("--search hidden=4,16", "hidden: got '4'"),
        ("--search hidden=16..8", "want LOW..HIGH"),
        ("--search hidden=8,16 --hidden 8", "both searched and given"),
        ("--search seed=1,2", "Use --seeds"),
        ("--search horizon=1,2", "different tasks"),
        ("--search gamma=0.5..1 --draws 999", "2,997 trials"),
        ("--seeds 0", "--seeds: got '0'"),
        ("--objective cvar:0.001", "needs 20,000 episodes"),
        ("--env-arg colour=red", "takes no argument 'colour'"),
    ],
)
def test_a_mistake_is_refused_before_ray_starts(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert message in cli("sweep", "c51", "CartPole-v1", *words.split()).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("prepared", "cli")
def test_trials_are_nested_ranked_and_resumed_and_only_the_winner_is_registered(
    tmp_path, monkeypatch
):
    """The first candidate hardly learns, and the last diverges."""

    # The first bundle meets an outage, which ends while its trial waits.
    break_artifacts_at_first_bundle(monkeypatch)
    monkeypatch.setattr(
        trial,
        "time",
        SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: Path("mlartifacts").unlink()),
    )

    def lose_it_once():
        if len(list(tmp_path.glob("2/*/*.zip"))) and not (tmp_path / "lost").exists():
            (tmp_path / "lost").touch()
            raise SystemExit

    def in_turn(contest, trials, tracking_uri):
        with pytest.raises(SystemExit):
            run_trial(contest, trials[1], tmp_path / "2" / "game", lose_it_once)
        folders = (tmp_path / str(place + 1) / "game" for place in range(len(trials)))
        return [
            run_trial(contest, *pair, lambda: None) for pair in zip(trials, folders, strict=True)
        ]

    terms = {"name": "game", "objective": "cvar:0.25", "episodes": 100, "discounted": True}
    choices = [
        {"steps": 1, "learning_rate": 1e-9},
        {"learning_rate": 0.01},
        {"learning_rate": 1e30},
    ]
    ranking = sweep(
        Contest(agent="c51", env_id=GAME, **terms), TINY, choices, [3], Path("out"), in_turn
    )
    assert [each.settings for each in ranking.candidates] == [choices[1], choices[0], choices[2]]
    best, poor, failed = (each.trials[0] for each in ranking.candidates)
    assert (best.score.value, poor.score.value < 1, "NaN" in failed.failure) == (1, True, True)
    assert runs_by_parent() == {
        ranking.run_id: (None, "FINISHED"),
        best.run_id: (ranking.run_id, "FINISHED"),
        poor.run_id: (ranking.run_id, "FINISHED"),
        failed.run_id: (ranking.run_id, "FAILED"),
    }
    assert [version.run_id for version in Registry().versions("game")] == [best.run_id]
    assert load(ranking.path).act([0, 0], "cvar:0.25").action == 0
    assert "--learning-rate 0.01" in ranking.summary()


@pytest.mark.usefixtures("prepared", "cli")
def test_an_artifact_store_that_cannot_be_written_is_found_before_any_trial():
    Path("mlartifacts").write_text("a file where MLflow wants a folder")
    terms = {"name": "game", "objective": "mean", "episodes": 100, "discounted": True}
    contest = Contest(agent="c51", env_id=GAME, **terms)
    with pytest.raises(Unavailable, match="cannot write the artifacts at file:"):
        sweep(contest, TINY, [{}], [3], None, lambda *_: pytest.fail("the trials began"))


def isolated(script, folder):
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "PYTHONPATH": str(ROOT),
        "PATH": f"{Path(TAILWISE).parent}:{os.environ['PATH']}",
    }
    # A process namespace too, so that nothing of Ray's outlives the test.
    namespaces = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    words = [*namespaces, "sh", "-ec", f"ip link set lo up; {script}"]
    return subprocess.run(
        words, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=400
    )


@pytest.mark.long
@pytest.mark.skipif(
    not (find_spec("ray") and shutil.which("unshare")), reason="needs Ray and Linux"
)
@pytest.mark.usefixtures("prepared", "cli")
@pytest.mark.parametrize("existing", [False, True])
def test_on_ray_a_trial_whose_process_dies_goes_on_in_the_same_run(tmp_path, existing):
    start = "ray start --head --include-dashboard=False --port 6399 >&2; " * existing
    command = (
        "tailwise sweep c51 tests.environments:Fatal-v0 --steps 3000 --envs 4 --no-episode-risk "
        "--evaluations 0 --batch-size 32 --checkpoint-seconds 0.5 --search hidden=16,32 --seeds 1 "
        f"--episodes 200 --json --env-arg marker={tmp_path / 'died'}"
    )
    done = isolated(start + command + " --address 127.0.0.1:6399" * existing, tmp_path)
    assert done.returncode == 0, done.stderr
    ranking = json.loads(done.stdout)
    runs = [each["trials"][0]["run_id"] for each in ranking["candidates"]]
    assert runs_by_parent() == {ranking["run_id"]: (None, "FINISHED")} | dict.fromkeys(
        runs, (ranking["run_id"], "FINISHED")
    )
    assert (tmp_path / "died").exists()
    for run in runs:
        curve = Registry().client.get_metric_history(run, "critic_loss")
        # A trial that began anew would have logged its first point twice.
        assert [point.step for point in curve].count(curve[0].step) == 1
    assert load(ranking["uri"]).describe().environment == "tests.environments:Fatal-v0"
