"""A lock on a registered model, made of its tags, since MLflow has no compare-and-swap.

Each contender sets a tag of its own, and then reads them all. It has the lock if its tag is the
only one. Of two that both set a tag, the later reader sees both, so they cannot both have it. No
key is used twice, so removing a dead process's tag can never remove a live one's.
"""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from random import SystemRandom

from tailwise.errors import FailedPrecondition, TailwiseError
from tailwise.registry import Registry

LOCK = "tailwise.lock."
# A tag that stays for so long is a dead process's. Each contender times that itself, so that no
# two machines' clocks need agree. A live one holds the lock for about ten calls to MLflow.
LEASE_SECONDS = 120.0
# The longest pause between tries. It is drawn afresh, so that contenders fall out of step.
PAUSE_SECONDS = 0.5
NOTICE_SECONDS = 5.0

_log = logging.getLogger(__name__)


@contextmanager
def locked(registry: Registry, name: str) -> Iterator[Callable[[], None]]:
    """It gives a check to call before a write, which fails if the process stalled until now."""
    # When each other contender's tag was first seen.
    seen: dict[str, float] = {}
    began, noticed = time.monotonic(), False
    while True:
        if not _rivals(registry, name, seen):
            claimed = time.monotonic()
            with _claim(registry, name) as key:
                if _claims(registry, name) == {key}:
                    yield partial(_confirm, registry, name, key, claimed)
                    return
        if not noticed and (noticed := time.monotonic() - began > NOTICE_SECONDS):
            _log.warning(
                "Waiting for another promotion of %s. If it crashed, its lock ends within %d s.",
                name,
                LEASE_SECONDS,
            )
        # Not the global generator, which an environment may have seeded alike in each contender.
        time.sleep(SystemRandom().uniform(0, PAUSE_SECONDS))


def _claims(registry: Registry, name: str) -> set[str]:
    return {key for key in registry.model(name).tags if key.startswith(LOCK)}


def _rivals(registry: Registry, name: str, seen: dict[str, float]) -> set[str]:
    """Those whose leases have ended are removed."""
    keys, now = _claims(registry, name), time.monotonic()
    ended = {key for key in keys if now - seen.setdefault(key, now) > LEASE_SECONDS}
    with registry.explained():
        for key in ended:
            registry.client.delete_registered_model_tag(name, key)
    return keys - ended


@contextmanager
def _claim(registry: Registry, name: str) -> Iterator[str]:
    key = LOCK + secrets.token_hex(16)
    try:
        with registry.explained():
            registry.client.set_registered_model_tag(name, key, '{"format_version":1}')
        yield key
    finally:
        # If this fails, the lease ends the claim.
        with suppress(TailwiseError), registry.explained():
            registry.client.delete_registered_model_tag(name, key)


def _confirm(registry: Registry, name: str, key: str, claimed: float) -> None:
    """Half of the lease is left for the writes. The clock alone would miss a machine's sleep."""
    if key not in _claims(registry, name) or time.monotonic() - claimed > LEASE_SECONDS / 2:
        raise FailedPrecondition(
            f"the lock on {name} was held for too long to be sure of, so its alias was not moved. "
            "Run it again."
        )
