"""All of `tailwise train`: train, log, export, register, and write."""

import logging
import os
import re
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from tailwise import tables
from tailwise.bundle import Bundle
from tailwise.errors import BadBundle, InvalidArgument, TailwiseError
from tailwise.folders import version_folders
from tailwise.names import Reference, check_name
from tailwise.registry import Registry
from tailwise.results import Evaluation
from tailwise_training.environment import open_envs
from tailwise_training.progress import Progress
from tailwise_training.settings import Settings
from tailwise_training.tracking import TrackedRun
from tailwise_training.training import Training


class Trained(BaseModel):
    name: str
    version: str
    uri: str
    path: Path | None
    run_id: str
    device: str
    discount: float
    steps: int
    seconds: float
    evaluation: Evaluation | None

    def summary(self) -> str:
        lines = [
            *([tables.as_text(self.evaluation), ""] if self.evaluation else []),
            f"Registered {self.uri}, with discount {self.discount:g}: "
            f"{self.steps:,} steps in {self.seconds:.0f} s on the {self.device}.",
            *([f"Wrote {self.path}"] if self.path else []),
            f"Serve it with: tailwise serve {self.uri}",
        ]
        return "\n".join(lines)


def train_and_register(
    agent: str, env_id: str, settings: Settings, name: str | None, out: Path | None
) -> Trained:
    with open_envs(env_id, settings.copies, settings.horizon) as envs:
        name = check_name(re.split("[/:]", env_id)[-1] if name is None else name)
        training = Training(agent, env_id, envs, settings)
        registry = Registry(create=True)
        if out:
            latest = registry.find(Reference(name, None, None))
            _check_free(out / name, coming=int(latest.version) + 1 if latest else 1)
        device = training.device.type
        parameters = {"agent": agent, "env_id": env_id, **settings.model_dump()}
        parameters |= {"device": device, "envs": settings.copies}
        run = TrackedRun(registry, name, parameters)
        started = time.monotonic()
        try:
            bundle = _evaluated(training, _train(training, settings, run), run)
            seconds = time.monotonic() - started
            version = _register(run, bundle, name)
        except BaseException as error:
            run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", str(error))
            raise
        run.end("FINISHED")
    uri, path = f"models:/{name}/{version}", out / name / version if out else None
    if path:
        try:
            bundle.write(path)
        except OSError as error:
            raise TailwiseError(
                f"could not write {path}: {error.strerror}. The model is safe at {uri}."
            ) from None
    return Trained(
        name=name,
        version=version,
        uri=uri,
        path=path,
        run_id=run.id,
        device=device,
        discount=settings.gamma,
        steps=training.collector.steps,
        seconds=seconds,
        evaluation=bundle.manifest.evaluation,
    )


def _train(training: Training, settings: Settings, run: TrackedRun) -> Bundle:
    with closing(Progress(settings.steps)) as progress:

        def report(steps: int, metrics: dict[str, float]) -> None:
            finished = training.collector.take_finished()
            progress.show(steps, finished)
            run.log(steps, metrics | ({"undiscounted_return": fmean(finished)} if finished else {}))

        return training.run(report, progress.count_forecast)


def _evaluated(training: Training, bundle: Bundle, run: TrackedRun) -> Bundle:
    try:
        bundle = training.evaluated(bundle)
    except BadBundle:
        raise
    except TailwiseError as error:  # It must not cost the user a finished model.
        logging.getLogger(__name__).warning("The model is kept, with no evaluation: %s", error)
    if bundle.manifest.evaluation:
        run.log_evaluation(bundle.manifest.evaluation)
    return bundle


def _register(run: TrackedRun, bundle: Bundle, name: str) -> str:
    try:
        return run.register(bundle)
    except Exception as error:  # Each artifact store's library raises its own kinds.
        rescue = Path(f"unregistered-{run.id[:8]}", name)
        bundle.write(rescue)
        raise TailwiseError(
            f"{error}\nThe model is trained but not registered. Serve it from {rescue}."
        ) from None


def _check_free(folder: Path, coming: int) -> None:
    """Refuse now, not after training, a folder that cannot take the next version."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InvalidArgument(f"--out: {nearest} is not a folder that can be written to")
    for taken in version_folders(folder) if folder.exists() else []:
        if int(taken.name) >= coming:
            raise InvalidArgument(
                f"--out: {taken} comes from another registry, and this one would number the new "
                f"model {coming}. Choose another --name or --out, or move that folder away."
            )
