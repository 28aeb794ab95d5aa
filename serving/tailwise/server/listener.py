"""Puts the servicer on a socket, with health and reflection, until a signal stops it."""

import asyncio
import signal
from collections.abc import Callable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tailwise.errors import Unavailable
from tailwise.server.catalog import Catalog
from tailwise.server.servicer import PolicyServicer
from tailwise.v1 import policy_pb2, policy_pb2_grpc
from tailwise.wire import MAX_REQUEST_BYTES

SERVICE = policy_pb2.DESCRIPTOR.services_by_name["PolicyService"].full_name
GRACE_SECONDS = 5


async def listen(catalog: Catalog, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """`on_ready` gets the address, with the port that was chosen if `port` is 0."""
    server = grpc.aio.server(
        options=[
            # By default a second server would share a busy port in silence.
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
        ]
    )
    policy_pb2_grpc.add_PolicyServiceServicer_to_server(PolicyServicer(catalog), server)
    status = health.aio.HealthServicer()
    await status.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    services = [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(services, server)

    host = f"[{host.strip('[]')}]" if ":" in host else host
    try:
        port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        raise Unavailable(
            f"cannot listen on {host}:{port}: the port is in use, or the host is not this "
            "machine's. Choose another --port or --host."
        ) from None

    stopping = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    await server.start()
    on_ready(f"{host}:{port}")
    await stopping.wait()
    await status.enter_graceful_shutdown()
    await server.stop(GRACE_SECONDS)
