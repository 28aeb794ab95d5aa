"""One MLflow run: its parameters, its curves, and the version that it registers."""

import logging
import re
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from tailwise.bundle import Bundle
from tailwise.errors import NotFound, TailwiseError, Unavailable
from tailwise.promotion.records import score_tags
from tailwise.pyfunc import add_flavour
from tailwise.redaction import without_secrets
from tailwise.registry import Registry
from tailwise.results import Evaluation

EXPERIMENT = "tailwise"
FLUSH_SECONDS = 5.0
# A failed call may block for a minute, so it is not tried again at once.
RETRY_SECONDS = 300.0
LONGEST_PARAMETER = 6000
FAILURE = "tailwise.failure"

_log = logging.getLogger(__name__)


class TrackedRun:
    def __init__(self, registry: Registry, name: str, run_id: str) -> None:
        self._registry, self._client = registry, registry.client
        self._name, self.id = name, run_id
        self._waiting: list[Metric] = []
        self._next_flush = time.monotonic() + FLUSH_SECONDS

    @classmethod
    def create(
        cls, registry: Registry, name: str, parameters: dict[str, Any], parent: str = ""
    ) -> Self:
        client, tags = registry.client, {MLFLOW_PARENT_RUN_ID: parent} if parent else None
        with registry.explained():
            run_id = client.create_run(_experiment(registry), tags=tags, run_name=name).info.run_id
            params = [
                Param(key, str(value)[:LONGEST_PARAMETER]) for key, value in parameters.items()
            ]
            client.log_batch(run_id, params=params)
        return cls(registry, name, run_id)

    def reopen(self) -> None:
        """A run goes on through an outage, but not in an MLflow that does not know it."""
        try:
            with self._registry.explained():
                self._mark_running()
        except Unavailable as error:
            self._postpone(error)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        now = int(time.time() * 1000)
        self._waiting += [Metric(key, float(value), now, step) for key, value in metrics.items()]
        if time.monotonic() < self._next_flush:
            return
        try:
            self._flush()
            self._next_flush = time.monotonic() + FLUSH_SECONDS
        except TailwiseError as error:
            self._postpone(error)

    def unsent(self) -> list[tuple[str, float, int, int]]:
        return [(each.key, each.value, each.timestamp, each.step) for each in self._waiting]

    def send_later(self, unsent: list[tuple[str, float, int, int]]) -> None:
        self._waiting += [Metric(*each) for each in unsent]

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

    def log_bundle(self, bundle: Bundle) -> None:
        self._flush()
        with self._registry.explained(), TemporaryDirectory() as scratch:
            bundle.write(folder := Path(scratch, "bundle"))
            add_flavour(folder)
            self._client.log_artifacts(self.id, scratch)

    def register(self, evaluation: Evaluation | None) -> str:
        """The logged bundle's version. A run has one, however often it is resumed."""
        with self._registry.explained():
            try:
                self._client.create_registered_model(self._name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            for version in self._registry.versions(self._name):
                if version.run_id == self.id:
                    return str(version.version)
            source = f"{self._client.get_run(self.id).info.artifact_uri}/bundle"
            tags = score_tags(evaluation)
            return str(self._client.create_model_version(self._name, source, self.id, tags).version)

    def end(self, status: str, cause: str | None = None) -> None:
        """A failure here must not hide the run's own result, so it is only logged."""
        try:
            self._flush()
            with self._registry.explained():
                if cause:
                    self._client.set_tag(self.id, FAILURE, without_secrets(cause)[:5000])
                self._client.set_terminated(self.id, status)
        except TailwiseError as error:
            _log.warning("Could not mark run %s as %s: %s", self.id, status, error)

    def end_children(self) -> None:
        """A trial whose process was killed could not mark its own run."""
        wanted = f"tags.{MLFLOW_PARENT_RUN_ID} = '{self.id}' and attributes.status = 'RUNNING'"
        with suppress(TailwiseError), self._registry.explained():
            for run in self._client.search_runs([_experiment(self._registry)], wanted):
                self._client.set_terminated(run.info.run_id, "KILLED")

    def _flush(self) -> None:
        if self._waiting:
            with self._registry.explained():
                self._client.log_batch(self.id, metrics=self._waiting)
            self._waiting = []

    def _mark_running(self) -> None:
        try:
            tags = self._client.get_run(self.id).data.tags
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            raise NotFound(
                f"MLflow at {self._registry.location} has no run {self.id}. "
                "Set MLFLOW_TRACKING_URI as it was when the run began."
            ) from None
        self._client.update_run(self.id, "RUNNING")
        if FAILURE in tags:
            self._client.delete_tag(self.id, FAILURE)

    def _postpone(self, error: TailwiseError) -> None:
        _log.warning("Training goes on, and the curves will be sent later: %s", error)
        self._next_flush = time.monotonic() + RETRY_SECONDS


def _experiment(registry: Registry) -> str:
    client, database = registry.client, registry.database
    if client.get_experiment_by_name(EXPERIMENT) is None:
        # Beside the database, not wherever the first run happens to start.
        location = (database.absolute().parent / "mlartifacts").as_uri() if database else None
        try:
            client.create_experiment(EXPERIMENT, location)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    experiment = client.get_experiment_by_name(EXPERIMENT)
    assert experiment is not None
    return str(experiment.experiment_id)
