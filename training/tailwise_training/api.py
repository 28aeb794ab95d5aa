"""Training from Python."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailwise_training.config import given_settings
from tailwise_training.settings import CHECKPOINTS

if TYPE_CHECKING:
    from tailwise.interface import Policy
    from tailwise_training.environments.making import Factory
    from tailwise_training.pipeline import Trained

Place = str | PathLike[str]


def train(
    agent: str,
    env: "str | Factory",
    *,
    name: str | None = None,
    out: Place | None = None,
    config: Place | None = None,
    resume: bool | str = False,
    checkpoints: Place = CHECKPOINTS,
    **settings: Any,
) -> "Trained":
    """Do all that `tailwise train` does. Each of its settings is a keyword, and so is `preset`.

    `env` is a Gymnasium id, or a function that makes a new environment, single or vector.
    `resume` is True to go on with the same call's unfinished run, or is that run's id.
    """
    given = given_settings(agent, None if config is None else Path(config).expanduser(), settings)
    # Only now, so that help and mistakes do not wait for torch.
    from tailwise_training.pipeline import train_and_register

    folders = None if out is None else Path(out).expanduser(), Path(checkpoints).expanduser()
    return train_and_register(agent, env, given, name, *folders, resume)


def make_env(
    policy: "Policy", env: str | None = None, env_args: dict[str, Any] | None = None
) -> Any:
    """The environment that a model was trained on, with its arguments and in its wrappers.

    `env` and `env_args` are as `--env` and `--env-arg` of `tailwise evaluate`.
    """
    from tailwise_training.environments import Source, blame

    source = Source.of(policy, env, env_args)
    with blame(source.id):
        return source.make()
