"""Keeps the server on what one source holds, as far as that passes its checks."""

import logging
from collections.abc import Sequence
from contextlib import closing
from threading import Event

from tailwise.errors import BadBundle, NotFound, TailwiseError
from tailwise.server import memory
from tailwise.server.settings import Settings
from tailwise.supervisor import metrics
from tailwise.supervisor.lineup import Slot
from tailwise.supervisor.releases import Offer, Release
from tailwise.supervisor.stage import Stage
from tailwise.supervisor.terms import Accepted, TermsChanged, settle
from tailwise.supervisor.trial import Trial
from tailwise.supervisor.vetting import Vetter, breakage

# Each offer, with its release if it has passed.
Vetted = dict[Offer, Release | None]

_log = logging.getLogger(__name__)


class Follower:
    def __init__(self, slot: Slot, stage: Stage, settings: Settings) -> None:
        self._slot, self._source, self._stage, self._settings = slot, slot.source, stage, settings
        self._vetter = Vetter(slot.source.label)
        self._held: list[Release] = []
        self._failing = False

    def begin(self, trial: Trial, accepted: Sequence[Accepted]) -> None:
        """A main source must give a good version of each of its names, or have one cached."""
        try:
            vetted = self._vet(self._source.offers(), trial)
            self._hold(
                self._settled(vetted, accepted, trial) if self._slot.role == "main" else vetted
            )
            for name, error, _ in self._vetter.refusals.values():
                if not _leader(self._held, name):
                    raise error
            self._report(None)
        except (NotFound, TermsChanged):
            raise
        except TailwiseError as error:
            if cached := self._source.remembered():
                self._hold(self._vet(cached, trial))
            if self._slot.role == "main" and not (cached and self._held):
                raise
            self._report(None if isinstance(error, BadBundle) else error)
            for release in self._held:
                _log.warning("serving from the cache", extra=self._about(release))

    def follow(self, seconds: float, stopping: Event) -> None:
        while not stopping.wait(seconds):
            try:
                with closing(Trial(self._settings)) as trial:
                    vetted = self._vet(self._source.offers(), trial)
                self._hold_or_refuse(vetted)
            except Exception as error:  # Each artifact store's library raises its own kinds.
                self._report(error)
            else:
                self._report(None)

    def _vet(self, offers: Sequence[Offer], trial: Trial) -> Vetted:
        held = {release.identity: release for release in self._held}
        return {
            offer: held.get(offer.identity) or self._vetter.vet(offer, self._live(offer), trial)
            for offer in offers
        }

    def _settled(self, vetted: Vetted, accepted: Sequence[Accepted], trial: Trial) -> Vetted:
        """Refuses what the last run would have refused, and goes on with that run's version."""
        settled = vetted.copy()
        for name in {release.name for release in vetted.values() if release}:
            good = {offer: found for offer, found in vetted.items() if found and found.name == name}
            chosen, standard = settle(self._source, list(good.values()), accepted)
            for offer, release in good.items():
                if release is chosen:
                    break
                settled[offer] = None
                error = breakage(standard, release) or breakage(chosen, release)
                assert error is not None
                self._vetter.refuse(offer, error)
            else:
                earlier = chosen.offer(self._source.label)
                settled[earlier] = self._vetter.vet(earlier, None, trial)
            if breakage(standard, chosen):
                _log.warning("terms changed", extra=self._about(chosen))
        return settled

    def _live(self, offer: Offer) -> Release | None:
        """The version whose callers an offer must suit. At the start, a main one has none."""
        main = self._stage.lineup.leaders.get(offer.name)
        if self._slot.role != "main":
            return main
        return (_leader(self._held, offer.name) or main) if self._stage.is_open else None

    def _hold_or_refuse(self, vetted: Vetted) -> None:
        try:
            self._hold(vetted)
        except BadBundle as error:
            fresh = [offer for offer, found in vetted.items() if found and found not in self._held]
            for offer in fresh:
                self._vetter.refuse(offer, error)

    def _hold(self, vetted: Vetted) -> None:
        refused = [offer for offer in vetted if not vetted[offer]]
        releases = _with_stand_ins(vetted, self._held) if vetted else []
        # With its latest version removed, a folder may be left with one that is unlike it.
        for offer, release in vetted.items() if self._slot.role == "main" else ():
            live = _leader(self._held, offer.name)
            leads = live and release is not live and release is _leader(releases, offer.name)
            if live and release and leads and (error := breakage(live, release)):
                releases.insert(0, live)
                refused.append(offer)
                self._vetter.refuse(offer, error)
        if releases != self._held or self._slot not in self._stage.lineup.held:
            self._stage.put(self._slot, releases)
            self._announce(releases)
            self._held = releases
            memory.release_unused()
        self._vetter.keep_refusals_of(refused)
        if releases or not vetted:
            self._source.remember(releases)

    def _announce(self, releases: Sequence[Release]) -> None:
        old, new = ({release.key: release for release in side} for side in (self._held, releases))
        for key in new.keys() - old.keys() if self._stage.is_open else ():
            _log.info("version live", extra=self._about(new[key]))
            metrics.reloads.labels(new[key].name, "live").inc()
        for key in old.keys() - new.keys():
            _log.info("version retired", extra=self._about(old[key]))

    def _report(self, error: Exception | None) -> None:
        """An outage is logged as it begins and as it ends."""
        label = self._source.label
        metrics.source_up.labels(label).set(error is None)
        if error and not self._failing:
            _log.error("source failing", extra={"source": label, "error": str(error)})
        elif self._failing and not error:
            _log.info("source recovered", extra={"source": label})
        self._failing = error is not None

    def _about(self, release: Release) -> dict[str, str]:
        return {"source": self._source.label, "model": release.name, "version": release.version}


def _with_stand_ins(vetted: Vetted, held: Sequence[Release]) -> list[Release]:
    """What is held stays, where what was to take its place is bad or missing."""
    before = {(release.name, release.version): release for release in held}
    chosen = (release or before.get(offer[:2]) for offer, release in vetted.items())
    releases = [release for release in chosen if release]
    leaders = {release.name: release for release in reversed(held)}
    return [old for name, old in leaders.items() if not _leader(releases, name)] + releases


def _leader(releases: Sequence[Release], name: str) -> Release | None:
    return next((release for release in releases if release.name == name), None)
