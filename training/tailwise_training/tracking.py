"""One MLflow run: its parameters, its curves, and the version that it registers."""

import logging
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from tailwise.bundle import Bundle
from tailwise.errors import TailwiseError
from tailwise.promotion.records import score_tags
from tailwise.pyfunc import add_flavour
from tailwise.redaction import without_secrets
from tailwise.registry import Registry
from tailwise.results import Evaluation

EXPERIMENT = "tailwise"
FLUSH_SECONDS = 5.0
# A failed call may block for a minute, so it is not tried again at once.
RETRY_SECONDS = 300.0

_log = logging.getLogger(__name__)


class TrackedRun:
    def __init__(self, registry: Registry, name: str, parameters: dict[str, Any]) -> None:
        self._registry = registry
        self._client = registry.client
        self._name = name
        self._waiting: list[Metric] = []
        self._next_flush = time.monotonic() + FLUSH_SECONDS
        with registry.explained():
            self._run = self._client.create_run(self._experiment(), run_name=name).info
            self.id: str = self._run.run_id
            params = [Param(key, str(value)) for key, value in parameters.items()]
            self._client.log_batch(self.id, params=params)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        now = int(time.time() * 1000)
        self._waiting += [Metric(key, value, now, step) for key, value in metrics.items()]
        if time.monotonic() < self._next_flush:
            return
        try:
            self._flush()
            self._next_flush = time.monotonic() + FLUSH_SECONDS
        except TailwiseError as error:
            _log.warning("Training goes on, and the curves will be sent later: %s", error)
            self._next_flush = time.monotonic() + RETRY_SECONDS

    def log_evaluation(self, evaluation: Evaluation) -> None:
        metrics = {}
        for trial in evaluation.trials:
            for measure in trial.measures:
                figures = {"realised": measure.realised.value, "forecast": measure.forecast}
                for name, value in figures.items():
                    key = f"{trial.scope}/{trial.objective}/{name} {measure.objective}"
                    # MLflow takes few signs in a key, and on Windows no colon.
                    if value is not None:
                        metrics[re.sub(r"[:=]", "_", key.replace("+", ""))] = value
        self.log(0, metrics)

    def log_file(self, path: Path) -> None:
        self._flush()
        with self._registry.explained():
            self._client.log_artifact(self.id, str(path))

    def register(self, bundle: Bundle) -> str:
        """Returns the new version."""
        self._flush()
        with self._registry.explained(), TemporaryDirectory() as scratch:
            bundle.write(folder := Path(scratch, "bundle"))
            add_flavour(folder)
            self._client.log_artifacts(self.id, scratch)
            try:
                self._client.create_registered_model(self._name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            source, tags = (
                f"{self._run.artifact_uri}/bundle",
                score_tags(bundle.manifest.evaluation),
            )
            return str(self._client.create_model_version(self._name, source, self.id, tags).version)

    def end(self, status: str, cause: str | None = None) -> None:
        """A failure here must not hide the run's own result, so it is only logged."""
        try:
            self._flush()
            with self._registry.explained():
                if cause:
                    self._client.set_tag(self.id, "tailwise.failure", without_secrets(cause)[:5000])
                self._client.set_terminated(self.id, status)
        except TailwiseError as error:
            _log.warning("Could not mark run %s as %s: %s", self.id, status, error)

    def _flush(self) -> None:
        if self._waiting:
            with self._registry.explained():
                self._client.log_batch(self.id, metrics=self._waiting)
            self._waiting = []

    def _experiment(self) -> str:
        if self._client.get_experiment_by_name(EXPERIMENT) is None:
            # Beside the database, not wherever the first run happens to start.
            database = self._registry.database
            location = (database.absolute().parent / "mlartifacts").as_uri() if database else None
            try:
                self._client.create_experiment(EXPERIMENT, location)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        experiment = self._client.get_experiment_by_name(EXPERIMENT)
        assert experiment is not None
        return str(experiment.experiment_id)
