"""The contest's results, as Markdown and as a plot."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.peers.contest import OURS, PLAIN, WORKLOADS, Entry, Result, Workload

Results = Mapping[Entry, Result]


def best(results: Results, workload: Workload) -> dict[str, Entry]:
    """Each server's cheapest entry, the cheapest first."""
    own = (entry for entry in results if entry.workload == workload)
    found: dict[str, Entry] = {}
    for entry in sorted(own, key=results.__getitem__):
        found.setdefault(entry.server, entry)
    return found


def how(entry: Entry) -> str:
    return ", ".join(filter(None, [entry.setting, entry.load]))


def verdicts(results: Results) -> Iterator[str]:
    """Each of our ways in, against each peer's best of any."""
    yield "| Workload | Target | Tailwise | CPU µs | Against model servers | Against grpcio |"
    yield "|---|---|---|---|---|---|"
    for entry, (ours, *_) in results.items():
        if entry.server == OURS:
            peers, target = best(results, entry.workload), entry.workload.target
            general = next(peer for name, peer in peers.items() if name not in (OURS, PLAIN))
            ratios = [results[peer].cpu_microseconds / ours for peer in (general, peers[PLAIN])]
            cells = [entry.workload.name, f"{target:.2g}×", how(entry), f"{ours:.3g}"]
            cells += [f"{ratio:.2f}×" + " (missed)" * (ratio < target) for ratio in ratios]
            yield f"| {' | '.join(cells)} |"


def everything(results: Results) -> Iterator[str]:
    yield "| Workload | Server | How | CPU µs | Decisions/s | p50 ms | p99 ms |"
    yield "|---|---|---|---|---|---|---|"
    for entry, (cpu, rate, p50, p99) in results.items():
        head = f"| {entry.workload.name} | {entry.server} | {how(entry)} |"
        yield f"{head} {cpu:,.{int(cpu < 100)}f} | {rate:,.0f} | {p50:.2f} | {p99:.2f} |"


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(9, 12), layout="constrained")
    for axes, workload in zip(figure.subplots(len(WORKLOADS)), WORKLOADS, strict=True):
        ours = [entry for entry in results if (entry.workload, entry.server) == (workload, OURS)]
        peers = [entry for entry in best(results, workload).values() if entry.server != OURS]
        shown = sorted(ours + peers, key=results.__getitem__, reverse=True)
        costs = [results[entry].cpu_microseconds for entry in shown]
        colours = ["#1f6fb2" if entry.server == OURS else "#a0a6ad" for entry in shown]
        bars = axes.barh(
            [f"{entry.server} ({how(entry)})" for entry in shown], costs, color=colours
        )
        axes.bar_label(bars, [f"{cost:,.{int(cost < 100)}f}" for cost in costs], padding=3)
        axes.set(title=workload.name, xlim=(0, 1.1 * max(costs)))
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(
        "Server CPU per decision, µs. Less is better. Each peer is at its best setting."
    )
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
