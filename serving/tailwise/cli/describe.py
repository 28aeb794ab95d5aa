"""`tailwise describe`."""

from typing import TYPE_CHECKING

import click

from tailwise.cli.opening import Connection, connection_options, open_model, server_option

if TYPE_CHECKING:
    from tailwise.spaces import Leaf


@click.command()
@click.argument("model", default="")
@server_option
@connection_options
@click.option("--json", "as_json", is_flag=True, help="Print the description as JSON.")
def describe(model: str, server: str, connection: Connection, as_json: bool) -> None:
    """Show what a model takes and gives, and how it did in its evaluation.

    MODEL is as for `tailwise act`.
    """
    from tailwise import tables
    from tailwise.spaces import leaves

    about = open_model(model, server, connection).describe()
    if as_json:
        click.echo(about.model_dump_json())
        return
    environment = about.recipe.text(about.environment)
    rows: tables.Rows = [
        ("model", f"{about.name}/{about.version}: {about.agent} on {environment}"),
        *(
            (f"observations{path}", _space_text(leaf))
            for path, leaf, _ in leaves(about.observation_space)
        ),
        ("torso", about.torso or "not recorded"),
        ("actions", _space_text(about.action_space) + ", under a mask" * about.masked),
        ("discount", f"{about.discount:g}"),
        ("horizon", str(about.horizon or "none")),
        ("one decision", ", ".join(about.objectives)),
        ("whole episode", ", ".join(about.episode_objectives) or "none: it has no plan"),
    ]
    click.echo(tables.aligned(rows, labels=2) + "\n")
    unchecked = "It holds no evaluation. Run `tailwise evaluate` on it."
    click.echo(tables.as_text(about.evaluation) if about.evaluation else unchecked)


def _space_text(space: "Leaf") -> str:
    if space.kind == "discrete":
        return f"a whole number from {space.start} to {space.start + space.n - 1}"
    if space.kind == "multi_discrete":
        ranges = dict.fromkeys(zip(space.start, space.n, strict=True))
        each = ranges if len(ranges) == 1 else zip(space.start, space.n, strict=True)
        texts = ", ".join(f"{start} to {start + n - 1}" for start, n in each)
        return f"whole numbers in shape {space.shape}, from {texts:.200}"
    numbers = "pixels" if space.pixels else "numbers"
    return f"{numbers} in shape {space.shape}, from {min(space.low):g} to {max(space.high):g}"
