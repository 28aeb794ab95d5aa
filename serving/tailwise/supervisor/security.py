"""Who may call the server: by the words of `tailwise serve`, and as the files they name change."""

import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any

from cryptography import x509

from tailwise import credentials
from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.server.settings import Security
from tailwise.supervisor import metrics
from tailwise.supervisor.ports import Address

# A shorter one could be guessed, since wrong guesses are not slowed.
SHORTEST_TOKEN = 16
# Between looks at the files. It is not --poll-seconds, which may be set to hours.
POLL_SECONDS = 0.5

_log = logging.getLogger(__name__)


class Access:
    def __init__(
        self,
        hosts: Sequence[Address],
        certificate: Path | None,
        key: Path | None,
        client_authority: Path | None,
        token_file: Path | None,
        no_auth: bool,
    ) -> None:
        if client_authority and not (certificate or key):
            raise InvalidArgument("--tls-client-ca needs the server's own --tls-cert and --tls-key")
        # By the fields of Security. Each is followed alone, so one bad file holds up no other.
        self._followed: dict[str, _Files] = {}
        if certificate or key:
            self._followed["identity"] = _Files(_identity, certificate, key)
        if client_authority:
            self._followed["client_authority"] = _Files(_authority, client_authority)
        given = {field: files.read() for field, files in self._followed.items()}
        if token_file:
            self._followed["tokens"] = _Files(self._later_tokens, token_file)
        self.security = Security(
            tokens=tuple(credentials.given_tokens(token_file)) or None, **given
        )
        _check(self.security, hosts, no_auth)

    def follow(self, apply: Callable[[Security], None], stopping: Event) -> None:
        while self._followed and not stopping.wait(POLL_SECONDS):
            changes = {
                field: new
                for field, files in self._followed.items()
                if (new := files.changed()) not in (None, getattr(self.security, field))
            }
            security = self.security.model_copy(update=changes)
            if expiry := _expiry(security):
                metrics.certificate_expiry.set(expiry.timestamp())
                security = security.model_copy(update={"expired": expiry < datetime.now(UTC)})
            if security == self.security:
                continue
            apply(security)
            if changes:
                _log.info("credentials changed", extra={"changed": list(changes)})
            if security.expired and not self.security.expired:
                _log.error("certificate expired", extra={"fix": "replace its file"})
            self.security = security

    def _later_tokens(self, file: Path) -> tuple[str, ...]:
        """A bad line must not keep a revoked token alive, nor a line cut short become a token."""
        lines, known = credentials.token_lines(file), self.security.tokens or ()
        tokens = tuple(
            line
            for line in lines
            if line in known or (credentials.is_token(line) and len(line) >= SHORTEST_TOKEN)
        )
        if len(tokens) < max(len(lines), 1):
            error = (
                f"{len(tokens)} of the {len(lines)} tokens in {file} are in use. A new one needs "
                f"{SHORTEST_TOKEN} or more characters of printable ASCII, with no spaces."
            )
            _log.error("credentials refused", extra={"error": error})
        return tokens


class _Files:
    """Files that are read together. They count once they have stayed the same between two looks."""

    def __init__(self, read: Callable[..., Any], *paths: Path | None) -> None:
        self._read, self._paths = read, paths
        self._seen = self._taken = self._contents()
        self._refused: object = None

    def read(self) -> Any:
        return self._read(*self._paths)

    def changed(self) -> Any:
        """None if they are as they were, or are of no use. A certificate may become valid later."""
        before, self._seen = self._seen, self._contents()
        if self._seen != before or self._seen == self._taken:
            return None
        try:
            new = self.read()
        except TailwiseError as error:
            if self._refused != before:
                _log.error("credentials refused", extra={"error": str(error)})
            self._refused = before
            return None
        if self._contents() != before:
            return None
        self._taken, self._refused = before, None
        return new

    def _contents(self) -> list[bytes] | str:
        try:
            return [path.expanduser().read_bytes() for path in self._paths if path]
        except OSError as error:
            return str(error)


def _identity(certificate: Path | None, key: Path | None) -> tuple[bytes, bytes]:
    identity = credentials.read_identity(certificate, key)
    for each in _certificates(identity[1], certificate):
        begins, ends = each.not_valid_before_utc, each.not_valid_after_utc
        if not begins <= datetime.now(UTC) <= ends:
            raise InvalidArgument(
                f"{certificate} holds a certificate that is valid only from {begins:%F %T} to "
                f"{ends:%F %T} UTC, so clients would refuse it. Renew it, or check the clock."
            )
    return identity


def _authority(file: Path) -> bytes:
    authority = credentials.read_authority(file)
    if max(each.not_valid_after_utc for each in _certificates(authority, file)) < datetime.now(UTC):
        raise InvalidArgument(f"every certificate in {file} has expired. Renew the CA's.")
    return authority


def _certificates(pem: bytes, file: Path | None = None) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise InvalidArgument(f"{file} holds a damaged certificate. Copy it again.") from None


def _expiry(security: Security) -> datetime | None:
    """A chain needs all of its certificates. Of the CAs, one is enough."""
    if security.identity is None:
        return None
    ends = [each.not_valid_after_utc for each in _certificates(security.identity[1])]
    if authority := security.client_authority:
        ends.append(max(each.not_valid_after_utc for each in _certificates(authority)))
    return min(ends)


def _check(security: Security, hosts: Sequence[Address], no_auth: bool) -> None:
    if any(len(token) < SHORTEST_TOKEN for token in security.tokens or ()):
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
