"""Floods a server that has its default flags, and reports the most memory that its worker held.

Run it as `python -m benchmarks.memory [FLOOD]...`, where `+` joins floods that come together.
It reads /proc, so it needs Linux.
"""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import click
import grpc
import numpy as np

from benchmarks.processes import ROOT, Server, serving
from tailwise import AsyncClient, TailwiseError
from tailwise.framing import field
from tailwise.v1 import inference_pb2 as oip
from tailwise.v1 import policy_pb2 as pb

ACT_STREAM, ACT_BATCH = (f"/tailwise.v1.PolicyService/{name}" for name in ("ActStream", "ActBatch"))
INFER_STREAM = "/inference.GRPCInferenceService/ModelStreamInfer"
INFER = "/inference.GRPCInferenceService/ModelInfer"
HEALTH = "/grpc.health.v1.Health/Check"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
MIB = 2**20
# A flood is stopped here, so that a server with no bound does not take the machine down.
MOST_BYTES = 4 * 10**9


def inference(rows: int, episodes: bool = False) -> bytes:
    tensor = oip.Tensor(name="observations", datatype="FP32", shape=[rows, 2])
    request = oip.InferRequest(inputs=[tensor], raw_input_contents=[_observations(rows)])
    request.parameters["episode"].flag = episodes
    return request.SerializeToString()


def batch(rows: int, episodes: bool = False) -> bytes:
    request = pb.ActBatchRequest(episodes=[pb.Episode()] * rows * episodes)
    return request.SerializeToString() + field(
        request.OBSERVATIONS_FIELD_NUMBER, _observations(rows)
    )


def padded(size: int) -> bytes:
    """One decision, with a field that the server does not know."""
    return pb.ActRequest(observation=[0, 0]).SerializeToString() + field(99, bytes(size - 99))


def _observations(rows: int) -> bytes:
    return np.random.default_rng(0).uniform(0, 5, (rows, 2)).astype("<f4").tobytes()


class Flood(NamedTuple):
    method: str
    request: Callable[[], bytes]
    calls: int
    # Whether the callers read their replies.
    read: bool = False
    compression: grpc.Compression | None = None


FLOODS = {
    "one-batch": Flood(ACT_BATCH, lambda: batch(100_000), 1, read=True),
    "one-batch-of-episodes": Flood(ACT_BATCH, lambda: batch(100_000, True), 1, read=True),
    "one-inference": Flood(INFER, lambda: inference(100_000), 1, read=True),
    "three-batches": Flood(ACT_BATCH, lambda: batch(100_000), 3, read=True),
    "unread-streams": Flood(INFER_STREAM, lambda: inference(100_000), 10),
    "unread-calls": Flood(INFER, lambda: inference(10_000), 256),
    "large-on-streams": Flood(ACT_STREAM, lambda: padded(64 * MIB), 48),
    "middling-on-streams": Flood(ACT_STREAM, lambda: padded(3 * MIB), 1000),
    "large-calls": Flood(ACT_BATCH, lambda: padded(64 * MIB), 48, read=True),
    "large-health-checks": Flood(HEALTH, lambda: padded(64 * MIB), 48, read=True),
    "large-reflection": Flood(REFLECTION, lambda: padded(64 * MIB), 48),
    "compressed": Flood(ACT_STREAM, lambda: padded(64 * MIB), 48, False, grpc.Compression.Gzip),
    # Each empty message is two bytes on the wire, and some forty once it is parsed.
    "empty-episodes": Flood(ACT_BATCH, lambda: field(4, b"") * (32 * MIB - 9), 1, read=True),
    "empty-tensors": Flood(INFER_STREAM, lambda: field(5, b"") * (16 * MIB), 1, read=True),
}
MIXED = "one-inference+large-on-streams"


def named(name: str) -> list[Flood]:
    return [FLOODS[each] for each in name.split("+")]


def peak_bytes(server: Server) -> int:
    status = Path(f"/proc/{server.workers()[0].pid}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


@asynccontextmanager
async def flooding(address: str, flood: Flood) -> AsyncIterator[list[asyncio.Task[str]]]:
    """Gives a task for each call, which ends with its status. One that is not read stays open."""
    request = flood.request()

    async def call(channel: grpc.aio.Channel) -> str:
        method: Any = channel.unary_stream(flood.method)
        opened = method(request)
        if flood.read:
            with suppress(grpc.RpcError):
                async for _ in opened:
                    pass
        return str((await opened.code()).name)

    options = {
        "grpc.use_local_subchannel_pool": 1,
        "grpc.max_receive_message_length": -1,
        "grpc.enable_retries": 0,
        # Or the client's own buffers would take in megabytes of each unread reply.
        "grpc.http2.bdp_probe": 0,
    }
    async with grpc.aio.insecure_channel(address, [*options.items()], flood.compression) as channel:
        yield [asyncio.create_task(call(channel)) for _ in range(flood.calls)]


async def weather(server: Server, *floods: Flood) -> tuple[Counter[str], Counter[str]]:
    """Until the floods have passed. Gives the statuses of their calls, and of another caller's."""
    worker, others = server.workers()[0], Counter[str]()
    calls, read = list[asyncio.Task[str]](), list[asyncio.Task[str]]()
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(AsyncClient(server.address))
        for flood in floods:
            calls += (own := await stack.enter_async_context(flooding(server.address, flood)))
            read += own * flood.read
        idle_seconds = 0
        while peak_bytes(server) < MOST_BYTES and idle_seconds < 2:
            idle = await asyncio.to_thread(worker.cpu_percent, 1) < 5
            idle_seconds = idle_seconds + 1 if idle and all(call.done() for call in read) else 0
            try:
                await client.policy().act([0, 0])
            except TailwiseError as error:
                others[error.code] += 1
            else:
                others["OK"] += 1
        return Counter(call.result() if call.done() else "open" for call in calls), others


async def report(names: Iterable[str]) -> None:
    for name in names:
        with serving(ROOT / "models" / "inventory") as server:
            own, others = await weather(server, *named(name))
            click.echo(
                f"{name}: {peak_bytes(server) / 1e6:,.0f} MB. "
                f"Its calls: {dict(own)}. Another caller's: {dict(others)}."
            )


@click.command()
@click.argument("names", nargs=-1)
def main(names: tuple[str, ...]) -> None:
    # One event loop for all, since grpcio still calls back into that of an earlier flood.
    asyncio.run(report(names or [*FLOODS, MIXED]))


if __name__ == "__main__":
    main()
