"""Whatever its callers send or leave unread, a worker's memory is bounded."""

import asyncio
import sys

import pytest
from benchmarks import memory
from benchmarks.memory import FLOODS, INFER_STREAM, MIB, Flood, flooding, peak_bytes, weather
from benchmarks.processes import ROOT, free_port, serving

from tailwise import AsyncClient, ResourceExhausted
from tailwise.server import watchdog
from tailwise.server.budget import Budget, Reservation
from tailwise.server.catalog import Catalog, Served
from tailwise.server.listener import Listener
from tailwise.server.orders import Routing
from tailwise.server.settings import Limits, Security, Settings
from tests.production.bundles import INVENTORY

MODEL = ROOT / "models" / "inventory"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@on_linux
@pytest.mark.long
@pytest.mark.parametrize("name", [*FLOODS, memory.MIXED])
def test_with_default_flags_each_flood_leaves_a_worker_under_a_gigabyte(name):
    with serving(MODEL) as server:
        own, others = asyncio.run(weather(server, *memory.named(name)))
        assert peak_bytes(server) < 10**9
    assert set(others) == {"OK"}
    if name in FLOODS and name.startswith(("one-", "three-")):
        assert own == {"OK": FLOODS[name].calls}


@on_linux
def test_floods_at_a_tenth_of_the_size_keep_to_a_tenth_of_the_memory():
    floods = [
        Flood(INFER_STREAM, lambda: memory.inference(10_000), 20),
        Flood(memory.ACT_STREAM, lambda: memory.padded(6 * MIB), 48),
        Flood(memory.HEALTH, lambda: memory.padded(6 * MIB), 48, read=True),
        Flood(memory.ACT_BATCH, lambda: b"\x22\x00" * 3 * MIB, 1, read=True),
    ]

    async def run():
        for flood in floods:
            async with flooding(server.address, flood) as calls:
                await asyncio.wait(calls, timeout=0.7)
        async with AsyncClient(server.address) as client:
            with pytest.raises(ResourceExhausted, match=r"64 MiB \(--max-memory-mib\). Split them"):
                await client.policy().act_batch([[0, 0]] * 20_000)
            calls = [client.policy().act_batch([[0, 0]] * 10_000) for _ in range(3)]
            assert list(map(len, await asyncio.gather(*calls))) == [10_000] * 3

    with serving(MODEL, "--max-memory-mib", 64) as server:
        idle = server.workers()[0].memory_info().rss
        asyncio.run(run())
        # The network is no slower for the smaller budget, so the margin is relatively larger.
        assert peak_bytes(server) < idle + 150 * MIB


def test_a_reply_that_is_not_read_gives_way_to_other_callers(monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "UNREAD_SECONDS", 0.5)
    address = f"127.0.0.1:{free_port()}"
    settings = Settings(
        device="cpu",
        limits=Limits(request_bytes=MIB, rows=10**5, streams=9, queue=9, memory_bytes=64 * MIB),
        security=Security(),
        addresses=[address],
        health_addresses=[],
        workers=1,
        drain_seconds=0,
        connection_seconds=None,
    )
    catalog = Catalog({"": Routing(main="")}, {"": Served(INVENTORY, "inventory", "1", "cpu")})

    async def run():
        listener = Listener(catalog, settings)
        # The callers share this process, and their memory is not the server's.
        monkeypatch.setattr(listener.core.watchdog, "_resident", lambda: 0)
        await listener.start()
        unread = Flood(INFER_STREAM, lambda: memory.inference(10_000), 1)
        async with flooding(address, unread), AsyncClient(address, timeout=20) as client:
            await asyncio.sleep(1)
            assert (await client.policy().act([0, 0])).version == "1"
            assert "not reading" not in caplog.text
            assert len(await client.policy().act_batch([[0, 0]] * 10_000)) == 10_000
        await listener._servers[0].stop(None)

    asyncio.run(run())
    assert "connection closed for not reading" in caplog.text


def test_large_calls_wait_in_order_small_ones_pass_and_none_waits_for_ever():
    async def run():
        budget = Budget(100 * MIB)
        running, first, second, small, crowding = (Reservation(budget) for _ in range(5))
        await running.add(70 * MIB)
        first.hold(10 * MIB)
        waits = [asyncio.create_task(each.add(n * MIB)) for each, n in ((first, 80), (second, 15))]
        await asyncio.sleep(0)
        await small.add(MIB)
        # If it waited with these 15, the first could never have its 90.
        crowding.hold(15 * MIB)
        with pytest.raises(ResourceExhausted, match="Try again"):
            await crowding.add(5 * MIB)
        for each, done in (crowding, 0), (running, 1), (first, 2):
            each.release()
            await asyncio.sleep(0)
            assert [wait.done() for wait in waits] == [done > 0, done > 1]
        assert budget.reserved == 16 * MIB

    asyncio.run(run())
