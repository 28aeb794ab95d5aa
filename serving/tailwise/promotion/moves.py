"""Promotion through the gate, and the way back."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tailwise.bundle import naming
from tailwise.compatibility import differences
from tailwise.errors import BadBundle, FailedPrecondition, TailwiseError
from tailwise.names import CHAMPION, URI_PREFIX, Reference
from tailwise.policy import LocalPolicy
from tailwise.probing import probe
from tailwise.promotion import records
from tailwise.promotion.evidence import Evidence, Findings, Terms
from tailwise.promotion.lock import locked
from tailwise.registry import Registry
from tailwise.sources import open_registered

# From the candidate, the incumbent if there is one, and the terms.
Gate = Callable[[LocalPolicy, LocalPolicy | None, Terms], Findings]


class Move(NamedTuple):
    name: str
    version: str
    alias: str
    previous_version: str | None
    # None where the version held the alias already.
    evidence: Evidence | None


def promote(
    registry: Registry, reference: Reference, alias: str, terms: Terms, gate: Gate, force: bool
) -> Move:
    """A version that fails to load is never promoted, not even by force."""
    candidate = _proven(registry, reference)
    name, version = candidate.name, candidate.version
    holder = _holder(registry, name, alias)
    if holder == version:
        return Move(name, version, alias, holder, None)
    if force:
        # More episodes could not change the outcome.
        terms = terms.model_copy(update={"max_episodes": terms.episodes})
    # An alias that is not set is no way round the gate.
    incumbent = holder or _holder(registry, name, CHAMPION) or _last(registry, name, alias, None)
    incumbent = None if incumbent == version else incumbent
    try:
        findings = _judge(registry, candidate, incumbent, terms, gate)
    except TailwiseError as error:
        if not force:
            raise
        findings = Findings(faults=(f"The gate could not run: {error}"[:1000],))
    evidence = Evidence(
        alias=alias,
        outcome="forced" if force else "refused" if findings.faults else "passed",
        other_version=incumbent,
        terms=terms,
        findings=findings,
    )
    with locked(registry, name) as confirm:
        if _holder(registry, name, alias) != holder:
            raise FailedPrecondition(f"{name}@{alias} was moved while the gate ran. Run it again.")
        records.record(registry, name, version, evidence)
        if evidence.outcome != "refused":
            confirm()
            records.advance(registry, name, alias, version)
    return Move(name, version, alias, holder, evidence)


def roll_back(registry: Registry, name: str, alias: str) -> Move:
    """Each rollback goes one holder further back, and never returns to one that it left."""
    holder = _holder(registry, name, alias)
    if (version := _last(registry, name, alias, holder)) is None:
        raise FailedPrecondition(
            f"{name}@{alias} has no earlier holder on record. Choose one from `tailwise models "
            f"{name}`, and run: tailwise promote {name}/VERSION --alias {alias} --force"
        )
    target, faults = _proven(registry, Reference(name, None, version)), ""
    if holder:
        # A holder that cannot be fetched is one that no server took.
        with suppress(TailwiseError):
            faults = differences(registry.fetch(name, holder).manifest, target.manifest)
    if faults:
        raise FailedPrecondition(
            f"running servers would refuse {name}/{version}, and go on with {holder}: {faults}. "
            f"Run `tailwise promote {name}/{version} --alias {alias} --force`, and restart them "
            f"with --accept-terms {name}/{version}."
        )
    evidence = Evidence(alias=alias, outcome="rolled back", other_version=version)
    with locked(registry, name) as confirm:
        now = _holder(registry, name, alias)
        if (now, _last(registry, name, alias, now)) != (holder, version):
            raise FailedPrecondition(
                f"{name}@{alias} was moved while the rollback ran. See `tailwise models {name}`."
            )
        confirm()
        records.retreat(registry, name, alias, version)
        if holder:
            records.record(registry, name, holder, evidence)
    return Move(name, version, alias, holder, evidence)


def _judge(
    registry: Registry, candidate: LocalPolicy, holder: str | None, terms: Terms, gate: Gate
) -> Findings:
    if holder is None:
        return gate(candidate, None, terms)
    try:
        incumbent = open_registered(registry, Reference(candidate.name, None, holder))
    except BadBundle as error:
        return Findings(faults=(f"There is nothing to compare it with: {error}",))
    if faults := differences(incumbent.manifest, candidate.manifest):
        fault = (
            f"It would break the callers of version {holder}, so servers refuse it until they "
            f"start with --accept-terms {candidate.name}/{candidate.version}: {faults}."
        )
        return Findings(faults=(fault,))
    return gate(candidate, incumbent, terms)


def _proven(registry: Registry, reference: Reference) -> LocalPolicy:
    policy = open_registered(registry, reference)
    with naming(f"{URI_PREFIX}{policy.name}/{policy.version}"):
        probe(policy)
    return policy


def _holder(registry: Registry, name: str, alias: str) -> str | None:
    found = registry.find(Reference(name, alias, None))
    return str(found.version) if found else None


def _last(registry: Registry, name: str, alias: str, other_than: str | None) -> str | None:
    """The latest of an alias's holders that has not been deleted."""
    earlier = (held for held in records.holders(registry, name, alias)[::-1] if held != other_than)
    return next((held for held in earlier if registry.find(Reference(name, None, held))), None)
