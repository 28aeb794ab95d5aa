"""Turns one source's offers into releases, and keeps account of those that it refuses."""

import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from tailwise.bundle import naming
from tailwise.compatibility import differences
from tailwise.errors import BadBundle, TailwiseError
from tailwise.supervisor import metrics
from tailwise.supervisor.releases import Offer, Release
from tailwise.supervisor.terms import advice
from tailwise.supervisor.trial import Trial

# A bad bundle is tried again after this long, since its upload may have been under way. One that
# could not be downloaded is tried at each poll.
RETRY_SECONDS = 60

_log = logging.getLogger(__name__)


class Refusal(NamedTuple):
    name: str
    error: TailwiseError
    until: float


def breakage(live: Release, candidate: Release) -> BadBundle | None:
    if faults := differences(live.bundle.manifest, candidate.bundle.manifest):
        return BadBundle(
            f"it would break the callers of version {live.version}: {faults}. Serve it "
            f"under another name; or, once the callers are ready, {advice(candidate, live)}."
        )
    return None


class Vetter:
    def __init__(self, source: str) -> None:
        self._source = source
        # By each offer's identity.
        self.refusals: dict[tuple[str, str, str], Refusal] = {}

    def vet(self, offer: Offer, live: Release | None, trial: Trial) -> Release | None:
        refusal = self.refusals.get(offer.identity)
        if refusal and time.monotonic() < refusal.until:
            return None
        try:
            with naming(offer.place):
                release = Release(*offer.identity, offer.fetch())
                if live and (fault := breakage(live, release)):
                    raise fault
                trial.check(release)
        except TailwiseError as error:
            self.refuse(offer, error)
            return None
        return release

    def refuse(self, offer: Offer, error: TailwiseError) -> None:
        if offer.identity not in self.refusals:
            about = {"source": self._source, "model": offer.name, "version": offer.version}
            _log.error("version refused", extra=about | {"error": str(error)})
            metrics.reloads.labels(offer.name, "refused").inc()
        # A copy, since the error's traceback holds the bundle.
        until = time.monotonic() + RETRY_SECONDS * isinstance(error, BadBundle)
        self.refusals[offer.identity] = Refusal(offer.name, type(error)(str(error)), until)

    def keep_refusals_of(self, offers: Sequence[Offer]) -> None:
        offered = {offer.identity for offer in offers}
        self.refusals = {key: refusal for key, refusal in self.refusals.items() if key in offered}
        metrics.source_refused.labels(self._source).set(len(self.refusals))
