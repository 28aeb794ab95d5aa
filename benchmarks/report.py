"""Figures beside their targets, as a Markdown table."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from multiprocessing import get_context
from statistics import fmean

# A measure's name, its value, and its target as Figure's keywords.
Measure = tuple[str, float, dict[str, float]]
Measured = Iterator[Measure]
Run = Callable[[str, int], Measured]


@dataclass
class Figure:
    subject: str
    measure: str
    least: float = -math.inf
    most: float = math.inf
    runs: list[float] = field(default_factory=list)

    @property
    def met(self) -> bool:
        return self.least <= fmean(self.runs) <= self.most

    @property
    def target(self) -> str:
        bounds = [("≥", self.least), ("≤", self.most)]
        return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if math.isfinite(bound))


# By subject and measure.
Figures = dict[tuple[str, str], Figure]


def publish(figures: Iterable[Figure]) -> None:
    """Print the table, and exit with 1 if a mean misses its target."""
    print("| Subject | Measure | Target | Mean | Each run |\n|---|---|---|---|---|")
    missed = False
    for figure in figures:
        missed |= not figure.met
        mean = f"{fmean(figure.runs):.4g}" + " MISSED" * (not figure.met)
        runs = ", ".join(f"{run:.4g}" for run in figure.runs)
        print(f"| {figure.subject} | {figure.measure} | {figure.target} | {mean} | {runs} |")
    sys.exit(missed)


def publish_runs(run: Run, names: Sequence[str], seeds: Sequence[int], jobs: int) -> None:
    publish(figures_of(run, names, seeds, jobs).values())


def figures_of(run: Run, names: Sequence[str], seeds: Sequence[int], jobs: int) -> Figures:
    """Each name on each seed, in a process of its own."""
    runs, figures = list(product(names, seeds)), Figures()
    with ProcessPoolExecutor(jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        for (name, _), measured in zip(runs, pool.map(partial(_whole, run), runs), strict=True):
            for measure, value, target in measured:
                fresh = Figure(name, measure, runs=[], **target)
                figures.setdefault((name, measure), fresh).runs.append(float(value))
    return figures


def _whole(run: Run, name_and_seed: tuple[str, int]) -> list[Measure]:
    name, seed = name_and_seed
    measured = []
    # At once, so that a later failure loses none.
    for measure, value, target in run(name, seed):
        measured.append((measure, value, target))
        print(f"{name}, seed {seed}: {measure} {value:.4g}", file=sys.stderr)
    return measured
