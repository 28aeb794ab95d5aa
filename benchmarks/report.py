"""Figures beside their targets, as a Markdown table."""

import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

# A measure's name, its value, and its target as Figure's keywords.
Measure = tuple[str, float, dict[str, float]]
Measured = Iterator[Measure]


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


def publish(figures: Iterable[Figure]) -> None:
    """Print the table, and exit with 1 if a mean misses its target."""
    print("| Subject | Measure | Target | Mean | Each run |\n|---|---|---|---|---|")
    missed = False
    for figure in figures:
        missed |= not figure.met
        mean = f"{fmean(figure.runs):.3g}" + " MISSED" * (not figure.met)
        runs = ", ".join(f"{run:.3g}" for run in figure.runs)
        print(f"| {figure.subject} | {figure.measure} | {figure.target} | {mean} | {runs} |")
    sys.exit(missed)
