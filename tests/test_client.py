"""The Python client's streams, shared messages, deadlines and asyncio form."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc
import numpy as np
import pytest
from benchmarks.processes import ROOT, eventually, free_port, serving

from tailwise import (
    AsyncClient,
    Client,
    CVaR,
    DeadlineExceeded,
    EpisodeStep,
    FailedPrecondition,
    InvalidArgument,
    load,
    wire,
)
from tailwise.remote import channel
from tailwise.v1 import policy_pb2 as pb

TABLE, INVENTORY = ROOT / "tests/stored/format-1", ROOT / "models/inventory"


@pytest.fixture(scope="module")
def server():
    with serving(TABLE, INVENTORY, "--metrics-port", 0) as running:
        yield running


@contextmanager
def counting(server, **labels):
    """Gives a function for the calls that were answered since."""
    count = partial(server.metric, "calls_total", status="OK", **labels)
    before = count()
    yield lambda: count() - before


@contextmanager
def stopped(server):
    (worker,) = server.workers()
    worker.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        worker.send_signal(signal.SIGCONT)


def play(episode, steps=range(5)):
    return [episode.act([step, 2], 1.0 if step else None) for step in steps]


def test_an_episode_goes_over_a_stream_and_gives_arrays(server, client):
    with counting(server, method="ActStream") as streamed:
        remote = play(client.policy("inventory").episode(CVaR(0.1)))
        assert streamed() == 5
    for ours, local in zip(remote, play(load(INVENTORY).episode(CVaR(0.1))), strict=True):
        assert (ours.action, ours.score, ours.progress) == (
            local.action,
            local.score,
            local.progress,
        )
        assert isinstance(ours.distribution.values, np.ndarray)


def test_concurrent_calls_share_messages_and_a_bad_one_fails_alone(server, client):
    def ask(index):
        mask = [1, 1, 0] if index % 3 == 0 else None
        return tables[index % 2].act([index, 0], action_mask=mask, with_alternatives=index == 7)

    def step(index):
        bad = EpisodeStep(b"damaged", 0) if index == 5 else EpisodeStep()
        return inventory.act([0, 0], CVaR((index + 1) / 100), episode=bad)

    tables, inventory = [client.policy("format-1") for _ in range(2)], client.policy("inventory")
    ask(0), ask(1), step(0)
    with counting(server) as calls, ThreadPoolExecutor(80) as threads:
        with stopped(server):
            singles = [threads.submit(ask, index) for index in range(60)]
            steps = [threads.submit(step, index) for index in range(20)]
            time.sleep(0.3)
        wanted = [index + (2 if index % 3 == 0 else 5) for index in range(60)]
        assert [each.result().score for each in singles] == wanted
        assert [len(each.result().alternatives) for each in singles[6:9]] == [0, 3, 0]
        with pytest.raises(InvalidArgument, match=r"^episode\.token: it is damaged"):
            steps.pop(5).result()
        scores = [each.result().score for each in steps]
        assert calls() < 15
    assert scores == pytest.approx(
        [step(index).score for index in range(20) if index != 5], abs=1e-3
    )


def test_the_asyncio_form_answers_as_the_plain_one(server, client):
    async def run():
        async with AsyncClient(server.address) as own:
            table, episode = own.policy("format-1"), own.policy("inventory").episode("cvar:0.1")
            singles = await asyncio.gather(*(table.act([index, 0]) for index in range(300)))
            assert [decision.score for decision in singles] == list(range(5, 305))
            assert (await table.act_batch([[1, 0]], "cvar:0.1")).scores.tolist() == [2]
            assert [await table.describe()] == (await own.models())[:1]
            await episode.act([0, 2])
            with stopped(server), pytest.raises(TimeoutError):
                await asyncio.wait_for(episode.act([9, 9], 99), 0.05)
            return await episode.act([1, 2], 1.0)

    wanted = play(client.policy("inventory").episode("cvar:0.1"), range(2))[1]
    assert asyncio.run(run()).progress == wanted.progress


def test_every_call_meets_its_own_deadline_and_no_late_reply_is_taken_for_another(server, client):
    policy = client.policy("format-1", timeout=0.5)
    policy.act([0, 0])

    def late(pause):
        time.sleep(pause)
        started = time.monotonic()
        with pytest.raises(DeadlineExceeded):
            policy.act([100, 0], action_mask=[1, 1, 1] if pause == 0.1 else None)
        return time.monotonic() - started

    with stopped(server), ThreadPoolExecutor(4) as threads:
        waits = list(threads.map(late, [0, 0.05, 0.1, 0.45]))
    assert all(0.49 < wait < 0.8 for wait in waits)
    assert [policy.act([index, 0]).score for index in range(3)] == [5, 6, 7]


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "30"])
def test_a_bad_timeout_is_named(timeout):
    with pytest.raises(InvalidArgument, match="timeout: got"):
        Client("127.0.0.1:1", timeout=timeout)


def test_an_episode_outlives_a_restart_of_its_server():
    start = partial(serving, INVENTORY, "--port", port := free_port())
    with Client(f"127.0.0.1:{port}") as client, ThreadPoolExecutor(1) as thread:
        with start():
            episode = client.policy().episode(CVaR(0.1))
            play(episode, range(2))
        later = thread.submit(play, episode, range(2, 5))
        eventually(later.running)
        with start():
            last = later.result()[-1]
    assert last.progress == play(load(INVENTORY).episode(CVaR(0.1)))[-1].progress


def test_a_crowd_of_first_calls_meets_its_deadline_in_asyncio(server):
    async def run():
        async with AsyncClient(server.address, timeout=0.2) as own:
            policy = own.policy("format-1")
            calls = [*(policy.act([0, 0]) for _ in range(200)), policy.act_batch([[0, 0]])]
            return await asyncio.gather(*calls, return_exceptions=True)

    started = time.monotonic()
    with stopped(server):
        assert set(map(type, asyncio.run(run()))) == {DeadlineExceeded}
    assert time.monotonic() - started < 1


def test_renewed_streams_leave_no_threads(client):
    policy, before = client.policy("format-1", timeout=0.5), threading.active_count()
    for _ in range(15):
        policy.act([0, 0])
        time.sleep(0.05)
    assert threading.active_count() < before + 6


def crowd(address, count):
    """Single decisions that the client joins, and what became of each."""

    async def run():
        async with AsyncClient(address) as own:
            await (policy := own.policy()).act([0, 0])
            calls = (policy.act([index % 10, 0]) for index in range(count))
            return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(run())


@pytest.mark.parametrize("code", ["RESOURCE_EXHAUSTED", "CANCELLED", "DEADLINE_EXCEEDED"])
def test_a_batch_that_is_refused_for_overload_is_not_sent_again(code):
    described = wire.encode_description(load(TABLE).describe()).SerializeToString()
    refused_rows = []

    def refuse(request, context):
        refused_rows.append(len(pb.ActBatchRequest.FromString(request).observations) // 2)
        context.abort(grpc.StatusCode[code], "the model's queue is full")

    def answer(*_):
        # The other decisions gather meanwhile.
        time.sleep(0.1)
        return wire.encode_decision(load(TABLE).act([0, 0]))

    methods = {"DescribeModel": lambda *_: described, "Act": answer, "ActBatch": refuse}
    handlers = {name: grpc.unary_unary_rpc_method_handler(each) for name, each in methods.items()}
    busy = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(wire.SERVICE, handlers)]
    )
    port = busy.add_insecure_port("127.0.0.1:0")
    busy.start()
    try:
        errors = [each for each in crowd(f"127.0.0.1:{port}", 256) if isinstance(each, Exception)]
    finally:
        busy.stop(0)
    assert sum(refused_rows) == len(errors) > 200
    assert {error.code for error in errors} == {code}


def test_a_batch_that_is_refused_for_its_size_is_split_and_all_are_answered():
    with serving(TABLE, "--max-rows", 20, "--metrics-port", 0) as server:
        assert [each.score for each in crowd(server.address, 1000)] == [*range(5, 15)] * 100
        assert 0 < server.metric("calls_total", status="RESOURCE_EXHAUSTED") <= 15


def test_a_silent_replica_loses_its_share_of_the_calls(server, monkeypatch):
    for name, value in channel._OPTIONS.items():
        if name.endswith("_ms") and ("keepalive" in name or "ping" in name):
            monkeypatch.setitem(channel._OPTIONS, name, value // 10)
    with (
        serving(TABLE) as other,
        Client(f"ipv4:{server.address},{other.address}", timeout=4) as both,
    ):
        eventually(lambda: {len(both.models()) for _ in range(2)} == {1, 2})
        with stopped(other):
            assert [len(both.models()) for _ in range(6)] == [2] * 6


_FORKING = """
import asyncio, os, signal, sys, tailwise

client, other = tailwise.Client(sys.argv[1]), tailwise.AsyncClient(sys.argv[1])
(policy := client.policy("format-1")).act([0, 0])
asyncio.run(other.models())
if os.fork() == 0:
    signal.alarm(20)
    for call in (
        lambda: policy.act([0, 0]),
        client.models,
        lambda: asyncio.run(other.models()),
        lambda: asyncio.run(other.policy("format-1").act([0, 0])),
    ):
        try:
            call()
        except tailwise.FailedPrecondition as error:
            print(error, flush=True)
    client.close()
    print(tailwise.Client(sys.argv[1]).policy("format-1").act([1, 0]).score, flush=True)
    os._exit(0)
os.wait()
print(policy.act([2, 0]).score)
"""


def test_after_a_fork_an_inherited_client_fails_at_once_and_a_new_one_works(server):
    command = [sys.executable, "-c", _FORKING, server.address]
    lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
    assert ["Make a new Client" in line for line in lines[:-2]] == [True] * 4
    assert lines[-2:] == ["6.0", "7.0"]


def test_a_proxy_gets_the_calls_that_leave_the_machine_and_no_others(server, monkeypatch):
    port = server.address.split(":")[1]
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in "no_proxy", "no_grpc_proxy", "grpc_proxy", "https_proxy":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for host in "127.0.0.1", "localhost", "dns:///localhost", "ipv4:127.0.0.1":
            with Client(f"{host}:{port}", timeout=2) as local:
                local.check_health()
        with Client("policies.test:443", timeout=0.2) as far, pytest.raises(DeadlineExceeded):
            far.check_health()
        proxy.settimeout(10)
        with proxy.accept()[0] as asked:
            assert asked.recv(100).startswith(b"CONNECT policies.test:443")


def test_a_model_that_comes_back_with_other_actions_is_never_misread(tmp_path, command):
    port, name = free_port(), tmp_path / "model"
    with Client(f"127.0.0.1:{port}") as client:
        name.symlink_to(TABLE)
        with serving(name, "--port", port):
            (old := client.policy("model")).act([0, 0])
        name.unlink()
        name.symlink_to(ROOT / "models/two-peaks/1")
        refused = command("serve", name, "--port", port).stderr
        (accepted,) = re.findall(r"--accept-terms (model/0:\w+)", refused)
        with serving(name, "--port", port, "--accept-terms", accepted):
            for call in partial(old.act, [0, 0]), partial(old.act_batch, [[0, 0]]):
                with pytest.raises(FailedPrecondition, match="actions differ"):
                    call()
            assert client.policy("model").act([0, 0]).action.shape == (1,)
