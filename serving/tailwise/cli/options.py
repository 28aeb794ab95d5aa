"""Options that several commands share."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from tailwise.errors import InvalidArgument

if TYPE_CHECKING:
    from tailwise.objectives import Objective

Command = Callable[..., None]

MAX_OBJECTIVES = 24

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class Number(click.FloatRange):
    """NaN passes every range, so it is refused apart."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number", param, ctx) if math.isnan(number) else number


def playing_options(command: Command) -> Command:
    """For a command that plays episodes."""
    options = [
        click.option(
            "--scope",
            type=click.Choice(["auto", "episode", "decision", "both"], case_sensitive=False),
            default="auto",
            help="auto plays whole episodes where the model can. "
            "decision repeats the one-decision rule.",
        ),
        click.option(
            "--env", "env_id", help="A Gymnasium id, or MODULE:FUNCTION.  [default: as trained]"
        ),
        click.option(
            "--env-arg",
            "env_args",
            multiple=True,
            help="KEY=VALUE for the environment, over those that the model recorded.",
        ),
        click.option(
            "--envs", type=click.IntRange(1, 1024), default=100, help="Episodes at a time."
        ),
        click.option(
            "--max-steps",
            type=click.IntRange(1),
            help="Cut episodes here.  [default: the environment's limit, or 1,000 to 10,000]",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def parse_objectives(texts: Sequence[str]) -> "list[Objective]":
    from tailwise.objectives import parse_objective

    if len(texts) > MAX_OBJECTIVES:
        raise InvalidArgument(f"--objective: got {len(texts)}, want at most {MAX_OBJECTIVES}")
    return [parse_objective(text) for text in texts]
