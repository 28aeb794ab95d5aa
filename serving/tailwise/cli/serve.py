"""`tailwise serve`."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from tailwise.cli.options import Command, Number

_PORT = click.IntRange(0, 65535)
_FILE = click.Path(path_type=Path)


def _option(name: str, help: str, **options: Any) -> Callable[[Command], Command]:
    return click.option(name, help=help, show_envvar=True, **options)


@click.command(context_settings={"auto_envvar_prefix": "TAILWISE", "show_default": True})
@click.argument("models", nargs=-1, required=True, envvar="TAILWISE_MODELS")
@_option("--host", "The address to listen on.", default="127.0.0.1")
@_option("--port", "0 picks a free one.", type=_PORT, default=50051)
@_option(
    "--workers",
    "Processes that answer calls.  [default: the CPUs that it is limited to, or 1; on cuda, 1]",
    type=click.IntRange(1, 256),
)
@_option(
    "--device",
    "cuda never falls back to the CPU.",
    type=click.Choice(["cpu", "cuda"]),
    default="cpu",
)
@_option("--canary", "Give an alias a share of the calls: stock@challenger=10%.", multiple=True)
@_option("--shadow", "Compare an alias with every answer: stock@challenger.", multiple=True)
@_option(
    "--accept-terms",
    "Callers are ready for this version's spaces, discount, horizon and objectives: stock/2.",
    multiple=True,
)
@_option("--poll-seconds", "Between looks at each source.", type=Number(0.01, 86400), default=1)
@_option("--cache-dir", "For the versions last served.  [default: the user's cache]", type=_FILE)
@_option("--cache-mib", "The most that it may hold.", type=click.IntRange(1), default=1024)
@_option("--tls-cert", "The server's certificate chain, as PEM.", type=_FILE)
@_option("--tls-key", "Its key.", type=_FILE)
@_option("--tls-client-ca", "Require client certificates that this CA signed.", type=_FILE)
@_option(
    "--auth-token-file",
    "Require one of these bearer tokens, one a line. TAILWISE_AUTH_TOKEN may hold one instead.",
    type=_FILE,
)
@_option("--no-auth", "Let anyone call, beyond loopback too.", is_flag=True)
@_option("--max-request-mib", "In one message.", type=click.IntRange(1, 2047), default=64)
@_option("--max-rows", "In one batch.", type=click.IntRange(1, 100_000), default=100_000)
@_option("--max-streams", "Open, in each worker.", type=click.IntRange(1, 10**6), default=1024)
@_option("--max-queue", "Calls under way, in each.", type=click.IntRange(1, 10**6), default=256)
@_option(
    "--max-memory-mib",
    "For all of a worker's calls together.  [default: 640, or ten times --max-request-mib if more]",
    type=click.IntRange(16),
)
@_option("--drain-seconds", "For open calls, at SIGTERM.", type=Number(0, 86400), default=25)
@_option(
    "--connection-seconds",
    "Ask clients to reconnect this often, so that they find new replicas.",
    type=Number(1, 86400),
)
@_option("--metrics-port", "Serve Prometheus metrics there.", type=_PORT)
@_option("--health-port", "Also answer health checks there, without TLS.", type=_PORT)
def serve(models: tuple[str, ...], **given: Any) -> None:
    """Serve models over gRPC, and follow them as they change.

    Each of MODELS is a folder, or a registry URI such as models:/stock@champion.
    TAILWISE_MODELS may list them instead, with spaces between.
    """
    from tailwise.server.settings import METRICS_FOLDER, Limits, Settings

    # Only the workers count into shared files, and into a folder of the server's own.
    os.environ.pop(METRICS_FOLDER, None)

    from platformdirs import user_cache_path

    from tailwise.server.logs import start_logging
    from tailwise.supervisor import metrics, ports
    from tailwise.supervisor.cache import Cache
    from tailwise.supervisor.pool import usual_workers
    from tailwise.supervisor.running import run
    from tailwise.supervisor.security import Access
    from tailwise.supervisor.slots import slots_for
    from tailwise.supervisor.terms import Accepted

    start_logging()
    given["workers"] = given["workers"] or usual_workers(given["device"])
    memory_mib = given["max_memory_mib"] or max(640, 10 * given["max_request_mib"])
    hosts, shared = ports.resolve(given["host"]), given["workers"] > 1
    guards = "tls_cert", "tls_key", "tls_client_ca", "auth_token_file", "no_auth"
    access = Access(hosts, *(given[name] for name in guards))
    accepted = list(map(Accepted.parse, given["accept_terms"]))
    folder = given["cache_dir"] or user_cache_path("tailwise")
    cache = Cache(folder.expanduser(), given["cache_mib"] * 2**20)
    with ExitStack() as stack:
        addresses = stack.enter_context(ports.claim(hosts, given["port"], shared, "--port"))
        health, environment, told = tuple[str, ...](), dict[str, str](), {}
        if (port := given["health_port"]) is not None:
            health = stack.enter_context(ports.claim(hosts, port, shared, "--health-port"))
            told["health"] = health[0]
        if (port := given["metrics_port"]) is not None:
            told["metrics"], environment = stack.enter_context(metrics.exposed(hosts[0], port))
        settings = Settings(
            limits=Limits(
                request_bytes=given["max_request_mib"] * 2**20,
                rows=given["max_rows"],
                streams=given["max_streams"],
                queue=given["max_queue"],
                memory_bytes=memory_mib * 2**20,
            ),
            security=access.security,
            addresses=addresses,
            health_addresses=health,
            **given,
        )
        slots = slots_for(models, given["canary"], given["shadow"], cache)
        run(slots, settings, access, accepted, given["poll_seconds"], environment, told)
