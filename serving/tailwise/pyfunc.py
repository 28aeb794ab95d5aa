"""A bundle as an MLflow pyfunc. Its MLmodel file names this module, so it holds no code."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import add_to_model
from mlflow.types import ParamSchema, ParamSpec

from tailwise.errors import InvalidArgument
from tailwise.objectives import parse_objective
from tailwise.sources import load
from tailwise.spaces import Composite

# MLflow wants a default for each parameter, and has no None.
_NO_STEP = -1


def add_flavour(folder: Path) -> None:
    """It lists no requirements: Tailwise is not on PyPI, where its name may be a stranger's."""
    parameters = [ParamSpec("objective", "string", "mean"), ParamSpec("step", "long", _NO_STEP)]
    model = Model(signature=ModelSignature(params=ParamSchema(parameters)))
    add_to_model(model, loader_module=__name__)
    model.save(str(folder / "MLmodel"))


class Decider:
    def __init__(self, folder: str) -> None:
        self._policy = load(folder)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pandas.DataFrame:
        """One decision for each row of observations."""
        given = params or {}
        objective, step = parse_objective(given.get("objective", "mean")), given.get("step")
        batch = self._policy.act_batch(
            self._rows(model_input), objective, steps=None if step == _NO_STEP else step
        )
        columns = {
            "action": batch.actions.tolist(),
            # MLflow drops a misspelt parameter with only a warning, so say what was used.
            "objective": str(objective),
            "score": batch.scores,
            "values": batch.values.tolist(),
            "probabilities": batch.probabilities.tolist(),
        }
        index = model_input.index if isinstance(model_input, pandas.DataFrame) else None
        return pandas.DataFrame(columns, index)

    def _rows(self, given: Any) -> Any:
        """A Dict's parts go by name, so that the order of a frame's columns cannot swap them."""
        space = self._policy.describe().observation_space
        keyed = isinstance(space, Composite) and bool(space.keys)
        if isinstance(given, pandas.DataFrame):
            named = keyed and all(isinstance(column, str) for column in given.columns)
            return given.to_dict("records") if named else np.asarray(given)
        if isinstance(given, dict) and not keyed:
            raise InvalidArgument("observations: got a dict, want an array or a DataFrame of rows")
        return given


# The name that MLflow calls. Registered versions depend on it, and on this module's.
_load_pyfunc = Decider
