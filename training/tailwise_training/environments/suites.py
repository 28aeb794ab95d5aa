"""Atari and MinAtar, whose ids Gymnasium does not know until their packages register them."""

from importlib import import_module

import gymnasium

from tailwise.errors import FailedPrecondition
from tailwise.recipes import Arguments, Wrapper

ATARI_WRAPPERS = (
    Wrapper(name="AtariPreprocessing"),
    Wrapper(name="FrameStackObservation", args={"stack_size": 4}),
)


def register(env_id: str) -> None:
    if env_id in gymnasium.registry:
        return
    try:
        if _is_atari(env_id):
            import_module("ale_py")
        elif env_id.startswith("MinAtar/"):
            import_module("minatar.gym").register_envs()
    except ModuleNotFoundError as error:
        raise FailedPrecondition(
            f"{env_id} needs {error.name}, which the `atari` extra installs. "
            'In a checkout of Tailwise, run: pip install ".[train,atari]"'
        ) from None


def usual_recipe(env_id: str, args: Arguments) -> tuple[Arguments, tuple[Wrapper, ...]]:
    """For a user who names no wrappers."""
    if _is_atari(env_id) and args.get("obs_type") != "ram":
        # The preprocessing skips frames itself, and keeps the brighter of the last two.
        return {"frameskip": 1} | args, ATARI_WRAPPERS
    return args, ()


def _is_atari(env_id: str) -> bool:
    name = env_id.rpartition(":")[2]
    return name.startswith("ALE/") or "NoFrameskip-v" in name
