"""Closes a caller's connection. grpcio has no other way to drop a reply that is not being read."""

import logging
import socket
from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import unquote

import psutil

_log = logging.getLogger(__name__)


def hang_up(peers: Collection[str]) -> None:
    """Each is as gRPC writes it, such as ipv4:10.0.0.1:4321 or ipv6:%5B::1%5D:4321."""
    wanted = {_plain(*unquote(peer).partition(":")[2].rsplit(":", 1)) for peer in peers}
    for each in psutil.Process().net_connections("tcp") if wanted else ():
        if each.raddr and _plain(*each.raddr) in wanted:
            with suppress(OSError), socket.fromfd(each.fd, each.family, each.type) as copy:
                # gRPC may have closed it since, and given its number to another.
                if _plain(*copy.getpeername()[:2]) in wanted:
                    copy.shutdown(socket.SHUT_RDWR)
                    _log.warning("connection closed for not reading", extra={"peer": each.raddr.ip})


def _plain(host: str, port: int | str) -> tuple[IPv4Address | IPv6Address, int]:
    address = ip_address(host.strip("[]").partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address, int(port)
