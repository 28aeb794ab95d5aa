"""All of `tailwise serve`, from claiming the port to the last worker's exit."""

import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from threading import Event, Thread

from tailwise.errors import InvalidArgument
from tailwise.server.settings import Settings
from tailwise.supervisor.follower import Follower
from tailwise.supervisor.lineup import Slot
from tailwise.supervisor.pool import Pool
from tailwise.supervisor.security import Access
from tailwise.supervisor.stage import Stage
from tailwise.supervisor.terms import Accepted
from tailwise.supervisor.trial import Trial

_log = logging.getLogger(__name__)
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def run(
    slots: Sequence[Slot],
    settings: Settings,
    access: Access,
    accepted: Sequence[Accepted],
    poll_seconds: float,
    environment: dict[str, str],
    other_addresses: dict[str, str],
) -> None:
    """Ends with SystemExit(0) at a signal. The main slots come first."""
    for number in _SIGNALS:
        # Under nohup, a closing terminal is not meant to end it.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit)
    pool, stopping = Pool(settings, environment), Event()
    try:
        stage = Stage(pool)
        followers = [Follower(slot, stage, settings) for slot in slots]
        with closing(Trial(settings, pool.preload)) as trial:
            for slot, follower in zip(slots, followers, strict=True):
                if slot.beside and slot.beside not in stage.lineup.leaders:
                    raise InvalidArgument(
                        f"--{slot.role}: {slot.beside} is not among the models served. "
                        f"Add one, such as models:/{slot.beside}@champion."
                    )
                follower.begin(trial, accepted)
        stage.open()
        for follower in followers:
            Thread(target=follower.follow, args=[poll_seconds, stopping], daemon=True).start()
        Thread(target=access.follow, args=[pool.secure, stopping], daemon=True).start()
        held = [f"{release.name}/{release.version}" for release in stage.lineup.releases]
        address = settings.addresses[0]
        _log.info("ready", extra={"models": held, "address": address, **other_addresses})
        print(f"Serving {', '.join(held)} on {address}", file=sys.stderr, flush=True)
        # Not for ever: a signal that another thread catches is handled only when this one wakes.
        while not stopping.wait(0.2):
            pass
    except SystemExit:
        _log.info("draining")
        raise
    finally:
        stopping.set()
        pool.stop()


def _exit(number: int, frame: object) -> None:
    # A second signal must not cut the drain short.
    for each in _SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(0)
