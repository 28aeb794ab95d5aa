"""What a second worker adds, and what a server costs at rest."""

import os
import time
from collections.abc import Iterator

from benchmarks.peers import contest, load
from benchmarks.peers.dialects import Native
from benchmarks.processes import ROOT, Server, cpu_seconds, serving
from benchmarks.report import Figure, publish
from tailwise import load as load_model

MODEL = ROOT / "models" / "inventory"
CALLERS, RUNS, SECONDS, IDLE_SECONDS = 32, 3, 2, 10


def gains(one: Server, two: Server, rows: int) -> list[float]:
    workload = contest.Workload("", CALLERS, rows, False, (), 0)
    asked = Native(), contest.cases_for(workload, load_model(MODEL)), CALLERS, SECONDS, CALLERS
    return [
        len(load.h2load(two.address, *asked)) / len(load.h2load(one.address, *asked))
        for _ in range(RUNS)
    ]


def figures() -> Iterator[Figure]:
    with serving(MODEL, "--workers", 1) as one, serving(MODEL, "--workers", 2) as two:
        for rows in 1, 256:
            runs = gains(one, two, rows)
            yield Figure("inventory", f"two workers over one, {rows} rows", least=1.7, runs=runs)
        # A worker's threads may use more than a core, which flatters one worker on a small machine.
        for server in one, two:
            for worker, core in zip(server.workers(), os.sched_getaffinity(0), strict=False):
                for thread in worker.threads():
                    os.sched_setaffinity(thread.id, {core})
        runs = gains(one, two, 256)
        yield Figure("inventory", "the same, each held to one core", least=1.7, runs=runs)
        before = cpu_seconds(one.process.pid)
        time.sleep(IDLE_SECONDS)
        share = 100 * (cpu_seconds(one.process.pid) - before) / IDLE_SECONDS
        yield Figure("inventory", "an idle server, % of a core", most=1, runs=[share])
        resident = one.workers()[0].memory_info().rss / 1e6
        yield Figure("inventory", "its worker after all that, MB", most=150, runs=[resident])
        yield Figure("inventory", "its supervisor, MB", runs=[one.memory() / 1e6 - resident])


if __name__ == "__main__":
    publish(figures())
