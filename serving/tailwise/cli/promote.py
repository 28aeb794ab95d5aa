"""`tailwise promote`."""

import json

import click

from tailwise.errors import InvalidArgument
from tailwise.names import Reference


@click.command()
@click.argument("model")
@click.option("--alias", default="champion", show_default=True, help="The alias to move.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def promote(model: str, alias: str, as_json: bool) -> None:
    """Point an alias at a registered version.

    MODEL is NAME/VERSION. It must load, but it is not compared with the alias's holder.
    """
    reference = Reference.parse(model)
    if not (reference.version or reference.alias):
        raise InvalidArgument(
            f"model: got {model!r}, want a version too, such as {reference.name}/1"
        )

    from tailwise.registry import Registry
    from tailwise.sources import open_registered

    registry = Registry()
    policy = open_registered(registry, reference)
    name, version = policy.name, policy.version
    previous = registry.set_alias(name, version, alias)
    if as_json:
        result = {"name": name, "version": version, "alias": alias, "previous_version": previous}
        click.echo(json.dumps(result))
    else:
        was = f" It was version {previous}." if previous else ""
        click.echo(f"models:/{name}@{alias} is now version {version}.{was}")
