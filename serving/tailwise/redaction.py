"""Takes credentials out of text and arguments that are about to be shown or stored."""

import re
from collections.abc import Callable
from typing import Any

MASK = "***"
# An argument may name a variable in place of a secret. The name is no secret.
VARIABLE = re.compile(r"\$\{env:(\w+)\}")
# A shorter one would be found inside ordinary words and numbers.
SHORTEST_CONCEALED = 4

_WORDS = "pass(?:word|wd|phrase)|pwd|secret|token|credentials?|(?:api|access|account|private)_?key"
# Neither takes a quote or a backslash, so JSON stays whole.
_USER = re.compile(r"(?<=://)[^\s\\\"]+@")
_PARAMETER = re.compile(rf"(?i)([?&;][\w-]*(?:{_WORDS}|key|sig|signature)=)([^&;\s\\\"]+)")
# In each of these, the second group is the secret.
_WITHIN_ARGUMENT = [
    # user:password@ in a URI. After a port, an @ lies in the query, or on the web in the path.
    re.compile(r"((?!https?://[^:/]*:\d+/)\b\w+://[^:/\s]*:)(?!\d+/[^@]*\?)((?:(?!://).)+)(?=@)"),
    # A token in the place of a user.
    re.compile(r"(https?://)([^:/@\s]+)(?=@[^@]*$)"),
    # The same with no scheme, before a host and its port or path.
    re.compile(r"(^[\w.-]+:)([^/\s]\S*)(?=@[\w.-]+[:/(])"),
    re.compile(rf"(?i)([?&](?:[\w-]*(?:{_WORDS}|signature)|key|sig)=)([^&\s]+)"),
    # A connection string, such as host=db password=...
    re.compile(rf"""(?i)((?:^|[\s;,])[\w-]*(?:{_WORDS}) *= *)('.*?'|".*?"|\{{.*?\}}|[^;\s]+)"""),
]
_SECRET_NAME = re.compile(rf"(?i)(?:{_WORDS}|secret_?key|authorization|^auth|^(?:db_?)?pass)$")
_PASSWORD_NAME = re.compile(r"(?i)(?:password|passwd|pwd|pass)$")
# Under `token` or `secret`, these are more likely a ticker or a game's number.
_TOO_PLAIN = re.compile(r"[A-Z]{2,6}|-?[\d.]{1,5}")

# The secrets that this process has handed to an environment, whose errors may quote them.
_concealed: set[str] = set()


def without_secrets(text: str) -> str:
    """Those that a URI holds, before its host or in its query, and any that were concealed."""
    for secret in sorted(_concealed, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _PARAMETER.sub(rf"\1{MASK}", _USER.sub(f"{MASK}@", text))


def redacted(data: Any) -> Any:
    """Plain data, with a mask on each secret: one in a URI, or under a name such as `password`."""
    return _with_secrets_replaced(data, "", lambda secret: MASK)


def secrets_in(data: Any) -> list[str]:
    """What `redacted` would mask. In data that is redacted already, those are the masks."""
    found: list[str] = []

    def note(secret: str) -> str:
        found.append(secret)
        return secret

    _with_secrets_replaced(data, "", note)
    return found


def conceal(*secrets: str) -> None:
    """From now on, `without_secrets` masks these wherever they stand."""
    _concealed.update(secret for secret in secrets if len(secret) >= SHORTEST_CONCEALED)


def _with_secrets_replaced(data: Any, name: str, replace: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        # All that stands under a name such as `credentials` is secret.
        secret = _is_secret_name(name)
        return {
            key: _with_secrets_replaced(part, name if secret else str(key), replace)
            for key, part in data.items()
        }
    if isinstance(data, list | tuple):
        return [_with_secrets_replaced(part, name, replace) for part in data]
    if data is None or isinstance(data, bool):
        return data

    def masked(secret: str) -> str:
        return secret if not secret or VARIABLE.search(secret) else replace(secret)

    plain = _TOO_PLAIN.fullmatch(str(data)) and not _PASSWORD_NAME.search(name)
    if _is_secret_name(name) and not (plain or VARIABLE.search(str(data))):
        return masked(str(data))
    for pattern in _WITHIN_ARGUMENT if isinstance(data, str) else ():
        data = pattern.sub(lambda match: match[1] + masked(match[2]), data)
    return data


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.replace("-", "_")))
