"""The file from which an unfinished run goes on. docs/checkpoints.md has its format."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

from filelock import FileLock, Timeout
from pydantic import BaseModel, JsonValue

from tailwise.errors import FailedPrecondition, InvalidArgument, NotFound, TailwiseError
from tailwise.redaction import redacted
from tailwise_training import archive
from tailwise_training.archive import State
from tailwise_training.config import Given, flag_name
from tailwise_training.kinds import SETTINGS
from tailwise_training.settings import Settings

FORMAT_VERSION = 2
READABLE_FORMATS = (1, 2)
# The wait between checkpoints is a quarter of the run so far, within these seconds.
SOONEST, LATEST = 10.0, 300.0
# It is also at least this many times what the last one took to write.
WAIT_FACTOR = 30
# A resumed run may change these, and no others.
FREE_SETTINGS = "device", "threads", "cuda_graph", "checkpoint_seconds"

_log = logging.getLogger(__name__)


class Header(BaseModel, frozen=True):
    run_id: str
    agent: str
    environment: str
    settings: dict[str, JsonValue]


class Checkpoint:
    def __init__(self, path: Path, header: Header) -> None:
        self.path, self.header = path, header
        self._began = self._saved = time.monotonic()
        self._took = 0.0
        # It may copy the file elsewhere, and its time counts as part of a save.
        self.on_saved: Callable[[], None] = lambda: None

    @classmethod
    def open(cls, path: Path) -> "Checkpoint":
        with _undamaged(path):
            found = archive.read(path, "format_version")["format_version"]
            if found not in READABLE_FORMATS:
                raise FailedPrecondition(
                    f"{path} has checkpoint format {found}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade Tailwise."
                )
            return cls(path, Header(**archive.read(path, "header")["header"]))

    def load(self) -> State:
        with _undamaged(self.path):
            progress: State = archive.read(self.path, "progress")["progress"]
            return progress

    def steps(self) -> int:
        with _undamaged(self.path):
            return int(archive.read(self.path, "steps")["steps"])

    def is_due(self, seconds: float | None) -> bool:
        now = time.monotonic()
        if seconds is None:
            usual = min(max((self._saved - self._began) / 4, SOONEST), LATEST)
            seconds = max(usual, WAIT_FACTOR * self._took)
        return now - self._saved >= seconds

    def save(self, progress: State) -> bool:
        """A full disk must not end the run, so a failure is only logged."""
        started, head = time.monotonic(), self.header.model_dump()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            whole: State = {"format_version": FORMAT_VERSION, "header": head, "progress": progress}
            whole["steps"] = progress.get("steps", 0)
            archive.write(self.path, whole)
        except OSError as error:
            _log.warning("Could not write the checkpoint %s: %s", self.path, error.strerror)
            return False
        else:
            self.on_saved()
        finally:
            self._saved = time.monotonic()
            self._took = self._saved - started
        return True

    @contextmanager
    def held(self) -> Iterator[None]:
        """The system frees the lock of a process that dies."""
        lock = FileLock(self._lock_path, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise FailedPrecondition(
                f"run {self.header.run_id} is still going, in another process. Stop that first."
            ) from None
        except OSError:
            pass  # `save` says so, if the folder cannot be written to.
        try:
            yield
        finally:
            lock.release()
            if not self.path.exists():
                self._tidy()

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    @property
    def _lock_path(self) -> Path:
        return self.path.with_name(f".{self.path.stem}.lock")

    def _tidy(self) -> None:
        with suppress(OSError):
            self._lock_path.unlink(missing_ok=True)
            self.path.parent.rmdir()
            self.path.parent.parent.rmdir()


def unfinished(folder: Path, agent: str, env_id: str, given: Given, run: str = "") -> Checkpoint:
    """The run of this very command; or else the one run that agrees with what is given."""
    paths = [path for path in folder.glob("*.zip") if path.stem.startswith(run)]
    if not paths:
        raise NotFound(
            f"--resume: {folder} holds no checkpoint{f' of run {run}' * bool(run)}. Run this where "
            "you trained, with the same --name and --checkpoints. A finished run keeps none."
        )
    found, faults = [], []
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime):
        try:
            checkpoint = Checkpoint.open(path)
            _check_agrees(checkpoint.header, agent, env_id, given)
            found.append(checkpoint)
        except TailwiseError as error:
            faults.append(error)
    if not found:
        raise faults[0]
    asked = _fixed(SETTINGS[agent](**given))
    same = [each for each in found if _fixed(resumed_settings(each.header, {})) == asked]
    if len(same or found) > 1:
        runs = ", ".join(f"{c.header.run_id[:8]} (at step {c.steps():,})" for c in same or found)
        raise InvalidArgument(f"--resume: several runs fit. Add --run with one of {runs}.")
    for fault in faults:
        if isinstance(fault, FailedPrecondition):
            _log.warning("Passing over a run: %s", fault)
    return (same or found)[0]


def resumed_settings(header: Header, given: Given) -> Settings:
    return SETTINGS[header.agent].model_validate(header.settings | given)


def _check_agrees(header: Header, agent: str, env_id: str, given: Given) -> None:
    place = f"--resume: run {header.run_id[:8]}"
    if (header.agent, header.environment) != (agent, env_id):
        raise InvalidArgument(f"{place} is of {header.agent} on {header.environment}. Name those.")
    had, asked = (_fixed(resumed_settings(header, changes)) for changes in ({}, given))
    for key, value in had.items():
        if asked[key] != value:
            raise InvalidArgument(
                f"{place} has {flag_name(key)} {value}, not {asked[key]}. A run keeps its "
                "settings: leave that out, or leave out --resume to begin a new one."
            )


def _fixed(settings: Settings) -> dict[str, JsonValue]:
    """A checkpoint holds no secret, so a resumed run may bring a new password."""
    fixed: dict[str, JsonValue] = redacted(
        settings.model_dump(mode="json", exclude=set(FREE_SETTINGS))
    )
    return fixed


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except TailwiseError:
        raise
    except (OSError, BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise FailedPrecondition(
            f"the checkpoint {path} cannot be read ({error!s:.200}). Copy it again, or leave out "
            "--resume to begin a new run."
        ) from None
