"""Callers share a worker's batches, and models share its time."""

import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from benchmarks.processes import ROOT, cpu_seconds, eventually, serving
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from tailwise import load, wire
from tailwise.objectives import parse_objective
from tailwise.supervisor.pool import usual_workers
from tailwise.v1 import policy_pb2 as pb
from tests.production.traffic import Stream, connect, status_of, stub_for

OBJECTIVES = "mean", "cvar:0.1", "cvar:0.4", "var:0.2", "mean-variance:0.05", "chance-above:30"


@pytest.fixture(scope="module")
def server():
    with serving(ROOT / "models", "--metrics-port", 0, "--max-queue", 16) as running:
        yield running


@pytest.mark.parametrize(("model", "unit"), [("inventory", 1), ("two-peaks", 1 / 8)])
def test_what_waits_on_many_streams_is_batched_and_each_gets_its_own_answer(server, model, unit):
    policy, (worker,) = load(ROOT / "models" / model), server.workers()
    cases = [
        ([n % 7 * unit, n % 3 * unit], parse_objective(OBJECTIVES[n % 6]), n % 5 == 0)
        for n in range(60)
    ]
    requests = [
        pb.ActRequest(
            model=model,
            observation=row,
            objective=wire.encode_objective(objective),
            episode={} if whole else None,
        )
        for row, objective, whole in cases
    ]
    bad = [{"observation": [0]}, {"observation": [0, math.nan]}, {"episode": {"token": b"?"}}]
    bad += [{"observation": [0, 500]}]
    requests += [pb.ActRequest(**{"model": model, "observation": [0, 0]} | each) for each in bad]
    with stub_for(server.address) as stub, ThreadPoolExecutor(len(requests)) as threads:
        streams = [Stream(stub) for _ in requests]
        for stream in streams:
            stream.ask(requests[1])
        before = server.metric("batch_rows_count")
        worker.send_signal(signal.SIGSTOP)
        replies = threads.map(Stream.ask, streams, requests)
        time.sleep(0.3)
        worker.send_signal(signal.SIGCONT)
        *answers, short, nan, damaged, far = replies
        for stream in streams:
            stream.close()
    assert server.metric("batch_rows_count") - before < 40
    for (row, objective, whole), answer in zip(cases, answers, strict=True):
        alone = policy.episode(objective).act(row) if whole else policy.act(row, objective)
        got = wire.decode_decision(answer, policy.manifest.action_space)
        assert got.action == pytest.approx(alone.action, abs=1e-4)
        assert got.score == pytest.approx(alone.score, abs=1e-3)
        assert (got.progress is not None) == whole
    assert short.error.message.startswith("observation: got 1 values")
    assert nan.error.message.startswith("observation[1]: got nan")
    assert damaged.error.message.startswith("episode.token: it is damaged")
    assert far.error.message.startswith("observation[1]: got 500, which is too far out")


def test_a_slow_model_stalls_neither_a_fast_one_nor_health_checks(server):
    slow = pb.ActBatchRequest(model="two-peaks", observations=[0, 0] * 20_000)
    fast = pb.ActBatchRequest(model="inventory", observations=[0, 0] * 1000)
    with stub_for(server.address) as stub, connect(server.address) as channel:
        crowd = [stub.ActBatch.future(slow) for _ in range(20)]
        eventually(lambda: sum(call.done() for call in crowd) >= 8)
        assert status_of(stub.ActBatch, fast, timeout=1) == "OK"
        assert status_of(HealthStub(channel).Check, HealthCheckRequest(), timeout=1) == "OK"
        assert sum(call.cancel() for call in crowd) >= 8


def test_an_idle_server_is_quiet_and_small():
    with serving(ROOT / "models" / "inventory") as server:
        time.sleep(0.3)
        before = cpu_seconds(server.process.pid)
        time.sleep(2)
        assert cpu_seconds(server.process.pid) - before < 0.02
        assert server.workers()[0].memory_info().rss < 150e6


@pytest.mark.parametrize(("limit", "workers"), [(3, 3), (1, 1), (64, 1)])
def test_workers_follow_a_limit_on_cpus_and_not_the_machines_size(limit, workers, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(limit)))
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda count: count)
    assert (usual_workers("cpu"), usual_workers("cuda")) == (workers, 1)
