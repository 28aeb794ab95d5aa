"""Keeps a restart from changing a model's terms: its spaces and all else that callers rely on."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from tailwise.compatibility import differences
from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.supervisor.releases import Offer, Release, Source

FLAG = "--accept-terms"


class TermsChanged(TailwiseError):
    pass


class Accepted(NamedTuple):
    """A version whose terms the callers are ready for."""

    name: str
    version: str
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(?:models:/)?([^/]+)/(\d+)(?::([0-9a-f]{8}))?", text)):
            raise InvalidArgument(f"{FLAG}: got {text!r:.80}, want NAME/VERSION, such as stock/2")
        return cls(match[1], match[2], match[3])

    def covers(self, release: Release, served: Release | None) -> bool:
        """Where one number has stood for two models, it takes the digest to say which is meant."""
        if self.digest:
            return (release.version, release.digest) == (self.version, self.digest)
        return release.version == self.version and not _replaces(release, served)


def advice(candidate: Release, served: Release | None) -> str:
    digest = f":{candidate.digest}" * _replaces(candidate, served)
    return f"start the server with {FLAG} {candidate.name}/{candidate.version}{digest}"


def settle(
    source: Source, good: Sequence[Release], accepted: Sequence[Accepted]
) -> tuple[Release, Release]:
    """From one name's good versions, latest first: the one to serve, and the one it must suit.

    The first may be an earlier version, which the source still has but no longer offers.
    """
    latest = good[0]
    served = source.last_served(latest.name)
    if served and _suits(served, latest):
        return latest, served
    named = [each for each in accepted if each.name == latest.name]
    if served:
        standard, standards = served, [served]
    elif not (named or source.alias):
        # An alias's earlier holders were meant for callers. Other versions may be mere drafts.
        return latest, latest
    else:
        standard, certain = _replay([*_fetched(source.predecessors(latest)), *good[::-1]], named)
        if _suits(standard, latest):
            return latest, standard
        standards = [standard] * certain
    found = [*good, *_fetched(source.find(each.name, each.version) for each in named)]
    ready = [release for release in found if any(each.covers(release, served) for each in named)]
    kept = [each for each in standards if _is_still_in(source, each)]
    for release in *good, *kept:
        if any(_suits(each, release) for each in (*standards, *ready)):
            return release, standard
    raise _changed(source, latest, standard, served)


def _replay(history: Sequence[Release], named: Sequence[Accepted]) -> tuple[Release, bool]:
    """What a server that had run throughout would hold, and whether that is sure.

    It is not sure without an accepted version to begin from: a change may have been accepted once.
    """
    starts = [i for i, past in enumerate(history) if any(each.covers(past, None) for each in named)]
    live, *later = history[max(starts, default=0) :]
    for release in later:
        live = release if _suits(live, release) else live
    return live, bool(starts)


def _changed(
    source: Source, latest: Release, standard: Release, served: Release | None
) -> TermsChanged:
    name, faults = latest.name, differences(standard.bundle.manifest, latest.bundle.manifest)
    if served:
        cause = f"which was last served from {source.label} and is no longer there"
        other = "Otherwise put that version back."
    else:
        cause = "and this server has no record of which of the two they use"
        other = f"To go on with the earlier terms, {advice(standard, None)}."
    return TermsChanged(
        f"{name}/{latest.version} would break the callers of version {standard.version}, {cause}: "
        f"{faults}. If the callers are ready, or this is another project, "
        f"{advice(latest, served)}. {other}"
    )


def _suits(live: Release, candidate: Release) -> bool:
    return not differences(live.bundle.manifest, candidate.bundle.manifest)


def _replaces(release: Release, served: Release | None) -> bool:
    return served is not None and served.version == release.version and served.key != release.key


def _is_still_in(source: Source, release: Release) -> bool:
    offer = source.find(release.name, release.version)
    return offer is not None and offer.identity == release.identity


def _fetched(offers: Iterable[Offer | None]) -> list[Release]:
    releases = []
    for offer in filter(None, offers):
        # One that cannot be fetched is one that no server took.
        with suppress(TailwiseError):
            releases.append(Release(*offer.identity, offer.fetch()))
    return releases
