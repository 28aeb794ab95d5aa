"""Keeps a SQLite registry's artifacts beside it, wherever its folder goes.

MLflow stores absolute paths, which a move breaks, and which in a copy still lead to the original.
"""

import logging
import os
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.utils.file_utils import local_file_uri_to_path

from tailwise.registry.schema import connected

# The tag of an experiment whose artifacts belong beside the database.
PORTABLE = "tailwise.portable"

_RUN_FOLDER = re.compile(r"file:///(?:.*/)?mlartifacts/([0-9a-f]{32})(?=/artifacts(?:/|$))")
# Those of 0.5.0 have no tag. They are known by their name, or by the runs that came along.
_PORTABLE_EXPERIMENTS = f"""
    SELECT experiment_id FROM experiments AS e
    WHERE artifact_location GLOB 'file://*/mlartifacts' AND (
        name = 'tailwise'
        OR experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = '{PORTABLE}')
        OR EXISTS (SELECT 1 FROM runs WHERE experiment_id = e.experiment_id AND is_here(run_uuid))
    )
"""
_STALE_EXPERIMENTS = f"""
    SELECT experiment_id FROM experiments
    WHERE experiment_id IN ({_PORTABLE_EXPERIMENTS}) AND artifact_location != :home
"""
# The last column is whether the run has left artifacts that must not be lost.
_STALE_RUNS = f"""
    SELECT run_uuid, artifact_uri,
        status = 'FINISHED' OR run_uuid IN (SELECT run_id FROM model_versions WHERE run_id NOT NULL)
    FROM runs
    WHERE experiment_id IN ({_PORTABLE_EXPERIMENTS})
        AND artifact_uri != :home || '/' || run_uuid || '/artifacts'
"""
_MOVE_EXPERIMENT = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?"
_MOVE_RUN = "UPDATE runs SET artifact_uri = :new WHERE run_uuid = :run"
_MOVE_VERSIONS = """
    UPDATE model_versions
    SET source = located(source), storage_location = located(storage_location)
    WHERE source != located(source) OR storage_location != located(storage_location)
"""

_log = logging.getLogger(__name__)


def artifact_folder(database: Path) -> Path:
    return database.resolve().parent / "mlartifacts"


def located(home: Path, uri: str) -> str:
    """A run's folder in `home` comes before the path that is stored for it."""
    found = _RUN_FOLDER.match(uri)
    if found and (folder := home / found[1]).is_dir():
        return folder.as_uri() + uri[found.end() :]
    return uri


def relocate(database: Path) -> None:
    """Correct the stored paths, for new runs and for MLflow's own tools.

    A registry that cannot be written is left as it is, and read through `located`.
    """
    home = artifact_folder(database)
    if not (os.access(database, os.W_OK) and os.access(home.parent, os.W_OK)):
        return
    with connected(database) as connection:
        connection.create_function("is_here", 1, lambda run: (home / run).is_dir())
        connection.create_function("located", 1, lambda uri: uri and located(home, uri))
        here = {"home": home.as_uri()}
        experiments = connection.execute(_STALE_EXPERIMENTS, here).fetchall()
        runs = [
            {"run": run, "new": (home / run / "artifacts").as_uri()}
            for run, uri, has_artifacts in connection.execute(_STALE_RUNS, here).fetchall()
            if (found := _RUN_FOLDER.match(uri)) and found[1] == run
            if not has_artifacts or _gathered(uri, home / run)
        ]
        if experiments or runs:
            connection.execute("BEGIN IMMEDIATE")
            connection.executemany(_MOVE_EXPERIMENT, [(home.as_uri(), *row) for row in experiments])
            connection.executemany(_MOVE_RUN, runs)
            connection.execute(_MOVE_VERSIONS)
            connection.execute("COMMIT")


def _gathered(uri: str, folder: Path) -> bool:
    """Whether a run's artifacts are now in `folder`. If not, its path is kept for a later try.

    After a move, 0.5.0 went on writing under the old path. That may be another registry's by now,
    so what lies there is copied, and never removed.
    """
    stray = Path(local_file_uri_to_path(uri))
    try:
        if not folder.is_dir() and stray.is_dir():
            folder.parent.mkdir(exist_ok=True)
            with TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
                shutil.copytree(stray, Path(scratch, "run", "artifacts"))
                Path(scratch, "run").rename(folder)
            _log.warning("Copied %s to %s, beside its registry.", stray.parent, folder)
    except OSError as error:
        if not folder.is_dir():  # Or another process was first.
            _log.warning("Could not copy %s to %s: %s", stray.parent, folder, error)
    return folder.is_dir()
