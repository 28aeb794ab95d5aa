"""`tailwise serve`."""

from typing import Literal

import click


@click.command(context_settings={"auto_envvar_prefix": "TAILWISE", "show_default": True})
@click.argument("models", nargs=-1, required=True, envvar="TAILWISE_MODELS")
@click.option("--host", default="127.0.0.1", show_envvar=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=50051,
    show_envvar=True,
    help="0 picks a free one.",
)
@click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"]),
    default="cpu",
    show_envvar=True,
    help="cuda never falls back to the CPU.",
)
def serve(models: tuple[str, ...], host: str, port: int, device: Literal["cpu", "cuda"]) -> None:
    """Serve models over gRPC.

    Each of MODELS is a folder, or a registry URI such as models:/stock@champion.
    TAILWISE_MODELS may list them instead, with spaces between.
    """
    import asyncio

    from tailwise.server.catalog import Catalog
    from tailwise.server.listener import listen
    from tailwise.sources import load_all

    catalog = Catalog(policy for source in models for policy in load_all(source, device))

    def announce(address: str) -> None:
        held = ", ".join(f"{policy.name}/{policy.version}" for policy in catalog.policies)
        click.echo(f"Serving {held} on {address}", err=True)

    asyncio.run(listen(catalog, host, port, announce))
