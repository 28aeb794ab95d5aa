"""The MLflow model registry: versions, aliases, and the bundles behind them."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

# MLflow's own defaults wait four minutes for a server that is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from tailwise.bundle import Bundle
from tailwise.errors import InvalidArgument, NotFound, Unavailable
from tailwise.names import Reference

logging.getLogger("mlflow").setLevel(logging.WARNING)


class Registry:
    """At `MLFLOW_TRACKING_URI`, or else in `mlflow.db` in the working directory."""

    def __init__(self, create: bool = False) -> None:
        default = f"sqlite:///{quote(str(Path.cwd() / 'mlflow.db'))}"
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or default
        self.location = _without_secrets(self.uri)
        with self.explained():
            on_disk = self.uri.startswith("sqlite:")
            self.database = Path(make_url(self.uri).database or "") if on_disk else None
            if self.database and not create and not self.database.is_file():
                raise NotFound(
                    f"there is no registry at {self.database}. Run this where you trained, "
                    "or set MLFLOW_TRACKING_URI."
                )
            self.client = MlflowClient(self.uri, os.environ.get("MLFLOW_REGISTRY_URI") or self.uri)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn MLflow's failures into ones that say where it was looked for."""
        try:
            yield
        except (MlflowException, SQLAlchemyError, OSError, ImportError) as error:
            cause = _without_secrets(str(error)).strip().splitlines()[0]
            if getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE":
                raise InvalidArgument(f"MLflow at {self.location}: {cause}") from None
            raise Unavailable(
                f"cannot use MLflow at {self.location}. Check MLFLOW_TRACKING_URI, and that the "
                f"server is up or the database is writable. Cause: {cause}"
            ) from None

    def versions(self, name: str) -> list[int]:
        """The latest few, newest first. `name` has passed `check_name`, so it holds no quote."""
        with self.explained():
            found = self.client.search_model_versions(
                f"name = '{name}'", max_results=20, order_by=["version_number DESC"]
            )
        return [int(version.version) for version in found]

    def resolve(self, reference: Reference) -> str:
        """The version that a reference means now."""
        name, alias, version = reference
        known = self.versions(name)
        if not known:
            with self.explained():
                names = [model.name for model in self.client.search_registered_models()]
            raise NotFound(
                f"no model {name!r} in {self.location}. It has: {', '.join(names) or 'none'}."
            )
        with self.explained():
            if alias:
                aliases = self.client.get_registered_model(name).aliases
                if alias not in aliases:
                    raise NotFound(
                        f"{name} has no alias {alias!r}. Set it with: "
                        f"tailwise promote {name}/{known[0]} --alias {alias}"
                    )
                version = aliases[alias]
            try:
                return str(self.client.get_model_version(name, str(version or known[0])).version)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        raise NotFound(f"{name} has no version {version}. Its latest is {known[0]}.")

    def fetch(self, name: str, version: str) -> Bundle:
        with self.explained(), TemporaryDirectory() as scratch:
            source = self.client.get_model_version_download_uri(name, version)
            folder = download_artifacts(source, dst_path=scratch, tracking_uri=self.uri)
            return Bundle.read(Path(folder))

    def set_alias(self, name: str, version: str, alias: str) -> str | None:
        """Returns the version that held it before."""
        with self.explained():
            previous = self.client.get_registered_model(name).aliases.get(alias)
            self.client.set_registered_model_alias(name, alias, version)
        return None if previous is None else str(previous)


def _without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]+@", "***@", text)
