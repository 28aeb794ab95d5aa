"""What a second worker adds, and what a server costs at rest."""

import time
from collections.abc import Iterator

from benchmarks.peers import contest, load
from benchmarks.peers.dialects import Native
from benchmarks.processes import ROOT, cpu_seconds, serving
from benchmarks.report import Figure, publish
from tailwise import load as load_model

MODEL = ROOT / "models" / "inventory"
CALLERS, RUNS, SECONDS, IDLE_SECONDS = 32, 3, 3, 10


def figures() -> Iterator[Figure]:
    with serving(MODEL, "--workers", 1) as one, serving(MODEL, "--workers", 2) as two:
        for rows in 1, 256:
            workload = contest.Workload("", CALLERS, rows, False, (), 0)
            cases = contest.cases_for(workload, load_model(MODEL))
            asked = Native(), cases, CALLERS, SECONDS, CALLERS
            runs = [
                len(load.h2load(two.address, *asked)) / len(load.h2load(one.address, *asked))
                for _ in range(RUNS)
            ]
            yield Figure("inventory", f"two workers over one, {rows} rows", least=1.7, runs=runs)
        resident = one.workers()[0].memory_info().rss / 1e6
        yield Figure("inventory", "a worker after that, MB", most=150, runs=[resident])
        yield Figure("inventory", "its supervisor, MB", runs=[one.memory() / 1e6 - resident])
        before = cpu_seconds(one.process.pid)
        time.sleep(IDLE_SECONDS)
        share = 100 * (cpu_seconds(one.process.pid) - before) / IDLE_SECONDS
        yield Figure("inventory", "an idle server, % of a core", most=1, runs=[share])


if __name__ == "__main__":
    publish(figures())
