"""Runs every entry in interleaved rounds, and prints the medians."""

import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks.peers import contest, tables
from benchmarks.peers.contest import OURS, PLAIN, WORKLOADS, Entry, Result
from benchmarks.peers.servers import Peers, Running
from benchmarks.processes import ROOT, serving
from tailwise import load

WARMING_SECONDS = 0.2
_PATH = click.Path(path_type=Path, resolve_path=True)


@click.command(context_settings={"show_default": True})
@click.option("--model", type=_PATH, default=ROOT / "models/inventory/1", help="A C51 bundle.")
@click.option("--environments", type=_PATH, default=ROOT / ".peers", help="For the peers.")
@click.option("--rounds", default=3)
@click.option("--seconds", default=1.5, help="For each entry, in each round.")
@click.option("--plot", type=_PATH, default="peers.svg")
def main(model: Path, environments: Path, rounds: int, seconds: float, plot: Path) -> None:
    policy, runs = load(model), defaultdict[Entry, list[Result]](list)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        peers = Peers(environments, scratch, model, policy.manifest.observation_space.size)
        ours = stack.enter_context(serving(model, "--workers", 1))
        servers = {
            OURS: Running(ours.address, ours.process.pid),
            "Triton": stack.enter_context(peers.triton()),
            "MLServer": stack.enter_context(peers.mlserver()),
            "mlflow models serve": stack.enter_context(peers.mlflow()),
            PLAIN: stack.enter_context(peers.grpcio()),
        }
        for workload in WORKLOADS:
            for round_ in range(-1, rounds):
                cases = contest.cases_for(workload, policy)
                for entry, dialect in contest.entries(workload):
                    length = WARMING_SECONDS if round_ < 0 else seconds
                    result = contest.measure(entry, dialect, cases, servers, length)
                    runs[entry] += [result] * (round_ >= 0)
                print(f"{workload.name}: {round_ + 1} of {rounds}", file=sys.stderr)
    results = {entry: Result(*np.median(each, axis=0).tolist()) for entry, each in runs.items()}
    print(*tables.verdicts(results), "", *tables.everything(results), sep="\n")
    tables.plot(results, plot)


main()
