"""A training with its MLflow run and its checkpoint, from wherever it stands to a bundle."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from tailwise.bundle import Bundle
from tailwise.errors import BadBundle, TailwiseError
from tailwise.registry import Registry
from tailwise_training.archive import Blobs, State
from tailwise_training.checkpoints import Checkpoint, Header
from tailwise_training.progress import Progress
from tailwise_training.stopping import Stop
from tailwise_training.tracking import TrackedRun
from tailwise_training.training import Training

_log = logging.getLogger(__name__)


class Job:
    def __init__(self, training: Training, run: TrackedRun, checkpoint: Checkpoint) -> None:
        self.training, self.run, self.checkpoint = training, run, checkpoint
        self.steps, self._began = 0, time.monotonic()
        self._bundle: Bundle | None = None
        self._stop, self.has_sat = Stop(), False

    @classmethod
    def begin(
        cls, training: Training, registry: Registry, name: str, folder: Path, parent: str = ""
    ) -> Self:
        origin, settings = training.origin, training.settings
        parameters = {"agent": origin.agent, "env_id": origin.environment, **origin.settings}
        parameters |= {"device": training.device.type, "envs": settings.copies}
        run = TrackedRun.create(registry, name, parameters, parent)
        header = Header(run_id=run.id, **origin.model_dump(include=set(Header.model_fields)))
        job = cls(training, run, Checkpoint(folder / f"{run.id}.zip", header))
        # So that even a run that is killed at once can be resumed.
        job.checkpoint.save({})
        return job

    @classmethod
    def resume(cls, training: Training, registry: Registry, name: str, saved: Checkpoint) -> Self:
        return cls(training, TrackedRun(registry, name, saved.header.run_id), saved)

    @property
    def seconds(self) -> float:
        """Over all its sittings."""
        return time.monotonic() - self._began

    @property
    def is_trained(self) -> bool:
        return self._bundle is not None

    @contextmanager
    def sitting(self) -> Iterator[None]:
        """Within it, make the `bundle` and store it. The run is then finished."""
        with self.checkpoint.held(), self._stop.listening():
            if self.checkpoint.path.exists():
                self._restore(self.checkpoint.load())
                self.run.reopen()
            self.has_sat = True
            try:
                yield
            except BaseException as error:
                stopped = isinstance(error, KeyboardInterrupt)
                self.run.end("KILLED" if stopped else "FAILED", str(error))
                if not (stopped or self.steps):
                    self.checkpoint.remove()
                raise
            self.run.end("FINISHED")
            self.checkpoint.remove()

    def bundle(self) -> Bundle:
        if self._bundle is None:
            steps = self.training.settings.steps
            with closing(Progress(steps, self.training.collector.steps)) as progress:

                def report(steps: int, metrics: dict[str, float], ended: list[float]) -> None:
                    progress.show(steps, ended)
                    self.run.log(steps, metrics)

                self._learn(self.training.rounds(report))
                trained = self.training.bundle(report, progress.count_forecast)
            self._bundle = self._evaluated(trained)
            files = self._bundle.files()
            self._save({"bundle": {"names": list(files), "contents": Blobs(files.values())}})
        return self._bundle

    def _learn(self, rounds: Iterator[None]) -> None:
        stop, loop = self._stop, self.training.loop
        for _ in rounds:
            stop.patient = True
            due = self.checkpoint.is_due(self.training.settings.checkpoint_seconds)
            if due or stop.asked or loop.done == loop.rounds:
                asked = stop.asked
                self._save({"training": self.training.state()})
                if asked:
                    raise KeyboardInterrupt
        stop.patient = False
        if stop.asked:
            raise KeyboardInterrupt

    def _evaluated(self, bundle: Bundle) -> Bundle:
        try:
            bundle = self.training.evaluated(bundle)
        except BadBundle:
            raise
        except TailwiseError as error:  # It must not cost the user a finished model.
            _log.warning("The model is kept, with no evaluation: %s", error)
        if bundle.manifest.evaluation:
            self.run.log_evaluation(bundle.manifest.evaluation)
        return bundle

    def _save(self, stage: State) -> None:
        steps = self.training.collector.steps
        about = {"steps": steps, "seconds": self.seconds, "unsent": self.run.unsent()}
        if self.checkpoint.save(stage | about):
            self.steps = steps

    def _restore(self, saved: State) -> None:
        if not saved:
            return
        self.steps = self.training.collector.steps = saved["steps"]
        self._began -= saved["seconds"]
        self.run.send_later(saved["unsent"])
        if "bundle" in saved:
            files = dict(zip(saved["bundle"]["names"], saved["bundle"]["contents"], strict=True))
            self._bundle = Bundle.parse(files.__getitem__)
        else:
            self.training.restore(saved["training"])

    def rescue(self) -> str:
        """For a bundle that MLflow could not take. It says where that is now."""
        folder = Path(f"unregistered-{self.run.id[:8]}", self.checkpoint.path.parent.name)
        try:
            if not folder.exists():
                self.bundle().write(folder)
        except OSError as error:
            return f"The model is trained but not registered, and {folder}: {error.strerror}."
        return f"The model is trained but not registered. Serve it from {folder}."

    def log_bundle(self) -> None:
        self.run.log_bundle(self.bundle())
