"""Aliases in a real MLflow server are followed, whatever becomes of it."""

import json
import re
import signal
import statistics
import time
from pathlib import Path
from zipfile import ZipFile

import mlflow.pyfunc
import numpy as np
import pandas
import pytest
import requests
from benchmarks.processes import ROOT, eventually, serving

from tailwise import Client, CVaR, EpisodeStep, InvalidArgument, load
from tailwise.names import Reference
from tailwise.supervisor.cache import Cache
from tailwise.supervisor.releases import Release
from tests.production.bundles import (
    BAD,
    INVENTORY,
    PLANLESS,
    TABLE,
    forecasting,
    register,
    register_with_no_files,
    shifted,
)
from tests.production.traffic import Traffic
from tests.test_training_command import TINY

QUICK = "--poll-seconds", 0.1, "--metrics-port", 0


@pytest.fixture
def point(registry, name):
    """Moves an alias as anyone may, with MLflow's own client."""
    return lambda version, alias="champion": registry.client.set_registered_model_alias(
        name, alias, str(version)
    )


def test_alias_moves_under_load_lose_no_call_go_live_within_5_s_and_keep_memory_flat(
    registry, name, point, size
):
    moves, versions = size(8, 100), size(4, 101)
    for version in range(1, versions + 1):
        register(registry, name, shifted(INVENTORY, 1000 * version))
    point(1)
    plain, delays, memory = load("models/inventory").act([0, 0]).score, [], []
    with (
        serving(f"models:/{name}@champion", "--workers", 2, *size(QUICK, QUICK[2:])) as server,
        Traffic(server.address, callers=6) as traffic,
    ):
        for move in range(1, moves + 1):
            version, moved = move % versions + 1, time.monotonic()
            point(version)
            eventually(lambda now=version: traffic.all_on(now))
            delays.append(time.monotonic() - moved)
            eventually(lambda count=move: len(server.events("version live")) == count)
            memory.append(server.memory())
        eventually(lambda: server.metric("reloads_total", outcome="live") == moves)
    slowest = max(reply.seconds for reply in traffic.replies)
    print(
        f"\n{len(traffic.replies):,} calls, the slowest {slowest:.2f} s. "
        f"Live in {statistics.median(delays):.1f} s, at most {max(delays):.1f} s. "
        f"MiB: at first {memory[0] >> 20}, at last {memory[-1] >> 20}, most {max(memory) >> 20}."
    )
    assert set(traffic.statuses) == {"OK"}
    for version, scores in {(reply.version, reply.scores) for reply in traffic.replies}:
        assert np.allclose(scores, plain + 1000 * int(version), rtol=0, atol=0.1)
    assert max(delays) < 5
    assert max(memory) < 1.1 * memory[0]


def test_a_bad_version_behind_the_alias_never_answers_not_even_after_a_restart(
    registry, name, point, tmp_path
):
    register(registry, name, TABLE)
    point(1)
    kinds = "truncated", "future format", "NaN away from its examples"
    with serving(f"models:/{name}@champion", *QUICK) as server, Traffic(server.address) as traffic:
        for count, kind in enumerate(kinds, 1):
            version = register(registry, name, TABLE)
            BAD[kind][0](tmp_path / kind / "bundle")
            run_id = registry.client.get_model_version(name, version).run_id
            registry.client.log_artifacts(run_id, str(tmp_path / kind))
            point(version)
            eventually(lambda least=count: len(server.events("version refused")) == least)
            assert BAD[kind][1] in server.events("version refused")[-1]["error"]
        assert server.metric("reloads_total", outcome="refused") == len(kinds)
    assert {reply[3:5] for reply in traffic.replies} == {("OK", "1")}
    with serving(f"models:/{name}@champion") as server, Client(server.address) as client:
        assert client.policy().act([0, 0]).version == "1"


def test_a_canary_takes_its_share_and_an_episode_stays_on_one_side(registry, name, point):
    for _ in range(2):
        register(registry, name, INVENTORY)
    point(1)
    words = f"models:/{name}@champion", "--canary", f"{name}@next=25%", "--workers", 2, *QUICK
    with serving(*words) as server, Client(server.address) as client:
        policy = client.policy(name)
        assert {policy.act([0, 0]).version for _ in range(50)} == {"1"}
        point(2, "next")
        eventually(lambda: server.metric("model_info", role="canary", version="2"))
        share = np.mean([policy.act([0, 0]).version == "2" for _ in range(600)])
        assert share == pytest.approx(0.25, abs=0.08)
        assert {client.policy(f"{name}@champion").act([0, 0]).version for _ in range(50)} == {"1"}

        episodes = {}
        for _ in range(60):
            episode = policy.episode(CVaR(0.1))
            first = episode.act([0, 0])
            # Each new client may reach the other worker.
            with Client(server.address) as other:
                resumed = other.policy(name).episode(CVaR(0.1), token=episode.token)
                later = {resumed.act([step, 2], 1.0).version for step in (1, 2)}
            assert later == {first.version}
            episodes[first.version] = EpisodeStep(episode.token, 1.0)

        steps = [episodes["1"], *[EpisodeStep()] * 400]
        staggered = policy.act_batch([[1, 2]] * 401, CVaR(0.1), episodes=steps)
        assert staggered[0].version == "1"
        assert staggered.versions.count("2") == pytest.approx(100, abs=40)
        steps = [episodes["2"], episodes["1"], episodes["1"]]
        for _ in range(2):
            mixed = policy.act_batch([[1, 2]] * 3, CVaR(0.1), episodes=steps)
            assert [decision.version for decision in mixed] == ["2", "1", "1"]
            steps = [EpisodeStep(progress.token, 0.0) for progress in mixed.progress]

        registry.client.delete_registered_model_alias(name, "next")
        eventually(lambda: not server.metric("model_info", role="canary"))
        assert policy.act([1, 2], CVaR(0.1), episode=episodes["2"]).version == "1"


def test_a_canary_may_move_to_a_version_with_fewer_scopes_than_its_last(registry, name, point):
    for bundle in PLANLESS, INVENTORY, PLANLESS:
        register(registry, name, bundle)
    point(1)
    point(2, "next")
    words = f"models:/{name}@champion", "--canary", f"{name}@next=0.5", *QUICK
    with serving(*words) as server, Client(server.address) as client:
        point(3, "next")
        eventually(lambda: client.policy(f"{name}@next").act([0, 0]).version == "3")
        point(register_with_no_files(registry, name))
        eventually(lambda: server.events("version refused"))
        assert server.metric("source_up") == 2


def test_a_shadow_never_answers_and_its_disagreement_is_counted(registry, name, point):
    # For the mean both are bold. For the worst tenth, the second prefers action 1.
    register(registry, name, TABLE)
    chances = [[0, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0.5, 0, 0, 0, 0.5]]
    register(registry, name, forecasting(chances, "none"))
    point(1)
    point(2, "next")
    words = f"models:/{name}@champion", "--shadow", f"models:/{name}@next", *QUICK
    with serving(*words) as server, Client(server.address) as client:
        policy = client.policy(name)
        batch = policy.act_batch([[0, 0]] * 5, ["mean"] * 3 + ["cvar:0.1"] * 2)
        assert (batch.version, batch.actions.tolist()) == ("1", [2, 2, 2, 0, 0])
        assert policy.act([0, 0], "cvar:0.1").version == "1"
        eventually(lambda: server.metric("shadow_decisions_total") == 6)
        assert server.metric("shadow_decisions_total", version="2", outcome="disagreed") == 3
        assert server.metric("shadow_score_gap_total") == 3 * (4 - 1)


def test_pyfunc_gives_decisions_for_an_objective_with_no_pickle_or_code(registry, name, tmp_path):
    register(registry, name, INVENTORY)
    model = mlflow.pyfunc.load_model(f"models:/{name}/1", dst_path=str(tmp_path))
    kinds = {path.suffix for path in tmp_path.rglob("*") if path.is_file()}
    assert kinds == {"", ".json", ".onnx"}
    rows = [[0, 0], [3, 5]]
    for given in np.array(rows), rows, pandas.DataFrame(rows, index=[7, 9]):
        for params in None, {"objective": "cvar:0.1"}:
            wanted = load("models/inventory").act_batch(rows, *(params or {}).values())
            got = model.predict(given, params=params)
            assert got["action"].tolist() == wanted.actions.tolist()
            assert got["score"].tolist() == wanted.scores.tolist()
            assert got["probabilities"].tolist() == wanted.probabilities.tolist()
    assert got.index.tolist() == [7, 9]
    with pytest.raises(InvalidArgument, match="ambiguous"):
        model.predict(rows, params={"objective": "cvar:0.95"})


def test_secrets_reach_no_log_and_no_run(registry, mlflow_server, cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri.replace("//", "//me:hunter2@"))
    monkeypatch.setenv("TAILWISE_AUTH_TOKEN", "hunter2" * 4)
    trained = json.loads(cli(*TINY, "--json").stdout)
    assert cli("promote", "tiny/1", "--force").exit_code == 0
    with serving("models:/tiny@champion", *QUICK) as server:
        words = "--server", server.address, "--episodes", 50
        assert cli("evaluate", "tiny", *words).exit_code == 0
        registry.client.delete_registered_model_alias("tiny", "champion")
        eventually(lambda: server.events("source failing"))
        said = "".join(server.lines) + server.scrape()
    runs = registry.client.search_runs(
        [registry.client.get_experiment_by_name("tailwise").experiment_id]
    )
    assert trained["run_id"] in [run.info.run_id for run in runs]
    stored = [runs, registry.versions("tiny"), load("models:/tiny/1").manifest]
    assert "hunter2" not in said + repr(stored) + Path("tiny-1.html").read_text()


@pytest.mark.parametrize("outage", ["hung", "killed"])
def test_with_the_registry_down_no_call_fails_or_slows_and_a_restart_serves_the_last_good_version(
    registry, mlflow_server, name, point, outage, size, monkeypatch, command, tmp_path
):
    for version in 1, 2, 3:
        register(registry, name, shifted(TABLE, version))
    point(1)
    model = f"models:/{name}@champion"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri.replace("//", "//me:hunter2@"))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", size("1", "5"))
        patch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES")
        with serving(model, *QUICK) as server, Traffic(server.address) as traffic:
            point(2)
            eventually(lambda: traffic.all_on(2))
            time.sleep(size(0.3, 10))
            began = time.monotonic()
            mlflow_server.signal(signal.SIGSTOP) if outage == "hung" else mlflow_server.kill()
            try:
                eventually(lambda: server.metric("source_up") == 0)
                time.sleep(size(0.3, 30))
                ended = time.monotonic()
                with serving(model) as restarted, Client(restarted.address) as client:
                    assert client.policy().act([0, 0]).score == 5 + 2
                    assert restarted.events("serving from the cache")
                if outage == "killed":
                    uncached = command("serve", model, "--port", 0, "--cache-dir", tmp_path)
                    assert "cannot use MLflow at http://***@127.0.0.1" in uncached.stderr
                    assert "hunter2" not in uncached.stderr
            finally:
                mlflow_server.signal(signal.SIGCONT) if outage == "hung" else mlflow_server.start()
            point(3)
            eventually(lambda: traffic.all_on(3))
    before = statistics.median(r.seconds for r in traffic.replies if r.sent < began)
    during = [reply.seconds for reply in traffic.replies if began < reply.sent < ended]
    print(f"\nMedian call: {1e3 * before:.2f} ms, then {1e3 * np.median(during):.2f} ms.")
    assert set(traffic.statuses) == {"OK"}
    assert max(during) < 0.9
    assert "hunter2" not in "".join(server.lines + restarted.lines)


def test_a_default_server_takes_the_kubernetes_address_and_a_refused_host_is_explained(
    mlflow_server, cli, monkeypatch
):
    settings = (ROOT / "deploy/kubernetes/kustomization.yaml").read_text()
    host = re.search("MLFLOW_TRACKING_URI=http://(.*)", settings)[1]
    search = f"{mlflow_server.uri}/api/2.0/mlflow/registered-models/search"
    monkeypatch.setenv("no_proxy", "*")
    assert requests.get(search, headers={"Host": host}, timeout=20).status_code == 200
    # The same address, under a name that the server does not list.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri.replace("127.0.0.1", "127.1"))
    assert "to the server's --allowed-hosts" in cli("models").stderr


def test_the_cache_is_bounded_and_passes_over_damage(tmp_path):
    release = Release("a", "1", "", TABLE)
    one = sum(map(len, TABLE.files().values())) + 500
    cache = Cache(tmp_path, 2 * one)
    first, second, third = (cache.entry(uri, Reference.parse("a@b")) for uri in "xyz")
    for entry in first, second, first, third:
        entry.keep(release)
        time.sleep(0.02)
    assert [entry.read() is not None for entry in (first, second, third)] == [True, False, True]
    assert sorted(tmp_path.iterdir()) == sorted([first.path, third.path])
    assert first.read().bundle == TABLE
    with ZipFile(first.path) as archive:
        assert json.loads(archive.read("entry.json"))["format_version"] == 1
    third.path.unlink()
    third.keep(release)
    assert third.read().bundle == TABLE
    first.path.write_bytes(first.path.read_bytes()[:-30])
    assert first.read() is None
