"""Turns the failures of MLflow and its drivers into errors that name the cause and the fix."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from alembic.util import CommandError
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from tailwise.errors import FailedPrecondition, InvalidArgument, TailwiseError, Unavailable
from tailwise.redaction import without_secrets

# By the scheme of a store's URI.
_EXTRAS = {
    **dict.fromkeys(["s3", "r2", "b2"], "s3"),
    **dict.fromkeys(["wasbs", "abfss"], "azure"),
    "gs": "gcs",
    "postgresql": "postgres",
}


@contextmanager
def of_mlflow(uri: str) -> Iterator[None]:
    """Around calls to the server or the database at `uri`."""
    try:
        yield
    except ImportError as error:
        raise _no_driver(uri, error) from None
    except (MlflowException, SQLAlchemyError, sqlite3.Error, CommandError, OSError) as error:
        # Alembic's tidying up after Ctrl-C fails, and so hides it.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        place, cause = without_secrets(uri), _cause(error)
        if getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE":
            raise InvalidArgument(f"MLflow at {place}: {cause}") from None
        raise Unavailable(
            f"cannot use MLflow at {place}. {_advice(error)} Cause: {cause}"
        ) from None


@contextmanager
def of_artifacts(uri: str, verb: str) -> Iterator[None]:
    """Around a read or a write of the artifacts at `uri`."""
    try:
        yield
    except ImportError as error:
        raise _no_driver(uri, error) from None
    except Exception as error:  # Each artifact store's library raises its own kinds.
        raise Unavailable(
            f"cannot {verb} the artifacts at {without_secrets(uri)}. Check that this machine can "
            f"reach that place, and has the right to {verb} there. Cause: {_cause(error)}"
        ) from None


def _advice(error: Exception) -> str:
    if "Invalid Host header" in str(error):
        return (
            "The server does not accept that host name. Add the name, with its port, to the "
            "server's --allowed-hosts, or in Kubernetes use SERVICE.NAMESPACE.svc.cluster.local."
        )
    if isinstance(error, CommandError) or re.search(
        "out-of-date database schema|not a database|malformed|already exists|duplicate column",
        str(error),
    ):
        return (
            "The database is damaged, or was made by another version of MLflow. Use that version, "
            "restore a backup, or move the database away to begin a new one."
        )
    return "Check MLFLOW_TRACKING_URI, and that the server is up or the database is writable."


def _no_driver(uri: str, error: ImportError) -> TailwiseError:
    fault = f"{without_secrets(uri)} needs a driver that is not installed ({_cause(error)})."
    if extra := _EXTRAS.get(re.split("[:+]", uri)[0]):
        fault += (
            f' The `{extra}` extra has it. In a checkout of Tailwise, run: pip install ".[{extra}]"'
            f", or build the image with --build-arg EXTRAS={extra}."
        )
    return FailedPrecondition(fault)


def _cause(error: Exception) -> str:
    return " ".join(without_secrets(str(error)).split())[:600]
