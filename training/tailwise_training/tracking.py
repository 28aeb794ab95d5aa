"""One MLflow run: its parameters, its curves, and the version that it registers."""

import json
import logging
import platform
import re
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from mlflow.entities import LifecycleStage, Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from tailwise.bundle import Bundle
from tailwise.errors import FailedPrecondition, NotFound, TailwiseError, Unavailable
from tailwise.promotion.records import score_tags
from tailwise.pyfunc import add_flavour
from tailwise.redaction import without_secrets
from tailwise.registry import Registry
from tailwise.results import Evaluation
from tailwise_training.experiments import chosen_experiment

FLUSH_SECONDS = 5.0
# A failed call may block for a minute, so it is not tried again at once.
RETRY_SECONDS = 300.0
LONGEST_PARAMETER = 6000
BUNDLE = "bundle"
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
        """Its artifact store has been written to, so the run's results will find a place."""
        client, tags = registry.client, {MLFLOW_PARENT_RUN_ID: parent} if parent else None
        with registry.explained():
            experiment = (
                client.get_run(parent).info.experiment_id if parent else chosen_experiment(registry)
            )
            run_id = client.create_run(experiment, tags=tags, run_name=name).info.run_id
            params = [
                Param(key, str(value)[:LONGEST_PARAMETER]) for key, value in parameters.items()
            ]
            client.log_batch(run_id, params=params)
        run = cls(registry, name, run_id)
        try:
            run._try_artifact_store()
        except TailwiseError:
            with suppress(TailwiseError), registry.explained():
                client.delete_run(run_id)
            raise
        return run

    def reopen(self) -> None:
        """A run goes on through an outage, but not in an MLflow that does not know it."""
        try:
            with self._registry.explained():
                self._mark_running()
            self._try_artifact_store()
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
        self._registry.upload(self.id, path)

    def log_bundle(self, bundle: Bundle) -> None:
        with self._registry.explained(), TemporaryDirectory() as scratch:
            bundle.write(folder := Path(scratch, BUNDLE))
            add_flavour(folder)
            self.log_file(folder)

    def register(self, evaluation: Evaluation | None) -> str:
        """The logged bundle's version. A run has one, however often it is resumed."""
        return self._registry.add_version(self._name, self.id, BUNDLE, score_tags(evaluation))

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
            experiment = self._client.get_run(self.id).info.experiment_id
            for run in self._client.search_runs([experiment], wanted):
                self._client.set_terminated(run.info.run_id, "KILLED")

    def _try_artifact_store(self) -> None:
        """Only a real write shows that one is allowed. The file stays, as deleting may not be."""
        about = {"python": platform.python_version(), "tailwise": version("tailwise")}
        with self._registry.explained(), TemporaryDirectory() as scratch:
            (file := Path(scratch, "software.json")).write_text(json.dumps(about))
            self._registry.upload(self.id, file)

    def _flush(self) -> None:
        if self._waiting:
            with self._registry.explained():
                self._client.log_batch(self.id, metrics=self._waiting)
            self._waiting = []

    def _mark_running(self) -> None:
        try:
            run = self._client.get_run(self.id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            raise NotFound(
                f"MLflow at {self._registry.location} has no run {self.id}. "
                "Set MLFLOW_TRACKING_URI as it was when the run began."
            ) from None
        if run.info.lifecycle_stage == LifecycleStage.DELETED:
            raise FailedPrecondition(
                f"run {self.id} was deleted in MLflow. To go on with it, run `mlflow runs restore "
                f"--run-id {self.id}`; or, if its experiment was deleted, `mlflow experiments "
                f"restore --experiment-id {run.info.experiment_id}`."
            )
        self._client.update_run(self.id, "RUNNING")
        if FAILURE in run.data.tags:
            self._client.delete_tag(self.id, FAILURE)

    def _postpone(self, error: TailwiseError) -> None:
        _log.warning("Training goes on, and the curves will be sent later: %s", error)
        self._next_flush = time.monotonic() + RETRY_SECONDS
