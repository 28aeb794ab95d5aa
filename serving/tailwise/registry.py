"""The MLflow model registry: versions, aliases, and the bundles behind them."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from urllib.parse import quote

# MLflow's own defaults wait four minutes for a server that is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from tailwise.bundle import Bundle
from tailwise.errors import InvalidArgument, NotFound, Unavailable
from tailwise.names import Reference
from tailwise.redaction import without_secrets

logging.getLogger("mlflow").setLevel(logging.WARNING)

Item = TypeVar("Item")
# MLflow reports an alias that is not set as an invalid parameter.
_ABSENT = "RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"


class Registry:
    """At `MLFLOW_TRACKING_URI`, or else in `mlflow.db` in the working directory."""

    def __init__(self, create: bool = False) -> None:
        self.uri = _tracking_uri()
        self.location = without_secrets(self.uri)
        with self.explained():
            on_disk = self.uri.startswith("sqlite:")
            self.database = Path(make_url(self.uri).database or "") if on_disk else None
            if self.database and not create and not self.database.is_file():
                raise NotFound(
                    f"there is no registry at {self.database}. Run this where you trained, "
                    "or set MLFLOW_TRACKING_URI."
                )
            self.client = MlflowClient(self.uri, registry_uri())

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn MLflow's failures into ones that say where it was looked for."""
        try:
            yield
        except (MlflowException, SQLAlchemyError, OSError, ImportError) as error:
            cause = " ".join(without_secrets(str(error)).split())[:600]
            if getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE":
                raise InvalidArgument(f"MLflow at {self.location}: {cause}") from None
            raise Unavailable(
                f"cannot use MLflow at {self.location}. Check MLFLOW_TRACKING_URI, and that the "
                f"server is up or the database is writable. Cause: {cause}"
            ) from None

    def models(self) -> list[RegisteredModel]:
        with self.explained():
            return _every(lambda page: self.client.search_registered_models(page_token=page))

    def model(self, name: str) -> RegisteredModel:
        with self.explained():
            try:
                return self.client.get_registered_model(name)
            except MlflowException as error:
                if error.error_code not in _ABSENT:
                    raise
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
                if error.error_code not in _ABSENT:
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

    def fetch(self, name: str, version: str) -> Bundle:
        with self.explained(), TemporaryDirectory() as scratch:
            source = self.client.get_model_version_download_uri(name, version)
            folder = download_artifacts(source, dst_path=scratch, tracking_uri=self.uri)
            return Bundle.read(Path(folder))

    def _search(self, name: str, most: int, page: str | None = None) -> PagedList[ModelVersion]:
        """`name` has passed `check_name`, so it holds no quote."""
        order = ["version_number DESC"]
        return self.client.search_model_versions(f"name = '{name}'", most, order, page)


def registry_uri() -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or _tracking_uri()


def _tracking_uri() -> str:
    default = f"sqlite:///{quote(str(Path.cwd() / 'mlflow.db'))}"
    return os.environ.get("MLFLOW_TRACKING_URI") or default


def _every(search: Callable[[str | None], PagedList[Item]]) -> list[Item]:
    found = list(page := search(None))
    while page.token:
        found += (page := search(page.token))
    return found
