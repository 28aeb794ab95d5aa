"""Tells an environment that is written for the old `gym` package what to change."""

import inspect
from contextlib import suppress
from typing import Any

import gymnasium

_OLD = "it is written for the old gym API"
_GUIDE = "See https://gymnasium.farama.org/introduction/migration_guide/"


def check_class(env: object) -> None:
    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
        raise gymnasium.error.Error(f"{_OLD}. Make it a subclass of `gymnasium.Env`. {_GUIDE}")


def check_step(error: ValueError) -> None:
    """By its text, since a wrapper such as TimeLimit may be the first to unpack a step."""
    if "(expected 5, got 4)" in str(error):
        raise gymnasium.error.Error(
            f"{_OLD}: `step` returns four values. Return `observation, reward, terminated, "
            f"truncated, info`, where `truncated` means that a time limit ended it. {_GUIDE}"
        ) from None


def check_reset_result(result: Any) -> None:
    pair = isinstance(result, tuple | list) and len(result) == 2
    if not (pair and (result[1] is None or hasattr(result[1], "get"))):
        raise gymnasium.error.Error(
            f"{_OLD}: `reset` returns no info. Return `observation, {{}}`. {_GUIDE}"
        ) from None


def check_failed_reset(env: gymnasium.Env[Any, Any], error: Exception) -> None:
    """A wrapper may have been the one to fail, so this looks at the environment within."""
    reset = env.unwrapped.reset
    if "unexpected keyword argument" in str(error):
        try:
            inspect.signature(reset).bind(seed=0, options=None)
        except TypeError:
            raise gymnasium.error.Error(
                f"{_OLD}: `reset` does not take `seed` and `options`. Declare it as `reset(self, "
                "*, seed=None, options=None)`, call `super().reset(seed=seed)` in it, and return "
                f"`observation, info`. {_GUIDE}"
            ) from None
    result: Any = None, {}
    # Where it fails by itself, the caller reports the first failure.
    with suppress(Exception):
        result = reset()
    check_reset_result(result)
