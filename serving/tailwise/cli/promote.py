"""`tailwise promote` and `tailwise rollback`."""

import json
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli.extras import needing_training
from tailwise.cli.options import Number, json_option, parse_objectives, playing_options
from tailwise.errors import FailedPrecondition, InvalidArgument
from tailwise.names import CHAMPION, URI_PREFIX, Reference, check_alias

if TYPE_CHECKING:
    from tailwise.promotion.moves import Move

_EPISODES = click.IntRange(100, 1_000_000)


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.option("--alias", default=CHAMPION, help="The alias to move.")
@click.option(
    "--objective",
    "objectives",
    multiple=True,
    default=["mean", "cvar:0.1"],
    help="Repeat it for more. The candidate must pass on each.",
)
@click.option(
    "--margin",
    type=Number(0, 1000),
    default=0.1,
    help="The loss to rule out, in standard deviations of the incumbent's returns.",
)
@click.option(
    "--max-forecast-error",
    type=Number(0, 1e9),
    default=0.2,
    help="How far a forecast may surely be off, in standard deviations of the returns.",
)
@click.option("--episodes", type=_EPISODES, default=1000, help="At first, for each objective.")
@click.option("--max-episodes", type=_EPISODES, default=64_000, help="They double up to this.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32), default=1_000_000, help="The first episode's seed."
)
@playing_options
@click.option("--force", is_flag=True, help="Move the alias whatever is found. It is recorded.")
@json_option
def promote(
    model: str, alias: str, objectives: tuple[str, ...], force: bool, as_json: bool, **given: Any
) -> None:
    """Move an alias to a version, if it is surely no worse than the holder.

    MODEL is NAME/VERSION or NAME@ALIAS in the registry. Both play the same fresh episodes. One
    that is worse, inconclusive or badly calibrated is refused, with exit status 1.
    """
    reference, alias = Reference.parse(model), check_alias(alias)
    if not (reference.version or reference.alias):
        raise InvalidArgument(
            f"model: got {model!r}, want a version too, such as {reference.name}/1"
        )
    asked = tuple(map(str, parse_objectives(objectives)))

    from tailwise.promotion import moves
    from tailwise.promotion.evidence import Terms
    from tailwise.registry import Registry

    def gate(*arguments: Any) -> Any:
        with needing_training():
            return import_module("tailwise_training.gate.judging").judge(*arguments)

    # MLflow and some environments print, and stdout is for the result alone.
    with redirect_stdout(sys.stderr):
        terms = Terms(objectives=asked, **given)
        move = moves.promote(Registry(), reference, alias, terms, gate, force)
    _show(move, as_json)


@click.command()
@click.argument("model")
@click.option("--alias", help="The alias to move back.  [default: champion]")
@json_option
def rollback(model: str, alias: str | None, as_json: bool) -> None:
    """Give an alias back to its previous holder, with no gate.

    MODEL is NAME or NAME@ALIAS in the registry. Run it again to go further back.
    """
    name, own_alias, version = Reference.parse(model)
    if version or (alias and own_alias and alias != own_alias):
        raise InvalidArgument(
            f"model: got {model!r}, want {name}, or one alias of it. To choose the version, run: "
            f"tailwise promote {name}/{version or 'VERSION'} --force"
        )
    alias = check_alias(alias or own_alias or CHAMPION)

    from tailwise.promotion import moves
    from tailwise.registry import Registry

    _show(moves.roll_back(Registry(), name, alias), as_json)


def _show(move: "Move", as_json: bool) -> None:
    from tailwise.promotion.text import findings_text

    name, version, alias, previous, evidence = move
    outcome = evidence.outcome if evidence else "unchanged"
    paragraphs = findings_text(evidence) if evidence else []
    if outcome != "refused":
        was = f" It was version {previous}." if evidence and previous else ""
        how = ", by force" if outcome == "forced" else ""
        state = "now" if evidence else "already"
        paragraphs.append(f"{URI_PREFIX}{name}@{alias} is {state} version {version}{how}.{was}")
    if as_json:
        stored = evidence.model_dump(mode="json") if evidence else None
        click.echo(json.dumps(move._asdict() | {"outcome": outcome, "evidence": stored}))
    else:
        click.echo("\n\n".join(paragraphs))
    if outcome == "refused":
        stays = f"stays at version {previous}" if previous else "stays unset"
        raise FailedPrecondition(
            f"the gate refused {name}/{version}, and {name}@{alias} {stays}. --force overrides it."
        )
