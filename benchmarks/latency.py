"""Times the shipped models through each interface, and the command's start."""

import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit

import grpc
import numpy as np

from benchmarks.processes import ROOT, TAILWISE, serving
from benchmarks.report import Figure, publish
from tailwise import Client, EpisodeStep, Policy, load, wire
from tailwise.objectives import parse_objective
from tailwise.runtime import INPUT
from tailwise.v1 import policy_pb2, policy_pb2_grpc

MODELS = ROOT / "models"
OBJECTIVES = "mean", "cvar:0.1", "var:0.1", "mean-variance:0.2", "upper-cvar:0.9", "chance-above:30"
RUNS = 3
CVAR = parse_objective("cvar:0.1")

Call = Callable[[], object]


def seconds(call: Call, number: int) -> float:
    return timeit(call, number=number) / number


def ratio(call: Call, bare: Call, number: int) -> float:
    """The median of interleaved rounds, since the machine's speed drifts."""
    return median(seconds(call, number) / seconds(bare, number) for _ in range(31))


def repeated(measure: Callable[..., float], *arguments: object, times: float = 1) -> list[float]:
    return [times * measure(*arguments) for _ in range(RUNS)]


def observations(rows: int) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(0).integers(0, 10, (rows, 2)).astype(np.float32)


def episodes(name: str, place: str, policy: Policy) -> Iterator[Figure]:
    first = partial(policy.act, [0, 0], CVAR, episode=EpisodeStep())
    progress = first().progress
    assert progress is not None
    step = EpisodeStep(progress.token, 1.0)
    single = partial(policy.act, [1, 0], CVAR)
    many = partial(policy.act_batch, observations(256), CVAR)
    later = partial(single, episode=step)
    yield Figure(name, f"{place}: episode step, µs", runs=repeated(seconds, later, 500, times=1e6))
    for what, call, plain, number in (
        ("first step", first, single, 20),
        ("later step", later, single, 20),
        ("256 steps", partial(many, episodes=[step] * 256), many, 1),
    ):
        runs = repeated(ratio, call, plain, number)
        yield Figure(name, f"{place}: {what}, × single decisions", runs=runs)


def in_process(name: str, most: float) -> Iterator[Figure]:
    policy = load(MODELS / name)
    row = observations(1)
    bare = partial(policy.runtime.session.run, None, {INPUT: row})
    yield Figure(name, "bare onnxruntime call, µs", runs=repeated(seconds, bare, 2000, times=1e6))
    for text in OBJECTIVES if most < np.inf else ["cvar:0.1"]:
        runs = repeated(ratio, partial(policy.act, row[0], parse_objective(text)), bare, 200)
        yield Figure(name, f"`act` for {text}, × bare", most=most, runs=runs)
    for rows in 256, 2560:
        batch = observations(rows)
        bare = partial(policy.runtime.session.run, None, {INPUT: batch})
        runs = repeated(ratio, partial(policy.act_batch, batch, CVAR), bare, 1)
        yield Figure(name, f"`act_batch` of {rows}, × bare", runs=runs)
    yield from episodes(name, "in-process", policy)


def over_grpc(name: str, address: str) -> Iterator[Figure]:
    with Client(address) as client:
        policy = client.policy(name)
        call: Call = partial(policy.act, [0, 0], CVAR)
        yield Figure(name, "`Client` `act`, µs", runs=repeated(seconds, call, 1000, times=1e6))
        for rows in 256, 25_600:
            call = partial(policy.act_batch, observations(rows), CVAR)
            runs = repeated(seconds, call, 25_600 // rows, times=1e6 / rows)
            yield Figure(name, f"`Client` `act_batch` of {rows}, µs a row", runs=runs)
        yield from episodes(name, "`Client`", policy)
    with grpc.insecure_channel(address) as channel:
        stub = policy_pb2_grpc.PolicyServiceStub(channel)
        objective = wire.encode_objective(CVAR)
        requests = [
            policy_pb2.ActRequest(model=name, observation=[0, 0], objective=objective)
        ] * 2000
        runs = repeated(seconds, lambda: list(stub.ActStream(iter(requests))), 1, times=1e6 / 2000)
        yield Figure(name, "ActStream, sent ahead, µs", runs=runs)


def seconds_to_first_answer() -> float:
    started = time.perf_counter()
    with serving(MODELS) as server, Client(server.address) as client:
        client.policy("inventory").act([0, 0])
        return time.perf_counter() - started


def command(*arguments: str) -> Call:
    return partial(subprocess.run, [TAILWISE, *arguments], check=True, capture_output=True)


def figures() -> Iterator[Figure]:
    yield from in_process("inventory", most=3)
    yield from in_process("two-peaks", most=np.inf)
    with serving(MODELS) as server:
        yield from over_grpc("inventory", server.address)
        yield from over_grpc("two-peaks", server.address)
        act = command("act", "inventory", "--observation", "0,0", "--server", server.address)
        yield Figure("CLI", "`act`, s", runs=repeated(seconds, act, 1))
    with TemporaryDirectory() as scratch:
        for count in 1000, 10_000:
            words = f"--episodes={count}", f"--report={scratch}/report.html", "--no-log"
            evaluate = command("evaluate", str(MODELS / "inventory"), *words)
            yield Figure("CLI", f"`evaluate`, {count:,} episodes, s", runs=[seconds(evaluate, 1)])
    yield Figure("CLI", "`--help`, s", most=0.3, runs=repeated(seconds, command("--help"), 1))
    yield Figure(
        "CLI", "`serve` to first answer, s", most=1.5, runs=repeated(seconds_to_first_answer)
    )


if __name__ == "__main__":
    publish(figures())
