"""The picture of the contest on tails."""

from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import Figures

TASKS, LEVELS = ("Inventory", "WorthTheRisk"), (0.01, 0.05, 0.25)
SECONDS = "Inventory: seconds to train"
ONE, ROW = "µs for one decision", "µs a row of 256"
# Okabe and Ito's.
COLOURS = "#D55E00", "#0072B2", "#009E73"
GREY = "#6a6a6a"


def error(task: str, level: float) -> str:
    return f"{task}: CVaR {level} error, all states"


def draw(figures: Figures, names: list[str]) -> Figure:
    figure = Figure((11, 1.4 + 0.48 * len(names)), layout="constrained")
    *tails, training, one, row = figure.subplots(1, 5, sharey=True, width_ratios=[3, 3, 1, 1, 1])

    def bars(
        axes: Axes, measure: str, shift: float, height: float, colour: str, label: str
    ) -> None:
        runs = [figures[name, measure].runs for name in names]
        places = [place + shift for place in range(len(names))]
        axes.barh(places, list(map(fmean, runs)), height, color=colour, alpha=0.75, label=label)
        for place, own in zip(places, runs, strict=True):
            axes.plot(own, [place] * len(own), ".", color="black", markersize=2.5)

    for axes, task in zip(tails, TASKS, strict=True):
        for index, (level, colour) in enumerate(zip(LEVELS, COLOURS, strict=True)):
            bars(axes, error(task, level), 0.26 * (index - 1), 0.25, colour, f"CVaR {level}")
        axes.set(title=task, xlabel="Error in spreads, over all states")
        axes.locator_params(axis="x", nbins=4)
    costs = (training, SECONDS, "Training", "Seconds"), (one, ONE, "A decision", "µs")
    for axes, measure, title, unit in *costs, (row, ROW, "In a batch", "µs a row"):
        bars(axes, measure, 0, 0.5, GREY, unit)
        axes.set(title=title, xlabel=unit)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    tails[0].set_yticks(range(len(names)), names)
    tails[0].invert_yaxis()
    title = "Shorter is better. Bars are means, and dots are single runs."
    legend = tails[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=3, frameon=False, title=title)
    return figure
