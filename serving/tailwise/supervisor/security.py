"""From the words of `tailwise serve` to who may call it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tailwise import credentials
from tailwise.errors import InvalidArgument
from tailwise.server.settings import Security
from tailwise.supervisor.ports import Address

# A shorter one could be guessed, since wrong guesses are not slowed.
SHORTEST_TOKEN = 16

_log = logging.getLogger(__name__)


def security_for(
    hosts: Sequence[Address],
    certificate: Path | None,
    key: Path | None,
    client_authority: Path | None,
    token_file: Path | None,
    no_auth: bool,
) -> Security:
    if client_authority and not (certificate or key):
        raise InvalidArgument("--tls-client-ca needs the server's own --tls-cert and --tls-key")
    security = Security(
        identity=credentials.read_identity(certificate, key) if certificate or key else None,
        client_authority=credentials.read_authority(client_authority) if client_authority else None,
        tokens=tuple(credentials.given_tokens(token_file)),
    )
    if any(len(token) < SHORTEST_TOKEN for token in security.tokens):
        _log.warning("a token is short enough to guess", extra={"fix": "openssl rand -hex 32"})
    authenticates = bool(security.tokens or security.client_authority)
    exposed = not all(host.is_loopback for host in hosts)
    if no_auth and authenticates:
        raise InvalidArgument("--no-auth goes with neither a token nor --tls-client-ca. Drop one.")
    if exposed and not (authenticates or no_auth):
        raise InvalidArgument(
            f"anyone who can reach {hosts[0]} could call this server. Give it a token "
            f"(--auth-token-file or {credentials.TOKEN_VARIABLE}) or client certificates "
            "(--tls-client-ca). Or say that you mean it, with --no-auth or TAILWISE_NO_AUTH=1."
        )
    if exposed and security.tokens and not security.identity:
        _log.warning("tokens travel in the clear", extra={"fix": "add --tls-cert and --tls-key"})
    return security
