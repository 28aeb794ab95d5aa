"""The workloads, who enters each and how, and what is measured."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.peers import load
from benchmarks.peers.dialects import Adapter, Case, Dialect, Inference, Invocations, Native
from benchmarks.peers.servers import SETTINGS, Running
from benchmarks.processes import cpu_seconds
from tailwise import CVaR, EpisodeStep
from tailwise.policy import LocalPolicy
from tailwise.spaces import Box
from tailwise.tokens import Tokens
from tailwise.units import Units

OURS, PLAIN = "Tailwise", "plain grpcio"
CASES = 64
LOADS: dict[str, load.Load] = {
    "h2load": load.h2load,
    "unary": load.unary,
    "streams": load.streams,
    "own client": load.own_client,
}


class Workload(NamedTuple):
    name: str
    callers: int
    rows: int
    in_episode: bool
    loads: tuple[str, ...]
    # The best peer's CPU over ours.
    target: float


WORKLOADS = [
    Workload("64 concurrent callers", 64, 1, False, tuple(LOADS), 2),
    Workload("One caller in an episode", 1, 1, True, tuple(LOADS), 1.3),
    Workload("256 rows a request", 1, 256, False, ("h2load", "unary", "streams"), 1.1),
    Workload("Unary, one in flight", 1, 1, False, ("h2load", "unary"), 1 / 1.15),
]


class Entry(NamedTuple):
    workload: Workload
    server: str
    setting: str
    load: str


class Result(NamedTuple):
    cpu_microseconds: float
    decisions_per_second: float
    p50_milliseconds: float
    p99_milliseconds: float


def entries(workload: Workload) -> Iterator[tuple[Entry, Dialect]]:
    servers: list[tuple[str, str, Dialect]] = [
        (OURS, "", Native()),
        *([] if workload.in_episode else [(OURS, "KServe", Adapter(""))]),
        *(("Triton", setting, Inference(setting)) for setting in SETTINGS),
        ("MLServer", "plain", Inference("plain", wrapped=False)),
        # Its batches wait for a timer, which a lone caller gains nothing from.
        *([("MLServer", "batching", Inference("batching"))] if workload.callers > 1 else []),
        ("mlflow models serve", "", Invocations()),
        (PLAIN, "", Inference("")),
    ]
    for server, setting, dialect in servers:
        native = isinstance(dialect, Native)
        cannot = {
            "own client": not native,
            # h2load ends by cancelling its calls, and then MLServer's batcher loses later ones.
            "h2load": (server, setting) == ("MLServer", "batching"),
            "streams": isinstance(dialect, Invocations)
            or (native and workload.rows > 1)
            # Triton 2.51 crashes when it batches requests from several streams. MLServer cannot.
            or (setting == "batching" and workload.callers > 1),
        }
        for name in workload.loads:
            if not cannot.get(name):
                yield Entry(workload, server, setting, name), dialect


def cases_for(workload: Workload, policy: LocalPolicy) -> list[Case]:
    random, space, cases = np.random.default_rng(), policy.manifest.observation_space, []
    assert isinstance(space, Box)
    manifest = policy.manifest
    tokens = Tokens(policy.name, manifest.discount, manifest.horizon, Units.of(manifest))
    for _ in range(CASES):
        rows = (
            random.uniform(space.low, space.high, (workload.rows, space.size)).astype("f").round()
        )
        objective = CVaR(float(random.choice([0.0625, 0.125, 0.25, 0.5])))
        case = Case(rows, objective, policy.act_batch(rows, objective))
        if workload.in_episode:
            (episode := policy.episode(objective)).act(space.low)
            step = EpisodeStep(episode.token, float(random.integers(-10, 10)))
            _, earned, _, target, _ = tokens.advance(objective, step)
            assert target is not None
            answer = policy.act_batch(rows, objective, episodes=[step])
            case = Case(rows, objective, answer, step, target, earned)
        cases.append(case)
    return cases


def measure(
    entry: Entry,
    dialect: Dialect,
    cases: Sequence[Case],
    servers: Mapping[str, Running],
    seconds: float,
) -> Result:
    (address, pid), workload = servers[entry.server], entry.workload
    before, started = cpu_seconds(pid), time.perf_counter()
    times = LOADS[entry.load](address, dialect, cases, workload.callers, seconds)
    elapsed, decisions = time.perf_counter() - started, len(times) * workload.rows
    p50, p99 = 1e3 * np.quantile(times, [0.5, 0.99])
    return Result(1e6 * (cpu_seconds(pid) - before) / decisions, decisions / elapsed, p50, p99)
