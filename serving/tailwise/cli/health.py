"""`tailwise health`."""

import click

from tailwise.cli.opening import Connection, connection_options, server_option

TIMEOUT_SECONDS = 3


@click.command()
@server_option
@connection_options
def health(server: str, connection: Connection) -> None:
    """Ask whether a server is ready. The exit status is 0 only if it is."""
    connection.open(server, TIMEOUT_SECONDS).check_health()
    click.echo("SERVING")
