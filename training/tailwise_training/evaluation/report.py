"""An evaluation as one HTML page, which loads nothing from elsewhere."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from tailwise import tables
from tailwise.decisions import Description
from tailwise.results import Evaluation
from tailwise_training.evaluation import charts
from tailwise_training.evaluation.sampling import Sample
from tailwise_training.evaluation.summary import common_level


def render(model: Description, evaluation: Evaluation, samples: Sequence[Sample]) -> str:
    played, level = list(zip(evaluation.trials, samples, strict=True)), common_level(samples)
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(
        model=model,
        evaluation=evaluation,
        headline=tables.headline(evaluation),
        scores=tables.scores(evaluation),
        totals=tables.totals(evaluation),
        histograms=_as_uri(charts.histograms(played, level, model.discount)),
        frontier=_as_uri(charts.frontier(played, level)),
        calibration=_as_uri(charts.calibration(played)),
    )


def _as_uri(figure: Figure) -> str:
    drawn = BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Creator": None, "Date": None})
    return "data:image/svg+xml;base64," + b64encode(drawn.getvalue()).decode()
