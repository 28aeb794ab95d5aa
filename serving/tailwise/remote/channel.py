"""Opens a client's connection: its TLS, its balancing, its keepalive and its retries."""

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
    # A replica that falls silent closes no connection, and would keep its share of the calls.
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 5000,
    "grpc.http2.ping_timeout_ms": 5000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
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
    local = _is_this_machine(address)
    # A proxy would reach its own machine, and not this one.
    options = [*_OPTIONS.items(), ("grpc.enable_http_proxy", int(not local))]
    if tls is None:
        # A token leaves this machine in the clear only where the caller says so.
        tls = has_files or (has_token and not local)
    if not tls:
        return grpc.insecure_channel(address, options)
    identity = (None, None) if cert is key is None else credentials.read_identity(cert, key)
    authority = None if ca is None else credentials.read_authority(ca)
    secured = grpc.ssl_channel_credentials(authority, *identity)
    return grpc.secure_channel(address, secured, options)


def _is_this_machine(address: str) -> bool:
    """`ipv4:` and `ipv6:` begin a list of addresses."""
    listed = re.sub(r"^(dns|ipv4|ipv6):(///)?(?!\d+$)", "", address).split(",")
    return all(_is_loopback(re.sub(r":\d+$", "", each).strip("[]")) for each in listed)


def _is_loopback(host: str) -> bool:
    try:
        # A server prints the wildcard that it listens on, and to connect to that is to stay here.
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
