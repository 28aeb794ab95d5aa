"""`tailwise models`."""

import json

import click

from tailwise.cli.options import json_option
from tailwise.names import Reference


@click.command()
@click.argument("name", required=False)
@json_option
def models(name: str | None, as_json: bool) -> None:
    """List the registry's versions, with their aliases and results."""
    from tailwise.promotion.listing import listing
    from tailwise.promotion.text import listing_text
    from tailwise.registry import Registry

    name = Reference.parse(name).name if name else None
    versions = listing(registry := Registry(), name)
    if as_json:
        click.echo(json.dumps([version.model_dump(mode="json") for version in versions]))
    else:
        click.echo(listing_text(versions) if versions else f"No versions in {registry.location}.")
