"""Times whole commands, each in a scratch folder and on one thread."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from mlflow import MlflowClient

from benchmarks.processes import ROOT, TAILWISE


class Timed(NamedTuple):
    # Of the whole command; and of its loop, from the first step to the last.
    seconds: float
    loop_seconds: float


def run(words: Sequence[object], folder: str) -> tuple[str, float]:
    paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    variables = {"OMP_NUM_THREADS": "1", "PYTHONPATH": paths, "MLFLOW_TRACKING_URI": _uri(folder)}
    started = time.monotonic()
    done = subprocess.run(
        list(map(str, words)),
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stderr[-2000:]}")
    return done.stdout, time.monotonic() - started


@contextmanager
def trained(arguments: str) -> Iterator[tuple[Path, Timed]]:
    """The bundle's folder."""
    with TemporaryDirectory() as scratch:
        said, seconds = run([TAILWISE, "train", *arguments.split(), "--out=.", "--json"], scratch)
        result, client = json.loads(said), MlflowClient(_uri(scratch))
        (end,) = client.get_metric_history(result["run_id"], "exported_step")
        milliseconds = end.timestamp - client.get_run(result["run_id"]).info.start_time
        yield Path(scratch, result["path"]), Timed(seconds, milliseconds / 1000)


def peer(module: str, **options: object) -> tuple[dict[str, Any], Timed]:
    """A module of this package, which prints its figures as JSON."""
    with TemporaryDirectory() as scratch:
        said, seconds = run(
            [sys.executable, "-m", f"{__package__}.{module}", json.dumps(options)], scratch
        )
    figures = json.loads(said.splitlines()[-1])
    return figures, Timed(seconds, figures["seconds"])


def _uri(folder: str) -> str:
    return f"sqlite:///{folder}/mlflow.db"
