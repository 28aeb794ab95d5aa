"""Workers die, signals come and callers crowd in, and the server goes on."""

import os
import signal
import socket
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from threading import Event

import psutil
import pytest
from benchmarks.processes import ROOT, eventually, serving
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tailwise import Client, ResourceExhausted
from tailwise.v1 import policy_pb2 as pb
from tailwise.v1.policy_pb2_grpc import PolicyServiceStub
from tests.production.traffic import Stream, Traffic, connect, status_of, stub_for

INVENTORY = ROOT / "models" / "inventory"
TABLE = ROOT / "tests" / "stored" / "format-1"
ONE = pb.ActRequest(observation=[0, 0])


def batch(rows):
    """Costly, on Inventory."""
    objectives = [{"cvar": {"worst": 0.1}}]
    return pb.ActBatchRequest(
        observations=[0, 0] * rows, objectives=objectives, episodes=[{}] * rows
    )


def callers_of(worker):
    return {c.raddr.port for c in worker.net_connections() if c.status == psutil.CONN_ESTABLISHED}


def test_a_killed_worker_fails_only_its_own_calls_and_is_replaced(size):
    with serving(TABLE, "--workers", 2, "--metrics-port", 0) as server:
        for kills in range(1, size(1, 20) + 1):
            with Traffic(server.address, callers=30, pause=0.02) as traffic:
                eventually(lambda running=traffic: running.all_on(0))
                victim, survivor = server.workers()
                own, others = callers_of(victim), callers_of(survivor)
                assert own
                assert others
                victim.kill()
                eventually(lambda count=kills: len(server.events("worker replaced")) == count)
                replaced = time.monotonic()
                eventually(lambda at=replaced: traffic.replies[-1].sent > at + 0.2)
                assert others <= callers_of(survivor)
            failed = [reply for reply in traffic.replies if reply.status != "OK"]
            assert 0 < len({reply.caller for reply in failed}) <= len(own)
            assert {reply.status for reply in failed} == {"UNAVAILABLE"}
            assert max(reply.sent for reply in failed) < replaced
        assert (server.metric("workers"), server.metric("worker_restarts_total")) == (2, kills)


def test_the_client_rides_out_the_death_of_its_only_worker():
    with serving(INVENTORY) as server, Client(server.address) as client:
        episode = client.policy().episode("cvar:0.1")
        episode.act([0, 0])
        server.workers()[0].kill()
        assert episode.act([1, 3], -12.0).progress.earned == -12


@pytest.mark.parametrize("workers", [1, 2])
def test_a_port_in_use_is_an_error_and_is_never_shared(command, workers):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as willing:
        port = willing.getsockname()[1]
        result = command("serve", TABLE, "--port", port, "--workers", workers)
    assert (result.returncode, "the port is in use" in result.stderr) == (1, True)
    with serving(TABLE, "--port", port, "--workers", workers) as server:
        assert "in use" in command("serve", TABLE, "--port", port, "--workers", 2).stderr
        children = server.workers()
        server.process.kill()
        assert eventually(
            lambda: all(not c.is_running() or c.status() == "zombie" for c in children)
        )


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_under_load_answers_every_accepted_request_and_then_gives_unavailable(
    workers, size
):
    for _ in range(size(1, 10)):
        with (
            serving(INVENTORY, "--workers", workers, "--health-port", 0) as server,
            connect(server.address) as channel,
            connect(server.events("ready")[0]["health"]) as beside,
        ):
            stub, idle = PolicyServiceStub(channel), Stream(PolicyServiceStub(channel))
            idle.ask(ONE)
            watches = [HealthStub(each).Watch(HealthCheckRequest()) for each in (channel, beside)]
            assert {next(watch).status for watch in watches} == {HealthCheckResponse.SERVING}
            with Traffic(server.address, callers=6, pause=0) as traffic:
                eventually(lambda running=traffic: running.all_on(1))
                accepted = [stub.ActBatch.future(request) for request in [batch(8000)] * 4]
                # One connection's calls of one method are admitted in order.
                stub.ActBatch(batch(1))
                assert not all(call.done() for call in accepted)
                server.process.terminate()
                assert {next(watch).status for watch in watches} == {
                    HealthCheckResponse.NOT_SERVING
                }
                assert status_of(stub.Act, ONE) == status_of(next, idle.replies) == "UNAVAILABLE"
                assert server.process.wait(30) == 0
            idle.close()
            assert [len(call.result().scores) for call in accepted] == [8000] * 4
        for caller in range(6):
            statuses = [reply.status for reply in traffic.replies if reply.caller == caller]
            assert statuses == sorted(statuses)
            assert set(statuses) == {"OK", "UNAVAILABLE"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_and_a_closing_terminal_drain_too(number):
    # These tests may themselves run under nohup.
    heeding = {"preexec_fn": partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)}
    with (
        serving(INVENTORY, start_new_session=True, **heeding) as server,
        stub_for(server.address) as stub,
    ):
        # Once it is open, one connection's calls of one method are admitted in order.
        stub.Act(ONE)
        accepted = stub.ActBatch.future(batch(3000))
        stub.ActBatch(batch(1))
        os.killpg(server.process.pid, number)
        assert len(accepted.result().scores) == 3000
        assert server.process.wait(10) == 0
    assert not server.events("worker died")


def test_at_ten_times_overload_memory_is_bounded_refusals_are_quick_and_service_recovers(size):
    request = batch(200).SerializeToString()
    with (
        serving(INVENTORY, "--max-queue", size(16, 256)) as server,
        connect(server.address) as channel,
    ):
        call, stub = (
            channel.unary_unary("/tailwise.v1.PolicyService/ActBatch"),
            PolicyServiceStub(channel),
        )
        started = time.monotonic()
        for future in [call.future(request) for _ in range(12)]:
            future.result()
        interval = (time.monotonic() - started) / 12 / 10
        ended, memory = [], [server.memory()]

        def record(sent, future):
            ended.append((future.code().name, time.monotonic() - sent))

        started, count = time.monotonic(), int(size(2, 60) / interval)
        for index in range(count):
            time.sleep(max(started + index * interval - time.monotonic(), 0))
            call.future(request).add_done_callback(partial(record, time.monotonic()))
            if index % (count // 10) == 0:
                memory.append(server.memory())
        stopped = time.monotonic()
        eventually(lambda: status_of(stub.Act, ONE) == "OK")
        recovery = time.monotonic() - stopped
        eventually(lambda: len(ended) == count)
    statuses = Counter(status for status, _ in ended)
    refusals = sorted(seconds for status, seconds in ended if status != "OK")
    answers = [seconds for status, seconds in ended if status == "OK"]
    print(
        f"\n{count / (stopped - started):.0f} calls/s, with room for {0.1 / interval:.0f}: "
        f"{statuses}. Refusals: median {1e3 * statistics.median(refusals):.1f} ms, "
        f"most {1e3 * refusals[-1]:.0f} ms. "
        f"Answers: most {max(answers):.1f} s. MiB: {memory[0] >> 20} to {max(memory) >> 20}. "
        f"Recovery: {1e3 * recovery:.0f} ms."
    )
    assert set(statuses) == {"OK", "RESOURCE_EXHAUSTED"}
    assert statuses["OK"] < 0.3 * count
    assert statistics.median(refusals) < 0.1
    assert max(memory) < memory[0] + 50 * 2**20
    assert recovery < 1


@pytest.fixture(scope="module")
def limited():
    limits = "--max-request-mib", 1, "--max-rows", 20_000, "--max-streams", 3
    with serving(INVENTORY, *limits, "--metrics-port", 0) as server:
        yield server


@pytest.fixture
def stub(limited):
    with stub_for(limited.address) as opened:
        yield opened


def test_past_a_limit_of_size_or_rows_a_call_is_refused(limited, stub):
    with Client(limited.address) as client:
        with pytest.raises(ResourceExhausted, match="got 20,001 rows, want at most 20,000"):
            client.policy().act_batch([[0, 0]] * 20_001)
        assert len(client.policy().act_batch([[0, 0]] * 20_000)) == 20_000
    before, huge = limited.memory(), pb.ActRequest(model="m" * 2**27)
    assert status_of(stub.Act, huge) == status_of(Stream(stub).ask, huge) == "RESOURCE_EXHAUSTED"
    assert limited.memory() < before + 2**25


def test_past_the_limit_of_streams_a_new_one_is_refused_until_one_closes(stub):
    with ExitStack() as stack:

        def opened():
            stack.callback((stream := Stream(stub)).close)
            return stream

        streams = [opened() for _ in range(3)]
        assert [status_of(stream.ask, ONE) for stream in streams] == ["OK"] * 3
        assert status_of(opened().ask, ONE) == "RESOURCE_EXHAUSTED"
        assert status_of(stub.Act, ONE) == "OK"
        streams[0].close()
        eventually(lambda: status_of(opened().ask, ONE) == "OK")


@pytest.mark.parametrize("ending", ["CANCELLED", "DEADLINE_EXCEEDED"])
def test_cancelled_and_expired_calls_are_dropped_and_harm_no_other(limited, stub, ending):
    (worker,) = limited.workers()
    counted = partial(limited.metric, "calls_total", method="ActBatch")
    ended, done, request = counted(status=ending), counted(status="OK"), batch(20_000)
    timeout = 0.7 if ending == "DEADLINE_EXCEEDED" else None
    calls = [stub.ActBatch.future(request, timeout=timeout) for _ in range(4)]
    refused = eventually(lambda: [call for call in calls if call.done()])[0]
    assert "queue is full, with 60,000 rows" in refused.details()
    assert status_of(stub.Act, ONE, timeout=2) == "OK"
    for call in calls if timeout is None else ():
        call.cancel()
    eventually(lambda: counted(status=ending) == ended + 3)
    eventually(lambda: worker.cpu_percent(0.1) < 10, 1.5)
    assert len(stub.ActBatch(batch(100)).scores) == 100
    assert counted(status="OK") == done + 1


def test_a_stream_whose_client_does_not_read_holds_bounded_memory(limited, stub):
    sent, before = Counter(), limited.memory()

    def endless():
        while True:
            sent["requests"] += 1
            yield pb.ActRequest(observation=[0, 0], with_alternatives=True, action_mask=[True] * 7)

    def stalled():
        count = sent["requests"]
        time.sleep(0.3)
        return count == sent["requests"]

    replies = stub.ActStream(endless())
    eventually(stalled, 60)
    assert limited.memory() < before + 10 * 2**20
    assert status_of(stub.Act, ONE) == "OK"
    assert len(next(replies).alternatives) == 7
    replies.cancel()


def test_stalled_uploads_hold_up_no_other_call(limited, stub):
    with connect(limited.address) as channel:
        never, call = Event(), channel.stream_unary("/tailwise.v1.PolicyService/ActBatch")
        stalled = [call.future(iter(never.wait, True)) for _ in range(16)]
        try:
            time.sleep(0.1)
            assert status_of(stub.ActBatch, batch(1), timeout=3) == "OK"
        finally:
            never.set()
        assert {each.code().name for each in stalled} == {"INVALID_ARGUMENT"}


def test_a_burst_of_small_calls_is_answered_or_refused_and_never_dropped(stub, size):
    calls = [stub.Act.future(ONE, timeout=60) for _ in range(size(3500, 20_000))]
    assert {call.code().name for call in calls} <= {"OK", "RESOURCE_EXHAUSTED"}


def test_frequent_keepalives_are_accepted(limited):
    eager = {
        "grpc.keepalive_time_ms": 100,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.max_pings_without_data": 0,
    }
    with stub_for(limited.address, *eager.items()) as stub:
        stream = Stream(stub)
        stream.ask(ONE)
        time.sleep(1.5)
        assert status_of(stream.ask, ONE) == "OK"
        stream.close()


def test_renewed_connections_lose_no_call_or_stream():
    with serving(TABLE, "--connection-seconds", 1) as server, Traffic(server.address) as traffic:
        eventually(lambda: traffic.all_on(0))
        first = callers_of(*server.workers())
        eventually(lambda: len(callers_of(*server.workers()) - first) >= 2)
        time.sleep(0.3)
    assert set(traffic.statuses) == {"OK"}


def test_metrics_are_right_across_workers_and_outlive_them():
    with serving(TABLE, "--workers", 2, "--metrics-port", 0) as server:

        def call(index):
            with stub_for(server.address) as stub:
                stub.Act(pb.ActRequest(observation=[0, 99], objective={"cvar": {"worst": 0.1}}))
                stub.ActBatch(pb.ActBatchRequest(observations=[0, 0, -1, -1, 9, 9]))
                status_of(stub.Act, pb.ActRequest(model=f"../stranger{index}"))
                status_of(stub.Act, pb.ActRequest(observation=[0]))

        for round_ in 1, 2:
            for index in range(20):
                call(index)
            server.workers()[0].kill()
            eventually(lambda count=round_: len(server.events("worker replaced")) == count)
        known = partial(server.metric, "calls_total", model="format-1", version="0")
        assert known(status="OK", objective="cvar") == known(status="OK", objective="mean") == 40
        assert known(status="INVALID_ARGUMENT") == 40
        assert server.metric("calls_total", status="NOT_FOUND", model="") == 40
        assert server.metric("out_of_range_observations_total") == 80
        assert server.metric("batch_rows_sum") == 160
        assert server.metric("batch_rows_bucket", le="1.0") == 40
        assert server.metric("compute_seconds_count") == 80
        assert 0 < server.metric("queue_seconds_sum") < 10
        assert "stranger" not in server.scrape()
