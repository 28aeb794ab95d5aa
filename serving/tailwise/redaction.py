"""Takes credentials out of text that is about to be shown or stored."""

import re

# Neither takes a quote or a backslash, so JSON stays whole.
_USER = re.compile(r"(?<=://)[^\s\\\"]+@")
_PARAMETER = re.compile(
    r"(?i)([?&;][\w-]*(?:password|pwd|secret|token|key|sig|signature|credential)=)[^&;\s\\\"]+"
)


def without_secrets(text: str) -> str:
    """Those that a URI holds: before its host, or in its query."""
    return _PARAMETER.sub(r"\1***", _USER.sub("***@", text))
