"""Finds the model that a command names: on the server, in a folder or in the registry."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailwise.names import URI_PREFIX

if TYPE_CHECKING:
    from tailwise.interface import Policy

server_option = click.option(
    "--server",
    default="localhost:50051",
    envvar="TAILWISE_SERVER",
    show_default=True,
    show_envvar=True,
)


def open_model(model: str, server: str) -> "Policy":
    on_server = "/" not in model or (
        re.fullmatch(r"\w[^/]*/\d+", model) and not Path(model).is_dir()
    )
    if model.startswith(URI_PREFIX) or not on_server:
        from tailwise.sources import load

        return load(model)
    from tailwise.client import Client

    return click.get_current_context().with_resource(Client(server)).policy(model)
