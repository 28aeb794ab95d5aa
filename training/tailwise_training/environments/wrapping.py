"""Finds what a recipe names, and checks its arguments before it is called."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from tailwise.errors import InvalidArgument
from tailwise.recipes import Arguments, Wrapper
from tailwise_training.environments.arguments import revealed
from tailwise_training.hints import nearest

# A quoted "false" would pass for true.
_NOT_TEXT = re.compile(r"true|false|yes|no|[-+]?[\d.,_]+(e[-+]?\d+)?", re.IGNORECASE)


def import_nearby(module: str) -> Any:
    # It usually lies in the working directory, which scripts do not search. Unless it must, that
    # stays off the path: it may be a downloaded model's, and shadow a library's optional import.
    package = module.partition(".")[0]
    if package not in sys.modules and not find_spec(package) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return import_module(module)


def module_and_name(wrapper: Wrapper) -> tuple[str, str]:
    module, _, name = wrapper.name.replace(":", ".").rpartition(".")
    return module, name


def wrapped(env: Any, wrapper: Wrapper) -> Any:
    module, name = module_and_name(wrapper)
    vector = isinstance(env, VectorEnv)
    own = gymnasium.wrappers.vector if vector else gymnasium.wrappers
    if module:
        import_nearby(module)
    kind = pkgutil.resolve_name(f"{module}:{name}") if module else getattr(own, name, None)
    base = gymnasium.vector.VectorWrapper if vector else gymnasium.Wrapper
    # Checked before it is called, since the name may come from a bundle.
    if not (isinstance(kind, type) and issubclass(kind, base)):
        hint = nearest(name, own.__all__, f"Name one of {own.__name__}, or MODULE:CLASS.")
        raise InvalidArgument(f"wrappers: {wrapper.name!r:.80} is no {base.__name__} class. {hint}")
    args = revealed(wrapper.args, name, flag=None)
    check_arguments(name, kind, args)
    if kind.__module__.startswith("gymnasium."):
        # Its own insist on a tuple for a shape, and a config file has only lists.
        args = {key: tuple(v) if isinstance(v, list) else v for key, v in args.items()}
    return kind(env, **args)


def check_arguments(name: str, maker: Callable[..., Any], args: Arguments, *others: str) -> None:
    parameters = inspect.signature(maker).parameters if args else {}
    for key, value in args.items():
        usual = parameters[key].default if key in parameters else None
        if isinstance(usual, int | float) and isinstance(value, str) and _NOT_TEXT.fullmatch(value):
            raise InvalidArgument(
                f"{name}'s {key}: got the text {value!r:.80}, want a value such as {usual}. "
                "Write it with no quotes and no comma."
            )
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    known = [*parameters, *others]
    for key in args:
        if key not in known:
            hint = nearest(key, known, f"It takes: {', '.join(known) or 'none'}.")
            raise InvalidArgument(f"{name} takes no argument {key!r:.80}. {hint}")
