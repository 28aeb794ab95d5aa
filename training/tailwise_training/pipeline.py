"""All of `tailwise train`: train, log, export, register, and write."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from tailwise import tables
from tailwise.bundle import Bundle
from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.folders import version_folders
from tailwise.names import check_name
from tailwise.registry import Registry
from tailwise.results import Evaluation
from tailwise_training.checkpoints import resumed_settings, unfinished
from tailwise_training.config import Given
from tailwise_training.environments.making import UNRECORDED, Factory, Source, name_of
from tailwise_training.job import Job
from tailwise_training.kinds import SETTINGS
from tailwise_training.training import open_training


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
    agent: str,
    env: str | Factory,
    given: Given,
    name: str | None,
    out: Path | None,
    checkpoints: Path,
    resume: bool | str,
) -> Trained:
    name = model_name(env, name)
    folder, run_id = checkpoints.absolute() / name, resume if isinstance(resume, str) else ""
    saved = unfinished(folder, agent, name_of(env), given, run_id) if resume else None
    settings = resumed_settings(saved.header, given) if saved else SETTINGS[agent](**given)
    source = Source.given(env, settings.env_args, settings.wrappers)
    with open_training(agent, source, settings) as training:
        registry = Registry(create=True)
        if saved:
            job = Job.resume(training, registry, name, saved)
        else:
            check_free(registry, name, out)
            job = Job.begin(training, registry, name, folder)
        with _saying_how_to_resume(job), job.sitting():
            bundle, seconds = job.bundle(), job.seconds
            version = _register(job)
    return Trained(
        name=name,
        version=version,
        uri=f"models:/{name}/{version}",
        path=written(bundle, name, version, out),
        run_id=job.run.id,
        device=training.device.type,
        discount=settings.gamma,
        steps=training.collector.steps,
        seconds=seconds,
        evaluation=bundle.manifest.evaluation,
    )


def model_name(env: str | Factory, name: str | None) -> str:
    if (
        name is None
        and (last := re.split("[/:]|<locals>\\.", name_of(env).removesuffix(UNRECORDED))[-1])
        == "<lambda>"
    ):
        raise InvalidArgument('name: a lambda has none. Give one, such as name="stock".')
    return check_name(last if name is None else name)


def written(bundle: Bundle, name: str, version: str, out: Path | None) -> Path | None:
    if out is None:
        return None
    try:
        bundle.write(path := out / name / version)
    except OSError as error:
        raise TailwiseError(
            f"could not write {path}: {error.strerror}. "
            f"The model is safe at models:/{name}/{version}."
        ) from None
    return path


def check_free(registry: Registry, name: str, out: Path | None) -> None:
    """Refuse now, not after training, a registry or a folder that cannot take a version."""
    coming = registry.next_version(name)
    if out is None:
        return
    folder = out / name
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InvalidArgument(f"--out: {nearest} is not a folder that can be written to")
    for taken in version_folders(folder) if folder.exists() else []:
        if coming and int(taken.name) >= coming:
            raise InvalidArgument(
                f"--out: {taken} comes from another registry, and this one would number the new "
                f"model {coming}. Choose another --name or --out, or move that folder away."
            )


def _register(job: Job) -> str:
    try:
        job.log_bundle()
        return job.run.register(job.bundle().manifest.evaluation)
    except TailwiseError as error:
        raise TailwiseError(f"{error}\n{job.rescue()}") from None


@contextmanager
def _saying_how_to_resume(job: Job) -> Iterator[None]:
    def advice() -> str:
        return (
            f"Run {job.run.id[:8]} is saved at step {job.steps:,}, in {job.checkpoint.path}. "
            "Add --resume to the same command to go on."
        )

    try:
        yield
    except KeyboardInterrupt:
        saved = job.checkpoint.path.exists()
        raise KeyboardInterrupt(f"stopped. {advice() if saved else 'Nothing is saved.'}") from None
    except TailwiseError as error:
        # What its settings caused would only happen again.
        if isinstance(error, InvalidArgument) or not (job.has_sat and job.checkpoint.path.exists()):
            raise
        raise type(error)(f"{error}\n{advice()}") from error.__cause__
