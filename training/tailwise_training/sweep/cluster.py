"""Runs trials on Ray Tune, in a private local cluster or in an existing one."""

import logging
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

from tailwise.errors import InvalidArgument, Unavailable
from tailwise_training.config import Given
from tailwise_training.progress import bar
from tailwise_training.sweep.trial import Contest, Outcome, run_trial

# How often a trial whose process or node is lost starts again from its checkpoint.
RETRIES = 3
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}


class Cluster(NamedTuple):
    # None for a local one.
    address: str | None
    storage: str
    jobs: int | None
    # For each trial. None takes one if there is any, and `device` allows it.
    gpus: float | None


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    with (
        TemporaryDirectory() as home,
        patch.dict(os.environ, _QUIET if address else _QUIET | _private()),
    ):
        # Ray reads some of those variables as it is imported.
        import ray

        # Without this file in its home, a new cluster queries the clouds' metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
        try:
            if address:
                ray.init(address, **quiet)
            else:
                with patch.dict(os.environ, HOME=home):
                    ray.init("local", include_dashboard=False, **quiet)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            where = f"reach Ray at {address}" if address else "start Ray"
            raise Unavailable(f"cannot {where}: {error}") from None
        try:
            yield
        finally:
            ray.shutdown()


def run_trials(
    cluster: Cluster, contest: Contest, trials: Sequence[Given], tracking_uri: str
) -> list[Outcome]:
    """Once `connected`."""
    from ray import tune

    variables = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
    variables["MLFLOW_TRACKING_URI"] = tracking_uri
    if not cluster.address:
        variables["HOME"] = str(Path.home())
    trainable = tune.with_parameters(
        _trainable, contest=contest, trials=trials, variables=variables, folder=Path.cwd()
    )
    with bar(len(trials), "trial", unit_scale=False) as progress:

        class Counter(tune.Callback):  # type: ignore[misc]
            def on_trial_complete(self, **_: Any) -> None:
                progress.update()

        run = tune.RunConfig(
            name=f"sweep-{contest.parent}",
            storage_path=cluster.storage,
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
            callbacks=[Counter()],
            verbose=0,
        )
        results = tune.Tuner(
            tune.with_resources(trainable, _resources(trials, cluster)),
            param_space={"trial": tune.grid_search(list(range(len(trials))))},
            tune_config=tune.TuneConfig(max_concurrent_trials=cluster.jobs),
            run_config=run,
        ).fit()
    found = {result.config["trial"]: _outcome(result) for result in results if result.config}
    if not any(result.error for result in results):
        shutil.rmtree(Path(cluster.storage, f"sweep-{contest.parent}"), ignore_errors=True)
    return [found.get(trial, Outcome(failure="it did not start")) for trial in range(len(trials))]


def _private() -> dict[str, str]:
    """Whoever reaches a cluster can run code on it, so this one is on loopback, with a token."""
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def _resources(trials: Sequence[Given], cluster: Cluster) -> dict[str, float]:
    import ray

    has, devices = ray.cluster_resources(), {given.get("device", "auto") for given in trials}
    usual = "cuda" in devices or ("auto" in devices and has.get("GPU", 0) > 0)
    wanted = {
        "CPU": max(given.get("threads", 1) for given in trials),
        "GPU": float(usual) if cluster.gpus is None else cluster.gpus,
    }
    # An existing cluster may still grow. Here, Tune would wait for ever.
    for kind, amount in wanted.items() if not cluster.address else ():
        if amount > has.get(kind, 0):
            raise InvalidArgument(
                f"a trial needs {amount:g} {kind}, and this machine has {has.get(kind, 0):g}. "
                "Lower --threads or --gpus, or use --device cpu."
            )
    return wanted


def _trainable(
    config: dict[str, int],
    contest: Contest,
    trials: Sequence[Given],
    variables: dict[str, str],
    folder: Path,
) -> None:
    from ray import tune

    os.environ.update(variables)
    # Where the node has it, for an environment's module and its files.
    with suppress(OSError):
        os.chdir(folder)
    with TemporaryDirectory() as scratch:
        saved = Path(scratch, "checkpoints", contest.name)
        if earlier := tune.get_checkpoint():
            earlier.to_directory(saved)
        report = partial(tune.report, {}, checkpoint=tune.Checkpoint.from_directory(saved))
        outcome = run_trial(contest, trials[config["trial"]], saved, report)
    tune.report({"outcome": outcome.model_dump_json()})


def _outcome(result: Any) -> Outcome:
    if text := (result.metrics or {}).get("outcome"):
        return Outcome.model_validate_json(text)
    if result.error is None:
        raise KeyboardInterrupt
    cause = str(getattr(result.error, "cause", result.error)).strip()
    return Outcome(failure=f"it was lost {RETRIES + 1} times. The last cause: {cause:.500}")
