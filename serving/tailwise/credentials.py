"""Reads tokens, certificates and keys. No error here quotes what a file holds."""

import os
import re
import ssl
from pathlib import Path

from tailwise.errors import InvalidArgument

File = str | os.PathLike[str]

TOKEN_VARIABLE = "TAILWISE_AUTH_TOKEN"


def is_token(text: str) -> bool:
    return bool(re.fullmatch(r"[!-~]{1,4096}", text))


def checked_token(token: str, place: str) -> str:
    if not is_token(token.strip()):
        raise InvalidArgument(
            f"{place}: want a token of printable ASCII with no spaces, and without `Bearer`. "
            "Make one with: openssl rand -hex 32"
        )
    return token.strip()


def given_tokens(file: File | None) -> list[str]:
    """One a line in the file, where `#` begins a comment; or else the one in the variable."""
    if file is None:
        token = os.environ.get(TOKEN_VARIABLE)
        # An empty one is a secret that failed to arrive, and must not open the server.
        return [] if token is None else [checked_token(token, TOKEN_VARIABLE)]
    return [checked_token(token, str(file)) for token in token_lines(file) or [""]]


def token_lines(file: File) -> list[str]:
    lines = map(str.strip, _read(file, "the token file").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_authority(file: File) -> bytes:
    """The certificates that a peer's must be signed by."""
    text = _read(file, "the CA file")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(Path(file).expanduser())
    except ssl.SSLError:
        raise InvalidArgument(f"{file} holds no certificate. Give a CA's, as PEM.") from None
    return text.encode()


def read_identity(certificate: File | None, key: File | None) -> tuple[bytes, bytes]:
    """The key, and its chain of certificates."""
    if certificate is None or key is None:
        raise InvalidArgument("a certificate and its key go together, and one is missing")
    pair = _read(key, "the key").encode(), _read(certificate, "the certificate").encode()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            Path(certificate).expanduser(), Path(key).expanduser(), password=""
        )
    except ssl.SSLError:
        raise InvalidArgument(
            f"{certificate} and {key} are not a certificate and its key. Give both as PEM, "
            "and the key with no password."
        ) from None
    return pair


def _read(file: File, role: str) -> str:
    try:
        return Path(file).expanduser().read_text("utf-8-sig")
    except OSError as error:
        # A user may have given the secret itself, in place of its file.
        place = f" {file}" if re.fullmatch(r"(?=.*[./])[^\n]{1,200}", str(file)) else ""
        raise InvalidArgument(f"cannot read {role}{place}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidArgument(f"{file} is not text. Save {role} as ASCII or UTF-8.") from None
