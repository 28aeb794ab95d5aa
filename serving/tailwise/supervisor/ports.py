"""Claims a port, so that the workers share it with each other and with no other server."""

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import IPv4Address, IPv6Address, ip_address

from tailwise.errors import InvalidArgument, Unavailable

Address = IPv4Address | IPv6Address


def resolve(host: str) -> list[Address]:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InvalidArgument(
            f"--host: got {host!r:.80}, want an address of this machine, such as 127.0.0.1"
        ) from None
    return sorted({ip_address(entry[4][0]) for entry in found}, key=lambda ip: (ip.version, ip))


@contextmanager
def claim(hosts: list[Address], port: int, shared: bool, flag: str) -> Iterator[tuple[str, ...]]:
    """Gives the addresses to listen on, with the port that was chosen if `port` is 0."""
    with ExitStack() as held:
        addresses = list[str]()
        for host in hosts:
            try:
                # With no SO_REUSEPORT, this fails beside any listener, even one that would share.
                with _socket(host) as probe:
                    _bind(probe, host, port)
                    probe.listen()
                    port = probe.getsockname()[1]
                if shared:
                    _hold(held.enter_context(_socket(host)), host, port)
            except OSError as error:
                # `localhost` may also name ::1, on a machine with no IPv6.
                if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT) and addresses:
                    continue
                raise refusal(host, port, error, flag) from None
            addresses.append(written(host, port))
        yield tuple(addresses)


def written(host: Address, port: int) -> str:
    return f"[{host}]:{port}" if host.version == 6 else f"{host}:{port}"


def refusal(host: Address, port: int, error: OSError, flag: str) -> Unavailable:
    cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
    return Unavailable(
        f"cannot listen on {written(host, port)}: {cause}. Choose another {flag} or --host."
    )


def _socket(host: Address) -> socket.socket:
    # gRPC takes either wildcard to mean both families.
    both = host.is_unspecified and socket.has_dualstack_ipv6()
    opened = socket.socket(socket.AF_INET6 if both or host.version == 6 else socket.AF_INET)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if both:
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    return opened


def _bind(opened: socket.socket, host: Address, port: int) -> None:
    opened.bind(("" if host.is_unspecified else str(host), port))


def _hold(holder: socket.socket, host: Address, port: int) -> None:
    """It takes no calls. It makes another Tailwise's probe fail, even while no worker is up."""
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    _bind(holder, host, port)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
