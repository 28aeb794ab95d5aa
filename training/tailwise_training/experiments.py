"""Which MLflow experiment a run goes to, and so where its artifacts lie."""

import logging
import os
from itertools import count
from pathlib import Path

from mlflow.entities import Experiment, LifecycleStage
from mlflow.exceptions import MlflowException

from tailwise.errors import FailedPrecondition, InvalidArgument, NotFound
from tailwise.redaction import without_secrets
from tailwise.registry import ABSENT, Registry
from tailwise.registry.relocation import PORTABLE, artifact_folder

DEFAULT_NAME = "tailwise"

_log = logging.getLogger(__name__)


def chosen_experiment(registry: Registry) -> str:
    """Its id. It is created if need be."""
    name, number = os.environ.get("MLFLOW_EXPERIMENT_NAME"), os.environ.get("MLFLOW_EXPERIMENT_ID")
    root = _artifact_root()
    found = _by_id(registry, number, name) if number else _by_name(registry, name, root)
    if root and not f"{found.artifact_location}/".startswith(f"{root}/"):
        raise FailedPrecondition(
            f"TAILWISE_ARTIFACT_ROOT is {without_secrets(root)}, but the experiment {found.name!r} "
            f"keeps its artifacts at {without_secrets(found.artifact_location)}, and MLflow cannot "
            "change that. Set MLFLOW_EXPERIMENT_NAME to a new name. The versions so far will stay."
        )
    return str(found.experiment_id)


def _artifact_root() -> str | None:
    if not (root := os.environ.get("TAILWISE_ARTIFACT_ROOT")):
        return None
    return root.rstrip("/") if ":/" in root else Path(root).expanduser().resolve().as_uri()


def _by_id(registry: Registry, number: str, name: str | None) -> Experiment:
    try:
        found = registry.client.get_experiment(number)
    except MlflowException as error:
        if error.error_code not in ABSENT:
            raise
        raise NotFound(
            f"MLFLOW_EXPERIMENT_ID: MLflow at {registry.location} has no experiment {number!r}. "
            "Unset it, or set MLFLOW_EXPERIMENT_NAME instead."
        ) from None
    if name and name != found.name:
        raise InvalidArgument(
            f"MLFLOW_EXPERIMENT_NAME is {name!r}, but MLFLOW_EXPERIMENT_ID is that of "
            f"{found.name!r}. Unset one of them."
        )
    if found.lifecycle_stage == LifecycleStage.DELETED:
        raise FailedPrecondition(
            f"MLFLOW_EXPERIMENT_ID: the experiment {found.name!r} was deleted. Unset it, or run: "
            f"mlflow experiments restore --experiment-id {found.experiment_id}"
        )
    return found


def _by_name(registry: Registry, name: str | None, root: str | None) -> Experiment:
    """A deleted experiment keeps its name, and restoring it would bring back all of its runs."""
    name = name or DEFAULT_NAME
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    experiments = (_named(registry, each, root) for each in names)
    found = next(each for each in experiments if each.lifecycle_stage == LifecycleStage.ACTIVE)
    if found.name != name:
        _log.warning("The experiment %r was deleted, so this run goes to %r.", name, found.name)
    return found


def _named(registry: Registry, name: str, root: str | None) -> Experiment:
    client, location, tags = registry.client, None, None
    if (found := client.get_experiment_by_name(name)) is not None:
        return found
    if root:
        # A folder of its own, which is never taken for the one that moves with a database.
        location = f"{root}/{DEFAULT_NAME}"
    elif registry.database:
        location, tags = artifact_folder(registry.database).as_uri(), {PORTABLE: "true"}
    try:
        client.create_experiment(name, location, tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    found = client.get_experiment_by_name(name)
    assert found is not None
    return found
