"""The MLflow model registry: versions, aliases, and the bundles behind them."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

# MLflow's own defaults wait four minutes for a server that is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.entities import PagedList
from sqlalchemy import make_url

from tailwise.bundle import Bundle
from tailwise.errors import NotFound
from tailwise.names import Reference
from tailwise.redaction import without_secrets
from tailwise.registry import failures, relocation, schema

logging.getLogger("mlflow").setLevel(logging.WARNING)
# It logs a traceback for each database error that it goes on to raise.
logging.getLogger("mlflow.store.db.utils").addFilter(lambda record: not record.exc_info)

Item = TypeVar("Item")
# MLflow reports an alias that is not set as an invalid parameter.
ABSENT = "RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"
# On a model: the number of the last version that Tailwise registered, which may since be deleted.
_LAST_VERSION = "tailwise.last_version"


class Registry:
    """At `MLFLOW_TRACKING_URI`, or else in `mlflow.db` in the working directory."""

    def __init__(self, create: bool = False) -> None:
        self.uri = _tracking_uri()
        self.location = without_secrets(self.uri)
        with _opening(self.uri, create) as self.database:
            self.client = MlflowClient(self.uri, registry_uri())
            if self.database:
                relocation.relocate(self.database)
        if (other := registry_uri()) != self.uri and other.startswith(("sqlite:", "postgresql")):
            with _opening(other, create):
                self.client.search_registered_models(max_results=1)

    def explained(self) -> AbstractContextManager[None]:
        """Turn MLflow's failures into ones that say where it was looked for."""
        return failures.of_mlflow(self.uri)

    def models(self) -> list[RegisteredModel]:
        with self.explained():
            return _every(lambda page: self.client.search_registered_models(page_token=page))

    def model(self, name: str) -> RegisteredModel:
        with self.explained():
            if found := self._model(name):
                return found
        names = ", ".join(model.name for model in self.models()) or "none"
        raise NotFound(f"no model {name!r} in {self.location}. It has: {names}.")

    def versions(self, name: str) -> list[ModelVersion]:
        """Newest first."""
        with self.explained():
            return _every(lambda page: self._search(name, 1000, page))

    def find(self, reference: Reference) -> ModelVersion | None:
        """The version that a reference means now, in one call."""
        name, alias, version = reference
        with self.explained():
            try:
                if alias:
                    return self.client.get_model_version_by_alias(name, alias)
                if version:
                    return self.client.get_model_version(name, version)
            except MlflowException as error:
                if error.error_code not in ABSENT:
                    raise
                return None
            return next(iter(self._search(name, 1)), None)

    def resolve(self, reference: Reference) -> ModelVersion:
        if found := self.find(reference):
            return found
        name, alias, version = reference
        self.model(name)
        if not (latest := self.find(Reference(name, None, None))):
            raise NotFound(f"{name} has no versions. Train one, with --name {name}.")
        if alias:
            raise NotFound(
                f"{name} has no alias {alias!r}. Set it with: "
                f"tailwise promote {name}/{latest.version} --alias {alias}"
            )
        raise NotFound(f"{name} has no version {version}. Its latest is {latest.version}.")

    def next_version(self, name: str) -> int | None:
        """None where that is not known: MLflow hides deleted versions, but skips their numbers."""
        with self.explained():
            model = self._model(name)
        if model is None:
            return 1
        latest = self.find(Reference(name, None, None))
        if (last := model.tags.get(_LAST_VERSION, "")).isdecimal():
            return max(int(last), int(latest.version) if latest else 0) + 1
        # Deleting a version updates its model's time.
        if latest and latest.creation_timestamp >= model.last_updated_timestamp:
            return int(latest.version) + 1
        return None

    def add_version(self, name: str, run_id: str, path: str, tags: dict[str, str]) -> str:
        """Register the folder at `path` among a run's artifacts, unless the run has a version."""
        with self.explained():
            try:
                self.client.create_registered_model(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            for found in self.versions(name):
                if found.run_id == run_id:
                    return str(found.version)
            source = f"{self._artifact_uri(run_id)}/{path}"
            version = str(self.client.create_model_version(name, source, run_id, tags).version)
            self.client.set_registered_model_tag(name, _LAST_VERSION, version)
            return version

    def fetch(self, name: str, version: str) -> Bundle:
        with self.explained(), TemporaryDirectory() as scratch:
            source = self._located(self.client.get_model_version_download_uri(name, version))
            with failures.of_artifacts(source, "read"):
                folder = download_artifacts(source, dst_path=scratch, tracking_uri=self.uri)
            return Bundle.read(Path(folder))

    def upload(self, run_id: str, path: Path) -> None:
        """Add a file or a folder to a run's artifacts, under its own name."""
        with self.explained():
            uri = self._artifact_uri(run_id)
        with failures.of_artifacts(uri, "write"):
            # Not through the client, which would keep the first path that it saw for this run.
            store = get_artifact_repository(uri, tracking_uri=self.uri)
            if path.is_dir():
                store.log_artifacts(str(path), path.name)
            else:
                store.log_artifact(str(path))

    def _artifact_uri(self, run_id: str) -> str:
        return self._located(self.client.get_run(run_id).info.artifact_uri)

    def _located(self, uri: str) -> str:
        if self.database is None:
            return uri
        return relocation.located(relocation.artifact_folder(self.database), uri)

    def _model(self, name: str) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(name)
        except MlflowException as error:
            if error.error_code not in ABSENT:
                raise
            return None

    def _search(self, name: str, most: int, page: str | None = None) -> PagedList[ModelVersion]:
        """`name` has passed `check_name`, so it holds no quote."""
        order = ["version_number DESC"]
        return self.client.search_model_versions(f"name = '{name}'", most, order, page)


def registry_uri() -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or _tracking_uri()


def _tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or schema.sqlite_uri(Path.cwd() / "mlflow.db")


@contextmanager
def _opening(uri: str, create: bool) -> Iterator[Path | None]:
    """Around MLflow's first use of `uri`, at which it would make any table that is missing.

    It gives the file, if the database is one.
    """
    with failures.of_mlflow(uri), ExitStack() as stack:
        database, found = None, True
        if uri.startswith("sqlite:"):
            database = Path(make_url(uri).database or "")
            if not (found := schema.is_registry(database)) and create:
                schema.create_sqlite(database)
        elif uri.startswith("postgresql"):
            found = stack.enter_context(schema.taking_turns(uri))
        if not (found or create):
            raise NotFound(
                f"there is no registry at {database or without_secrets(uri)}. Run this where you "
                "trained, or set MLFLOW_TRACKING_URI."
            )
        yield database


def _every(search: Callable[[str | None], PagedList[Item]]) -> list[Item]:
    found = list(page := search(None))
    while page.token:
        found += (page := search(page.token))
    return found
