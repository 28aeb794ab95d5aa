"""Opens a client's connection: its TLS, its balancing and its retries."""

import json
import re
from ipaddress import ip_address

import grpc

from tailwise import credentials
from tailwise.credentials import File
from tailwise.errors import InvalidArgument
from tailwise.wire import SERVICE

# The server keeps no session, so any call may be sent again, to any replica.
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{"service": SERVICE}],
            "retryPolicy": {
                "maxAttempts": 3,
                "initialBackoff": "0.05s",
                "maxBackoff": "1s",
                "backoffMultiplier": 2,
                "retryableStatusCodes": ["UNAVAILABLE"],
            },
        }
    ],
    "healthCheckConfig": {"serviceName": SERVICE},
}
_OPTIONS = {
    # A batch's distributions soon pass gRPC's default cap of 4 MiB.
    "grpc.max_receive_message_length": -1,
    "grpc.service_config": json.dumps(_SERVICE_CONFIG),
    "grpc.per_rpc_retry_buffer_size": 2**26,
    # By default a client stays away from a restarted server for up to two minutes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # Or all clients in a process would share one connection, and so one worker.
    "grpc.use_local_subchannel_pool": 1,
}


def open_channel(
    address: str,
    has_token: bool,
    tls: bool | None,
    ca: File | None,
    cert: File | None,
    key: File | None,
) -> grpc.Channel:
    has_files = any(file is not None for file in (ca, cert, key))
    if tls is False and has_files:
        raise InvalidArgument("TLS is turned off, and yet a certificate is given. Drop one.")
    if tls is None:
        # A token leaves this machine in the clear only where the caller says so.
        tls = has_files or (has_token and not _is_loopback(address))
    if not tls:
        return grpc.insecure_channel(address, list(_OPTIONS.items()))
    identity = (None, None) if cert is key is None else credentials.read_identity(cert, key)
    authority = None if ca is None else credentials.read_authority(ca)
    secured = grpc.ssl_channel_credentials(authority, *identity)
    return grpc.secure_channel(address, secured, list(_OPTIONS.items()))


def _is_loopback(address: str) -> bool:
    host = re.sub(r"^dns:///|:\d+$", "", address).strip("[]")
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
