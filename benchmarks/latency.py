"""Times four shapes of model, in both scopes and through each interface; and the commands."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit
from typing import Any

import click
import grpc
import numpy as np
import tritonclient.grpc as triton

from benchmarks.processes import ROOT, TAILWISE, cpu_seconds, serving
from benchmarks.report import Figure, publish
from tailwise import Client, CVaR, EpisodeStep, load, wire
from tailwise.decisions import Floats
from tailwise.objectives import parse_objective
from tailwise.policy import LocalPolicy
from tailwise.remote import asking
from tailwise.runtime import INPUT, PlanRuntime
from tailwise.spaces import Box

MODELS = ROOT / "models"
TRAINED = {"many-actions": "ManyActions-v0", "image": "Image-v0"}
# The rows of a usual batch.
ROWS = {"inventory": 256, "two-peaks": 256, "many-actions": 16, "image": 32}
OBJECTIVES = "mean", "cvar:0.1", "var:0.1", "mean-variance:0.2", "upper-cvar:0.9", "chance-above:30"
RUNS = 3
ROUND_SECONDS = 0.02
CVAR = CVaR(0.1)

Call = Callable[[], object]
Clock = Callable[[], float]


def seconds(call: Call, number: int = 1, clock: Clock = time.perf_counter) -> float:
    return timeit(call, number=number, timer=clock) / number


def timed(*calls: Call, clock: Clock = time.perf_counter) -> list[list[float]]:
    """Each call's seconds in each run, as medians of interleaved rounds: the machine drifts."""
    counts = [max(round(ROUND_SECONDS / min(seconds(call), seconds(call))), 1) for call in calls]
    rounds = [
        [seconds(*pair, clock) for pair in zip(calls, counts, strict=True)] for _ in range(5 * RUNS)
    ]
    return [[median(each[run::RUNS]) for run in range(RUNS)] for each in zip(*rounds, strict=True)]


def over(upper: list[float], lower: list[float] | float) -> list[float]:
    return list(np.divide(upper, lower))


class Subject:
    """A model, and what it is asked."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.policy, self.name = folder, load(folder), folder.name
        self.rows = ROWS[self.name]
        self.one = self.observations(1)[0]
        (episode := self.policy.episode(CVAR)).act(self.one)
        self.step = EpisodeStep(episode.token, 1.0)

    def observations(self, rows: int) -> Floats:
        space = self.policy.manifest.observation_space
        assert isinstance(space, Box)
        drawn = np.random.default_rng().uniform(space.low, space.high, (rows, space.size))
        return drawn.astype(np.float32)

    def batches(self, policy: Any, in_episode: bool) -> list[Call]:
        return [
            partial(
                policy.act_batch,
                self.observations(rows),
                CVAR,
                episodes=[self.step] * rows * in_episode,
            )
            for rows in (self.rows, 10 * self.rows)
        ]

    def figure(self, measure: str, runs: list[float], **target: float) -> Figure:
        return Figure(self.name, measure, runs=runs, **target)


def bare(policy: LocalPolicy, folder: Path, rows: Floats, in_episode: bool) -> Call:
    if not in_episode:
        return partial(policy.runtime.session.run, None, {INPUT: rows})
    assert policy.manifest.plan is not None
    example, plan = policy.manifest.plan.examples[0], next(folder.glob("*/plan.onnx"))
    zeros, masks = (
        np.zeros((len(rows), 1), np.float32),
        np.ones((len(rows), len(example.costs)), bool),
    )
    return partial(PlanRuntime(plan.read_bytes()).run, rows, zeros.astype(int), zeros, zeros, masks)


def in_process(subject: Subject) -> Iterator[Figure]:
    policy, graph = subject.policy, partial(bare, subject.policy, subject.folder)
    asked = OBJECTIVES if subject.name == "inventory" else ["cvar:0.1"]
    acts = [partial(policy.act, subject.one, parse_objective(text)) for text in asked]
    step = partial(policy.act, subject.one, CVAR, episode=subject.step)
    floor, stepped, *each = timed(graph(subject.one[None], False), step, *acts)
    yield subject.figure("bare onnxruntime, µs", over(floor, 1e-6))
    for text, runs in zip(asked, each, strict=True):
        yield subject.figure(f"in-process `act` for {text}, × bare", over(runs, floor))
    yield subject.figure(
        "in-process step, × `act`", over(stepped, each[asked.index("cvar:0.1")]), most=1.5
    )
    for in_episode, scope in enumerate(["decisions", "steps"]):
        batches = subject.batches(policy, bool(in_episode))
        usual, large, floor = timed(
            *batches, graph(subject.observations(subject.rows), bool(in_episode))
        )
        yield subject.figure(f"in-process {scope}, µs a row", over(usual, 1e-6 * subject.rows))
        yield subject.figure(f"in-process {scope}, × bare", over(usual, floor), most=1.3)
        yield subject.figure(
            f"in-process {scope}, ten times the rows, ×", over(large, usual), most=11
        )


def served(subject: Subject) -> Iterator[Figure]:
    with (
        serving(subject.folder, "--workers", 1) as server,
        Client(server.address) as client,
        grpc.insecure_channel(server.address) as channel,
        triton.InferenceServerClient(server.address) as kserve,
    ):
        policy, cpu = client.policy(), partial(cpu_seconds, server.workers()[0].pid, alone=True)
        act: Any = channel.unary_unary(f"/{wire.SERVICE}/Act")
        known = policy.describe()
        steps = None, subject.step
        requests = [
            asking.one(known, subject.one, CVAR, None, False, at, None).encoded(
                "", known.observation_space
            )
            for at in steps
        ]
        ways: dict[str, list[Call]] = {
            "`Client`": [partial(policy.act, subject.one, CVAR, episode=at) for at in steps],
            "unary Act": [partial(act, request) for request in requests],
            "tritonclient": [_inference(kserve, subject, at) for at in steps],
        }
        for way, calls in ways.items():
            single, step = timed(*calls, clock=cpu)
            yield subject.figure(f"{way}, wall µs", over(timed(calls[0])[0], 1e-6))
            yield subject.figure(f"{way}, server CPU µs", over(single, 1e-6))
            yield subject.figure(f"{way} step, × a decision's CPU", over(step, single), most=1.5)
        for in_episode, scope in enumerate(["decisions", "steps"]):
            usual, large = timed(*subject.batches(policy, bool(in_episode)), clock=cpu)
            yield subject.figure(
                f"ActBatch {scope}, CPU µs a row", over(usual, 1e-6 * subject.rows)
            )
            yield subject.figure(
                f"ActBatch {scope}, ten times the rows, ×", over(large, usual), most=11
            )
        numbers = json.dumps(subject.one.round().astype(int).tolist(), separators=(",", ":"))
        words = "act", "--observation", numbers, "--server", server.address
        for scope, more in ("decision", ()), ("step", ("--episode",)):
            runs = [seconds(command(*words, *more)) for _ in range(RUNS)]
            yield subject.figure(f"`tailwise act`, a {scope}, s", runs)


def _inference(client: Any, subject: Subject, step: EpisodeStep | None) -> Call:
    arrays: dict[tuple[str, str], Any] = {("observations", "FP32"): subject.one[None]}
    if step:
        arrays["tokens", "BYTES"] = np.array([step.token], object)
        arrays["rewards", "FP64"] = np.array([step.reward])
    inputs = [
        triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array)
        for (name, datatype), array in arrays.items()
    ]
    return partial(client.infer, subject.name, inputs, parameters={"objective": str(CVAR)})


def seconds_to_first_answer() -> float:
    started = time.perf_counter()
    with serving(MODELS) as server, Client(server.address) as client:
        client.policy("inventory").act([0, 0])
        return time.perf_counter() - started


def command(*arguments: str, cwd: Path = ROOT) -> Call:
    return partial(subprocess.run, [TAILWISE, *arguments], check=True, capture_output=True, cwd=cwd)


def figures(scratch: Path) -> Iterator[Figure]:
    shutil.copy(ROOT / "benchmarks" / "shapes.py", scratch)
    for name, env_id in TRAINED.items():
        words = f"train c51 shapes:{env_id} --steps 400 --name {name} --out ."
        if not (scratch / name).exists():
            command(*words.split(), cwd=scratch)()
    for name in ROWS:
        subject = Subject((scratch if name in TRAINED else MODELS) / name)
        yield from in_process(subject)
        yield from served(subject)
    for count in 1000, 10_000:
        options = f"--episodes={count}", f"--report={scratch}/report.html", "--no-log"
        evaluate = command("evaluate", str(MODELS / "inventory"), *options)
        yield Figure("CLI", f"`evaluate`, {count:,} episodes, s", runs=[seconds(evaluate)])
    yield Figure("CLI", "`--help`, s", most=0.3, runs=timed(command("--help"))[0])
    runs = [seconds_to_first_answer() for _ in range(RUNS)]
    yield Figure("CLI", "`serve` to first answer, s", most=1.5, runs=runs)


@click.command()
@click.option("--keep", type=click.Path(path_type=Path), help="Keep its two models here.")
def main(keep: Path | None) -> None:
    with TemporaryDirectory() as scratch:
        # They must not land in a real registry.
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        os.environ.pop("MLFLOW_REGISTRY_URI", None)
        (folder := (keep or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        publish(figures(folder))


if __name__ == "__main__":
    main()
