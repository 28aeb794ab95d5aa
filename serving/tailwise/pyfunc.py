"""A bundle as an MLflow pyfunc. Its MLmodel file names this module, so it holds no code."""

import inspect
from pathlib import Path
from typing import Any

import pandas
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import PyFuncModel, add_to_model
from mlflow.types import ParamSchema, ParamSpec

from tailwise.errors import InvalidArgument
from tailwise.objectives import parse_objective
from tailwise.sources import load

# MLflow wants a default for each parameter, and has no None.
_NO_STEP = -1
_PARAMETERS = [ParamSpec("objective", "string", "mean"), ParamSpec("step", "long", _NO_STEP)]


def add_flavour(folder: Path) -> None:
    """It lists no requirements: Tailwise is not on PyPI, where its name may be a stranger's."""
    model = Model(signature=ModelSignature(params=ParamSchema(_PARAMETERS)))
    add_to_model(model, loader_module=__name__)
    model.save(str(folder / "MLmodel"))


class Decider:
    def __init__(self, folder: str) -> None:
        self._policy = load(folder)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pandas.DataFrame:
        """One decision for each row of observations."""
        given = params or {}
        known = [parameter.name for parameter in _PARAMETERS]
        if unknown := [name for name in _as_typed(given) if name not in known]:
            raise InvalidArgument(f"params: got {unknown[0]!r:.80}, want {' or '.join(known)}")
        objective, step = parse_objective(given.get("objective", "mean")), given.get("step")
        batch = self._policy.act_batch(
            model_input, objective, steps=None if step == _NO_STEP else step
        )
        columns = {
            "action": batch.actions.tolist(),
            "objective": str(objective),
            "score": batch.scores,
            "values": batch.values.tolist(),
            "probabilities": batch.probabilities.tolist(),
            "extrapolated": batch.extrapolated,
        }
        index = model_input.index if isinstance(model_input, pandas.DataFrame) else None
        return pandas.DataFrame(columns, index)


def _as_typed(params: dict[str, Any]) -> dict[str, Any]:
    """The parameters as the user passed them to MLflow's `predict`.

    MLflow drops an unknown one before it calls a model, and a misspelt objective would then get
    the mean's action. It has no hook for that, so its own call is read from the stack.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not inspect.unwrap(PyFuncModel.predict).__code__:
        frame = frame.f_back
    return (frame and frame.f_locals["params"]) or params


# The name that MLflow calls. Registered versions depend on it, and on this module's.
_load_pyfunc = Decider
