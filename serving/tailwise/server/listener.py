"""Puts the servicer on its sockets, with health and reflection, and takes it off again."""

import asyncio
import logging
from collections.abc import Callable, Iterable

import grpc
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection

from tailwise.errors import Unavailable
from tailwise.server import inference
from tailwise.server.catalog import Catalog
from tailwise.server.core import Core, Handler
from tailwise.server.inference.servicer import InferenceServicer
from tailwise.server.servicer import PolicyServicer
from tailwise.server.settings import Security, Settings
from tailwise.server.standard import REQUEST_BYTES, Health, Reflection
from tailwise.server.tls import Certificates
from tailwise.wire import SERVICE

# After the last reply, for it to arrive and for clients that watch health to move on.
LINGER_SECONDS = 0.5
# What a stream may send ahead of what has been read.
WINDOW_BYTES = 64 * 2**10
# Calls that grpcio holds before Python has seen them. Past this it cancels them itself.
BACKLOG = 10_000

_log = logging.getLogger(__name__)


class Listener:
    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self.core = Core(catalog, settings.limits)
        self._settings = settings
        self._health = Health(self.core)
        self._certificates = Certificates(settings.security)
        self._servers: list[grpc.aio.Server] = []

    async def start(self) -> None:
        settings, core = self._settings, self.core
        await self.secure(settings.security)
        guards = [] if settings.security.tokens is None else [core.tokens]
        checks = {health.SERVICE_NAME: self._health.handlers()}
        services = {
            SERVICE: PolicyServicer(core).handlers(),
            inference.SERVICE: InferenceServicer(core).handlers(),
            **checks,
            reflection.SERVICE_NAME: Reflection(core).handlers(),
        }
        server = grpc.aio.server(interceptors=guards, options=_options(settings))
        await self._open(server, services, settings.addresses, self._certificates.credentials)
        if settings.health_addresses:
            server = grpc.aio.server(options=_options(settings, REQUEST_BYTES))
            plain = grpc.insecure_server_credentials
            await self._open(server, checks, settings.health_addresses, plain)

    async def secure(self, security: Security) -> None:
        self._certificates.security = security
        self.core.tokens.accept(security.tokens or ())
        await self._health.report(serving=not security.expired)

    async def drain(self) -> None:
        await self._health.shut_down()
        if unfinished := await self.core.close(self._settings.drain_seconds):
            _log.warning("calls cut off", extra={"calls": unfinished})
        await asyncio.sleep(LINGER_SECONDS)

    async def _open(
        self,
        server: grpc.aio.Server,
        services: dict[str, dict[str, Handler]],
        addresses: Iterable[str],
        credentials: Callable[[], grpc.ServerCredentials],
    ) -> None:
        # Not as registered methods: each of those makes every call to any method dearer.
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*service) for service in services.items()]
        )
        for address in addresses:
            try:
                server.add_secure_port(address, credentials())
            except RuntimeError:
                raise Unavailable(
                    f"cannot listen on {address}: the port is in use, or gRPC cannot use the key"
                ) from None
        await server.start()
        self._servers.append(server)


def _options(settings: Settings, request_bytes: int | None = None) -> list[tuple[str, int]]:
    limits = settings.limits
    options = {
        # On by default, it would let any other gRPC server share the port in silence.
        "grpc.so_reuseport": settings.workers > 1,
        "grpc.max_receive_message_length": request_bytes or limits.request_bytes,
        # Room to be refused in. Past it, a connection's calls wait in its own client.
        "grpc.max_concurrent_streams": limits.streams + 2 * limits.queue,
        # This would reset calls that keep within the line above, as UNAVAILABLE.
        "grpc.http.overload_protection": False,
        "grpc.server.max_pending_requests": BACKLOG,
        "grpc.server.max_pending_requests_hard_limit": BACKLOG,
        # Probing would widen every stream's window to megabytes.
        "grpc.http2.bdp_probe": False,
        "grpc.http2.lookahead_bytes": WINDOW_BYTES,
        # A client's pings are accepted at any rate. Ours find dead peers, which hold streams.
        "grpc.http2.max_ping_strikes": 0,
        "grpc.keepalive_permit_without_calls": True,
        "grpc.keepalive_time_ms": 60_000,
    }
    if settings.connection_seconds:
        options["grpc.max_connection_age_ms"] = round(1000 * settings.connection_seconds)
    return [(name, int(value)) for name, value in options.items()]
