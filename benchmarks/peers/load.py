"""The callers. Each waits for a reply before it asks again. They give the seconds of each call."""

import asyncio
import http.client
import struct
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
import numpy as np

from benchmarks.peers.dialects import Case, Dialect, Invocations
from tailwise import AsyncClient

# Reading every reply would make the callers the bottleneck.
CHECK_EVERY = 16
_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]

Load = Callable[[str, Dialect, Sequence[Case], int, float], list[float]]


def h2load(
    address: str,
    dialect: Dialect,
    cases: Sequence[Case],
    callers: int,
    seconds: float,
    connections: int = 1,
) -> list[float]:
    """It sends only the first case, and reads no reply. So a stock client checks that first."""
    unary(address, dialect, cases[:1], 1, 0)
    body = dialect.write(cases[0])
    if isinstance(dialect, Invocations):
        words = ["--h1", f"-c{callers}", "-Hcontent-type: application/json"]
    else:
        body = struct.pack(">?I", False, len(body)) + body
        words = [f"-c{connections}", f"-m{callers // connections}", "-Hte: trailers"]
        words += ["-Hcontent-type: application/grpc"]
    with TemporaryDirectory() as scratch:
        (data := Path(scratch, "body")).write_bytes(body)
        words += [f"-D{round(1000 * seconds)}ms", f"-d{data}", f"--log-file={scratch}/log"]
        uri = f"http://{address}{dialect.path(cases[0], False)}"
        said = subprocess.run(["h2load", *words, uri], capture_output=True, check=True, text=True)
        _, statuses, microseconds = np.loadtxt(Path(scratch, "log"), ndmin=2).T
    # A gRPC error has HTTP status 200 too, but no body.
    received = int(said.stdout.rpartition(") data")[0].rpartition("(")[2])
    if (statuses != 200).any() or received < len(statuses) * cases[0].answer.probabilities.nbytes:
        raise RuntimeError(f"some calls failed:\n{said.stdout}")
    return list(microseconds / 1e6)


def unary(
    address: str, dialect: Dialect, cases: Sequence[Case], callers: int, seconds: float
) -> list[float]:
    if isinstance(dialect, Invocations):
        with ThreadPoolExecutor(callers) as threads:
            runs = [threads.submit(_post, address, dialect, cases, seconds) for _ in range(callers)]
            return list(chain.from_iterable(run.result() for run in runs))
    return asyncio.run(_grpc(address, dialect, cases, callers, seconds, streamed=False))


def streams(
    address: str, dialect: Dialect, cases: Sequence[Case], callers: int, seconds: float
) -> list[float]:
    return asyncio.run(_grpc(address, dialect, cases, callers, seconds, streamed=True))


def own_client(
    address: str, dialect: Dialect, cases: Sequence[Case], callers: int, seconds: float
) -> list[float]:
    async def run() -> list[float]:
        async with AsyncClient(address) as client:
            policy = client.policy()

            async def ask(index: int, checked: bool) -> None:
                case = cases[index]
                got = await policy.act(case.observations[0], case.objective, episode=case.episode)
                if checked:
                    parts = {
                        "actions": got.action,
                        "scores": got.score,
                        **_fields(got.distribution),
                    }
                    case.check({name: np.array(part) for name, part in parts.items()})

            return await _crowd([ask] * callers, len(cases), seconds)

    return asyncio.run(run())


def _fields(distribution: Any) -> dict[str, Any]:
    return {"values": distribution.values, "probabilities": distribution.probabilities}


async def _grpc(
    address: str,
    dialect: Dialect,
    cases: Sequence[Case],
    callers: int,
    seconds: float,
    streamed: bool,
) -> list[float]:
    requests, path = list(map(dialect.write, cases)), dialect.path(cases[0], streamed)
    async with grpc.aio.insecure_channel(address, _OPTIONS) as channel:
        call: Any = channel.stream_stream(path) if streamed else channel.unary_unary(path)

        def caller(stream: Any) -> Callable[[int, bool], Awaitable[None]]:
            async def ask(index: int, checked: bool) -> None:
                if stream:
                    await stream.write(requests[index])
                reply = await (stream.read() if stream else call(requests[index]))
                if checked:
                    cases[index].check(dialect.read(cases[index], reply, streamed))

            return ask

        opened = [call() if streamed else None for _ in range(callers)]
        times = await _crowd(list(map(caller, opened)), len(cases), seconds)
        for stream in filter(None, opened):
            await stream.done_writing()
            await stream.code()
        return times


async def _crowd(
    callers: Sequence[Callable[[int, bool], Awaitable[None]]], cases: int, seconds: float
) -> list[float]:
    end, times = time.perf_counter() + seconds, list[float]()

    async def go_on(first: int) -> None:
        for index in islice(cycle(range(cases)), first % cases, None):
            sent = time.perf_counter()
            await callers[first](index, len(times) % CHECK_EVERY == 0)
            times.append(time.perf_counter() - sent)
            if sent > end - times[-1]:
                return

    await asyncio.wait_for(asyncio.gather(*map(go_on, range(len(callers)))), seconds + 30)
    return times


def _post(address: str, dialect: Dialect, cases: Sequence[Case], seconds: float) -> list[float]:
    end, times = time.perf_counter() + seconds, list[float]()
    headers = {"content-type": "application/json"}
    with closing(http.client.HTTPConnection(address)) as connection:
        for case in cycle(cases):
            sent = time.perf_counter()
            connection.request("POST", dialect.path(case, False), dialect.write(case), headers)
            reply = connection.getresponse().read()
            times.append(time.perf_counter() - sent)
            if len(times) % CHECK_EVERY == 1:
                case.check(dialect.read(case, reply, False))
            if sent > end - times[-1]:
                break
    return times
