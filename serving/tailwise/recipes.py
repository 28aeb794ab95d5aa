"""How a model's environment was made. Training reads it, and serving only carries it."""

import json
from typing import Self

from pydantic import BaseModel, JsonValue

from tailwise.redaction import VARIABLE, redacted, secrets_in

Arguments = dict[str, JsonValue]


class Wrapper(BaseModel, frozen=True, allow_inf_nan=False):
    # A class in gymnasium.wrappers, or MODULE:CLASS.
    name: str
    args: Arguments = {}


class Recipe(BaseModel, frozen=True, allow_inf_nan=False):
    """What goes with an environment's id."""

    args: Arguments = {}
    # Innermost first.
    wrappers: tuple[Wrapper, ...] = ()
    # The id names a Python function, and is not a Gymnasium id.
    factory: bool = False

    def redacted(self) -> Self:
        return self.model_validate(redacted(self.model_dump()))

    def is_complete(self) -> bool:
        """Whether it alone fixes the environment, with no secret to add or variable to read."""
        return not (secrets_in(self.model_dump()) or VARIABLE.search(self.model_dump_json()))

    def text(self, env_id: str) -> str:
        """With no secret in it."""
        wrappers = (_call(wrapper.name, wrapper.args) for wrapper in self.wrappers)
        return ", in ".join([_call(env_id, self.args), *wrappers])


def _call(name: str, args: Arguments) -> str:
    given = ", ".join(f"{key}={json.dumps(value)}" for key, value in redacted(args).items())
    return f"{name}({given})" if args else name
