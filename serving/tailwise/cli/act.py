"""`tailwise act`."""

import json
import re
from typing import Any

import click

from tailwise.cli.opening import Connection, connection_options, open_model, server_option
from tailwise.errors import InvalidArgument

_WORDS = {"true": 1.0, "false": 0.0}


@click.command()
@click.argument("model", default="")
@click.option(
    "--observation",
    required=True,
    help='Its numbers, row-major, such as 0,0; or a Dict as JSON, such as {"stock": 3}.',
)
@click.option(
    "--objective",
    "objectives",
    multiple=True,
    default=["mean"],
    help="mean (the default), cvar:0.1, var:0.05, mean-variance:0.2, upper-cvar:0.9 or "
    "chance-above:30. Repeat it to compare.",
)
@click.option("--mask", help="Which discrete actions are allowed, such as 1,0,1.")
@click.option("--episode", is_flag=True, help="Begin an episode, and plan for the whole of it.")
@click.option("--token", help="Go on with the episode that printed this token.")
@click.option("--reward", type=float, help="With --token: what the previous action earned.")
@click.option("--step", type=int, help="For one decision of a model with a horizon: steps taken.")
@server_option
@connection_options
@click.option("--json", "as_json", is_flag=True, help="Print each decision as a line of JSON.")
def act(
    model: str,
    observation: str,
    objectives: tuple[str, ...],
    mask: str | None,
    episode: bool,
    token: str | None,
    reward: float | None,
    step: int | None,
    server: str,
    connection: Connection,
    as_json: bool,
) -> None:
    """Ask for an action, and draw its return distribution.

    MODEL is NAME, NAME@ALIAS or NAME/VERSION on the server. A path with a slash in it, such as
    models/inventory, or a models:/ URI is opened here, with no server.
    """
    from tailwise.cli import display
    from tailwise.decisions import EpisodeStep
    from tailwise.objectives import parse_objective

    asked = [parse_objective(text) for text in objectives]
    numbers = parse_observation(observation)
    flags = None if mask is None else parse_numbers(mask, "--mask")
    in_episode = episode or token is not None or reward is not None
    at = EpisodeStep(_parse_token(token or ""), reward) if in_episode else None
    policy = open_model(model, server, connection)
    for index, objective in enumerate(asked):
        decision = policy.act(
            numbers, objective, action_mask=flags, with_alternatives=True, episode=at, step=step
        )
        if as_json:
            click.echo(display.as_json(decision, objective))
        else:
            click.echo("\n" * (index > 0) + display.as_text(decision, objective))
    if decision.extrapolated:
        click.echo(display.caution(numbers, policy.describe().observation_space), err=True)


def parse_observation(text: str) -> Any:
    if "{" not in text:
        return parse_numbers(text, "--observation")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(
            f"--observation: got {text!r:.80}, want JSON, with keys in double quotes ({error})"
        ) from None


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


def _parse_token(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise InvalidArgument(
            f"--token: got {text!r:.80}, want the hexadecimal token that the last step printed"
        ) from None
