"""Makes an environment, from an id and its recipe or from a function."""

import logging
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv
from pydantic import ValidationError

from tailwise.errors import FailedPrecondition, InvalidArgument
from tailwise.interface import Policy
from tailwise.policy import LocalPolicy
from tailwise.recipes import Arguments, Recipe, Wrapper
from tailwise.redaction import VARIABLE
from tailwise_training.environments import old_api, suites
from tailwise_training.environments.arguments import revealed
from tailwise_training.environments.blame import blame
from tailwise_training.environments.wrapping import (
    check_arguments,
    import_nearby,
    module_and_name,
    wrapped,
)

Env = gymnasium.Env[Any, Any]
Factory = Callable[..., Env | VectorEnv[Any, Any, Any]]

# It ends the name of a partial whose arguments are not plain data.
UNRECORDED = "(...)"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    id: str
    recipe: Recipe = field(default_factory=Recipe)
    factory: Factory | None = None

    @classmethod
    def given(
        cls, env: str | Factory, args: Arguments, wrappers: tuple[Wrapper, ...] | None
    ) -> Self:
        """As a user names it: a Gymnasium id, MODULE:FUNCTION, or the function itself."""
        with blame(str(env)):
            factory = _function_named(env) if isinstance(env, str) else env
        if factory is not None and not callable(factory):
            raise InvalidArgument(
                f"env: got {env!r:.80}, want a Gymnasium id, or a function that makes a new one"
            )
        env_id, (factory, args) = name_of(env), _unbound(factory, args)
        if wrappers is None:
            args, wrappers = suites.usual_recipe(env_id, args)
        recipe = Recipe(args=args, wrappers=wrappers, factory=factory is not None)
        return cls(env_id, recipe, factory)

    @classmethod
    def of(cls, policy: Policy, other: str | None = None, args: Arguments | None = None) -> Self:
        """The environment of a model, or `other` in its wrappers, with `args` over its own.

        A model is data. It never chooses a function to call, and only one from the user's own
        registry may choose a module to import or a variable to read.
        """
        model, args = policy.describe(), args or {}
        local = policy if isinstance(policy, LocalPolicy) else None
        # A description masks the secrets that an older bundle holds.
        recipe = local.manifest.origin.recipe if local else model.recipe
        trusted, reference = bool(local and local.registered), f"{model.name}/{model.version}"
        if other:
            source = cls._standing_in(model.environment, recipe, other)
        elif recipe.factory:
            raise FailedPrecondition(
                f"{reference} was trained on the Python function {model.environment}, which is "
                "not called unless you name it. Add --env MODULE:FUNCTION, or --env with a "
                "Gymnasium id."
            )
        else:
            source = cls(model.environment, recipe)
            if not trusted:
                _check_id_imports_nothing(reference, model.environment)
        kept = {key: value for key, value in source.recipe.args.items() if key not in args}
        if other or not trusted:
            _check_wrappers_import_nothing(reference, recipe, source)
        if not trusted:
            _check_reads_no_variable(reference, Recipe(args=kept, wrappers=recipe.wrappers))
        merged = source.recipe.args | args
        return replace(source, recipe=source.recipe.model_copy(update={"args": merged}))

    @classmethod
    def _standing_in(cls, own: str, recipe: Recipe, other: str) -> Self:
        with blame(other):
            function = _function_named(other, over_ids=recipe.factory)
        same = recipe.factory or _bare(other) == _bare(own)
        if (recipe.args and not same) or own.endswith(UNRECORDED):
            _log.warning("%s is made without the arguments that %s had", other, own)
        source = cls.given(function or other, recipe.args if same else {}, recipe.wrappers)
        return replace(source, id=other)

    def __str__(self) -> str:
        return self.recipe.text(self.id)

    def make(self, copies: int = 1) -> Env | VectorEnv[Any, Any, Any]:
        """`copies` is for an id that has only a vector form."""
        args = revealed(self.recipe.args, self.id)
        if self.factory:
            check_arguments(self.id, self.factory, args)
            env = self.factory(**args)
        elif (spec := self._spec()).entry_point is None:
            return self.make_native(copies)
        else:
            check_arguments(self.id, _creator(spec), args, "max_episode_steps")
            # The checker mostly warns, and what matters of it is checked at every step here.
            env = gymnasium.make(self.id, **{"disable_env_checker": True} | args)
        if not isinstance(env, gymnasium.Env | VectorEnv):
            old_api.check_class(env)
            raise InvalidArgument(f"{self.id} gave {env!r:.80}, which is no Gymnasium environment")
        for wrapper in self.recipe.wrappers:
            env = wrapped(env, wrapper)
        return env

    def make_native(self, copies: int) -> VectorEnv[Any, Any, Any]:
        if self.factory or self.recipe.wrappers or self._spec().vector_entry_point is None:
            raise InvalidArgument(
                f"--vector native needs an id that has a vector form of its own, and no wrappers. "
                f"For {self}, use --vector processes."
            )
        args = revealed(self.recipe.args, self.id)
        return gymnasium.make_vec(self._spec(), copies, "vector_entry_point", **args)

    def _spec(self) -> gymnasium.envs.registration.EnvSpec:
        module, _, name = self.id.rpartition(":")
        if module:
            import_nearby(module)
        suites.register(name)
        versions = [s for s in gymnasium.registry.values() if s.id.rpartition("-v")[0] == name]
        # As `make` does, an id with no version means the latest.
        return max(versions, key=lambda s: s.version or 0) if versions else gymnasium.spec(name)


def _check_id_imports_nothing(reference: str, env_id: str) -> None:
    if (module := env_id.rpartition(":")[0]) and module not in sys.modules:
        raise FailedPrecondition(
            f"{reference} asks to import the module {module!r:.200}, and a folder or a server may "
            f"not choose code to run. If you trust that module, add --env {shlex.quote(env_id)}"
        )


def _check_wrappers_import_nothing(reference: str, recipe: Recipe, source: Source) -> None:
    for wrapper in recipe.wrappers:
        if (module := module_and_name(wrapper)[0]) and module not in sys.modules:
            named = shlex.quote(f"{module}:{source.id.rpartition(':')[2]}")
            how = "import it in your function's module" if source.factory else f"add --env {named}"
            raise FailedPrecondition(
                f"{reference} names the wrapper {wrapper.name!r:.200}, and no module is imported "
                "on a model's word, unless it is in your registry and --env is left out. If you "
                f"trust that module, {how}"
            )


def _check_reads_no_variable(reference: str, recipe: Recipe) -> None:
    if named := VARIABLE.search(recipe.model_dump_json()):
        raise FailedPrecondition(
            f"{reference} asks for the variable {named[1]}, and a folder or a server may not "
            "choose what is read from your environment. Give that argument with --env-arg, or "
            "name the version in your registry."
        )


def _function_named(text: str, over_ids: bool = False) -> Factory | None:
    """MODULE:NAME may also be an id of that module's own, which lacks its version."""
    module, _, name = text.rpartition(":")
    found = getattr(import_nearby(module), name, None) if module else None
    specs = (s for s in gymnasium.registry.values() if (s.namespace, s.name) == (None, name))
    registered = any(_package(spec.entry_point) == _package(module) for spec in specs)
    return None if registered and not over_ids else found


def _package(named: object) -> str:
    text = named if isinstance(named, str) else getattr(named, "__module__", "")
    return re.split("[.:]", text)[0]


def name_of(factory: Any) -> str:
    if isinstance(factory, str):
        return factory
    named = factory if hasattr(factory, "__qualname__") else getattr(factory, "func", type(factory))
    unrecorded = isinstance(_unbound(factory, {})[0], partial)
    return f"{named.__module__}:{named.__qualname__}" + UNRECORDED * unrecorded


def _creator(spec: gymnasium.envs.registration.EnvSpec) -> Callable[..., Any]:
    assert spec.entry_point is not None
    return (
        load_env_creator(spec.entry_point)
        if isinstance(spec.entry_point, str)
        else spec.entry_point
    )


def _bare(env_id: str) -> str:
    """With no module and no version."""
    return re.sub(r"^.*:|-v\d+$", "", env_id)


def _unbound(factory: Factory | None, args: Arguments) -> tuple[Factory | None, Arguments]:
    """A partial's keywords are recorded with the other arguments, if they are plain data."""
    if isinstance(factory, partial) and not factory.args:
        with suppress(ValidationError):
            return factory.func, Recipe(args=factory.keywords | args).args
    return factory, args
