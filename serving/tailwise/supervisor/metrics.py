"""What the supervisor counts, and the endpoint that serves it with the workers' counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    disable_created_metrics,
    start_http_server,
)
from prometheus_client.multiprocess import MultiProcessCollector

from tailwise.errors import Unavailable
from tailwise.server.settings import METRICS_FOLDER
from tailwise.supervisor import ports

_registry = CollectorRegistry()

workers = Gauge("tailwise_workers", "Workers that answer calls.", registry=_registry)
worker_restarts = Counter("tailwise_worker_restarts", "Workers that died.", registry=_registry)
reloads = Counter(
    "tailwise_reloads",
    "New versions: `live` or `refused`.",
    ["model", "outcome"],
    registry=_registry,
)
source_up = Gauge(
    "tailwise_source_up", "Whether a source's last poll worked.", ["source"], registry=_registry
)
source_refused = Gauge(
    "tailwise_source_refused",
    "Versions that a source offers now, and that were refused.",
    ["source"],
    registry=_registry,
)
certificate_expiry = Gauge(
    "tailwise_certificate_expiry_timestamp_seconds",
    "When the certificate in use expires, in Unix time. It is 0 without TLS.",
    registry=_registry,
)
live = Gauge(
    "tailwise_model_info",
    "The versions behind each bare name: `main`, `canary` or `shadow`.",
    ["model", "version", "role"],
    registry=_registry,
)


@contextmanager
def exposed(host: ports.Address, port: int) -> Iterator[tuple[str, dict[str, str]]]:
    """Gives its address, and the environment that makes a worker count into shared files."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        scratch = TemporaryDirectory(prefix="tailwise-metrics-")
    except OSError:
        raise Unavailable(
            "metrics need a temporary folder that can be written to. Mount one, or set TMPDIR."
        ) from None
    with scratch as folder:
        MultiProcessCollector(_registry, folder)  # type: ignore[no-untyped-call]
        try:
            server, _ = start_http_server(port, str(host), _registry)
        except OSError as error:
            raise ports.refusal(host, port, error, "--metrics-port") from None
        yield ports.written(host, server.server_port), {METRICS_FOLDER: folder}
