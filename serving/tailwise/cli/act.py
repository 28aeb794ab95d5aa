"""`tailwise act`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailwise.errors import InvalidArgument
from tailwise.names import URI_PREFIX

if TYPE_CHECKING:
    from tailwise.interface import Policy

_WORDS = {"true": 1.0, "false": 0.0}


@click.command()
@click.argument("model", default="")
@click.option("--observation", required=True, help="Its numbers, row-major, such as 0,0.")
@click.option(
    "--objective",
    "objectives",
    multiple=True,
    default=["mean"],
    help="mean (the default), cvar:0.1, var:0.05, mean-variance:0.2, upper-cvar:0.9 or "
    "chance-above:30. Repeat it to compare.",
)
@click.option("--mask", help="Which Discrete actions are allowed, such as 1,0,1.")
@click.option(
    "--server",
    default="localhost:50051",
    envvar="TAILWISE_SERVER",
    show_default=True,
    show_envvar=True,
)
@click.option("--json", "as_json", is_flag=True, help="Print each decision as a line of JSON.")
def act(
    model: str,
    observation: str,
    objectives: tuple[str, ...],
    mask: str | None,
    server: str,
    as_json: bool,
) -> None:
    """Ask for an action, and draw its return distribution.

    MODEL is NAME, NAME@ALIAS or NAME/VERSION on the server. A path with a slash in it, such as
    models/inventory, or a models:/ URI is opened here, with no server.
    """
    from tailwise.cli import display
    from tailwise.objectives import parse_objective

    asked = [parse_objective(text) for text in objectives]
    numbers = parse_numbers(observation, "--observation")
    flags = None if mask is None else parse_numbers(mask, "--mask")
    policy = _open(model, server)
    for index, objective in enumerate(asked):
        decision = policy.act(numbers, objective, action_mask=flags, with_alternatives=True)
        if as_json:
            click.echo(display.as_json(decision, objective))
        else:
            click.echo("\n" * (index > 0) + display.as_text(decision, objective))
    if caution := display.caution(numbers, policy.describe().observation_space):
        click.echo(caution, err=True)


def parse_numbers(text: str, flag: str) -> list[float]:
    """From `0,0`, `0 0` or `[0. 0.]`, as Python and numpy print them."""
    bare = re.sub(r"[\[\]()]", " ", text).replace("−", "-").strip().removesuffix(",").lower()
    try:
        # Commas or spaces, never both: "1,5 2,5" may hold two decimal commas.
        words = [word.strip() for word in bare.split(",")] if "," in bare else bare.split() or [""]
        return [_WORDS[word] if word in _WORDS else float(word) for word in words]
    except ValueError:
        raise InvalidArgument(
            f"{flag}: got {text!r:.80}, want numbers with commas between, such as 1,0"
        ) from None


def _open(model: str, server: str) -> "Policy":
    on_server = "/" not in model or (
        re.fullmatch(r"\w[^/]*/\d+", model) and not Path(model).is_dir()
    )
    if model.startswith(URI_PREFIX) or not on_server:
        from tailwise.sources import load

        return load(model)
    from tailwise.client import Client

    return click.get_current_context().with_resource(Client(server)).policy(model)
