"""Finds the model that a command names: on the server, in a folder or in the registry."""

import re
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tailwise.cli.options import Command
from tailwise.names import URI_PREFIX

if TYPE_CHECKING:
    from tailwise.client import Client
    from tailwise.interface import Policy


class Connection(NamedTuple):
    """How to reach a server, apart from its address."""

    tls: bool | None
    tls_ca: Path | None
    tls_client_cert: Path | None
    tls_client_key: Path | None
    auth_token_file: Path | None

    def open(self, address: str, timeout: float = 30) -> "Client":
        """It closes when the command ends."""
        from tailwise.client import Client
        from tailwise.credentials import given_tokens

        client = Client(
            address,
            timeout=timeout,
            auth_token=next(iter(given_tokens(self.auth_token_file)), None),
            tls=self.tls,
            ca=self.tls_ca,
            cert=self.tls_client_cert,
            key=self.tls_client_key,
        )
        return click.get_current_context().with_resource(client)


server_option = click.option(
    "--server",
    default="localhost:50051",
    envvar="TAILWISE_SERVER",
    show_default=True,
    show_envvar=True,
)
_FILES = {
    "tls_ca": "The CA that signed the server's certificate.  [default: the public ones]",
    "tls_client_cert": "This client's certificate chain, for mutual TLS.",
    "tls_client_key": "Its key.",
    "auth_token_file": "Holds the bearer token. TAILWISE_AUTH_TOKEN may hold it instead.",
}


def connection_options(command: Command) -> Command:
    """The command gets them as one argument, `connection`."""

    @wraps(command)
    def gathered(**given: Any) -> None:
        connection = Connection(*map(given.pop, Connection._fields))
        command(connection=connection, **given)

    for name, text in reversed(_FILES.items()):
        click.option(
            f"--{name.replace('_', '-')}",
            type=click.Path(path_type=Path),
            envvar=f"TAILWISE_{name.upper()}",
            show_envvar=True,
            help=text,
        )(gathered)
    return click.option(
        "--tls/--no-tls",
        default=None,
        envvar="TAILWISE_TLS",
        show_envvar=True,
        help="[default: on with a certificate, or with a token beyond loopback]",
    )(gathered)


def open_model(model: str, server: str, connection: Connection) -> "Policy":
    on_server = "/" not in model or (
        re.fullmatch(r"\w[^/]*/\d+", model) and not Path(model).is_dir()
    )
    if model.startswith(URI_PREFIX) or not on_server:
        from tailwise.sources import load

        return load(model)
    return connection.open(server).policy(model)
