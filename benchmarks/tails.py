"""The contest of the representations: their tails against exact values, and what they cost."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import cast

import click
import numpy as np

from benchmarks import tail_chart
from benchmarks.known_tails import disasters
from benchmarks.latency import timed
from benchmarks.learning import Case, all_states, measured, tabular
from benchmarks.processes import cpu_seconds, serving
from benchmarks.report import Figure, Figures, Measured, figures_of, publish
from benchmarks.tail_chart import LEVELS, ONE, ROW, SECONDS, TASKS, error
from benchmarks.variants import VARIANTS, Variant
from tailwise import Client, CVaR, load
from tailwise_training.agents.assembly import REPRESENTATIONS
from tailwise_training.settings import CriticName
from tailwise_training.tasks.tabular import TABULAR_TASKS

# With the steps to train for.
ENVIRONMENTS = {
    "Inventory": ("tailwise/Inventory-v0", Variant(TABULAR_TASKS["Inventory"]), 400_000),
    "WorthTheRisk": ("benchmarks.variants:WorthTheRisk-v0", VARIANTS["WorthTheRisk"], 200_000),
}
# On Inventory, the defaults of all but sdpg, whose own are for a Box.
EQUAL_TERMS = "--gamma 1 --envs 32 --batch-size 256 --no-episode-risk"
ROWS = 256
# Times the least error of CVaR at 0.01 on that task.
POOR = 1.5
CALL = "server µs for a gRPC call"


def run(keep: Path, name: str, seed: int) -> Measured:
    for task in TASKS:
        env_id, variant, steps = ENVIRONMENTS[task]
        measures = [partial(measure, variant) for measure in (tabular, all_states)]
        case = Case(f"{name} {env_id} {EQUAL_TERMS} --steps {steps} --name model", [*measures])
        for measure, value, target in measured(case, f"{name}-{task}", seed, keep):
            yield f"{task}: {measure}", value, target if task == "Inventory" else {}
    yield from disasters(cast(CriticName, name), seed)


def serving_costs(keep: Path, names: list[str], seed: int) -> list[Figure]:
    """CPU time for CVaR on Inventory, with all the models in turn in each round."""
    folders = [keep / f"{name}-Inventory-{seed}" for name in names]
    rows, tail = np.random.default_rng(0).integers(10, size=(ROWS, 2)).astype(np.float32), CVaR(0.1)
    local = [load(folder / "model") for folder in folders]
    ones = timed(*(partial(own.act, rows[0], tail) for own in local), clock=time.process_time)
    many = timed(*(partial(own.act_batch, rows, tail) for own in local), clock=time.process_time)
    with ExitStack() as stack:
        servers = [stack.enter_context(serving(folder)) for folder in folders]
        remote = [stack.enter_context(Client(server.address)).policy() for server in servers]
        workers = [server.workers()[0].pid for server in servers]
        calls = timed(
            *(partial(own.act, rows[0], tail) for own in remote),
            clock=lambda: sum(cpu_seconds(pid, alone=True) for pid in workers),
        )
    return [
        Figure(name, measure, runs=[1e6 * seconds / count for seconds in runs])
        for measure, table, count in ((ONE, ones, 1), (ROW, many, ROWS), (CALL, calls, 1))
        for name, runs in zip(names, table, strict=True)
    ]


def tail_errors(figures: Figures, names: list[str], task: str) -> dict[str, float]:
    return {name: fmean(figures[name, error(task, 0.01)].runs) for name in names}


def poor_tasks(figures: Figures, names: list[str], name: str) -> str:
    errors = {task: tail_errors(figures, names, task) for task in TASKS}
    ratios = {task: each[name] / min(each.values()) for task, each in errors.items()}
    return ", ".join(f"{task} ({ratio:.1f}×)" for task, ratio in ratios.items() if ratio > POOR)


def summary(figures: Figures, names: list[str]) -> str:
    errors = {f"{task}, {level}": error(task, level) for task in TASKS for level in LEVELS}
    costs = {"Seconds to train": SECONDS, ONE: ONE, ROW: ROW, CALL: CALL}
    head = ["Representation", *errors, "Poor at 0.01 on", *costs]
    lines = [head, ["---"] * len(head)]
    for name in names:
        cells = [f"{fmean(figures[name, measure].runs):.3f}" for measure in errors.values()]
        cells.append(poor_tasks(figures, names, name))
        cells += [f"{fmean(figures[name, measure].runs):,.0f}" for measure in costs.values()]
        lines.append([f"`{name}`", *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def best_over_c51(figures: Figures, names: list[str]) -> Figure:
    errors = tail_errors(figures, names, "Inventory")
    best = min(errors, key=errors.__getitem__)
    ratio = errors[best] / errors["c51"]
    return Figure(best, "Inventory: CVaR 0.01 error over C51's", most=0.5, runs=[ratio])


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("asked", nargs=-1, type=click.Choice(list(REPRESENTATIONS)))
@click.option("--seed", "seeds", multiple=True, type=int, default=[1, 2, 3])
@click.option("--jobs", default=2, help="Runs at a time.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), default="tails.svg")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the models in this folder, and measure those already there without training.",
)
def main(
    asked: tuple[str, ...], seeds: tuple[int, ...], jobs: int, plot: Path, keep: Path | None
) -> None:
    names = list(dict.fromkeys(["c51", *(asked or REPRESENTATIONS)]))
    with TemporaryDirectory() as scratch:
        keep = (keep or Path(scratch)).absolute()
        figures = figures_of(partial(run, keep), names, seeds, jobs)
        figures |= {(f.subject, f.measure): f for f in serving_costs(keep, names, seeds[0])}
    tail_chart.draw(figures, names).savefig(plot, metadata={"Date": None})
    print(summary(figures, names))
    publish([best_over_c51(figures, names), *figures.values()])


if __name__ == "__main__":
    main()
