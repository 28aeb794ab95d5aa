"""Promotion through the gate, and the way back."""

from collections.abc import Callable
from typing import NamedTuple

from tailwise.bundle import naming
from tailwise.compatibility import differences
from tailwise.errors import BadBundle, FailedPrecondition, TailwiseError
from tailwise.names import URI_PREFIX, Reference
from tailwise.policy import LocalPolicy
from tailwise.probing import probe
from tailwise.promotion import records
from tailwise.promotion.evidence import Evidence, Findings, Terms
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
    try:
        findings = _judge(registry, candidate, holder, terms, gate)
    except TailwiseError as error:
        if not force:
            raise
        findings = Findings(faults=(f"The gate could not run: {error}"[:1000],))
    if _holder(registry, name, alias) != holder:
        raise FailedPrecondition(f"{name}@{alias} was moved while the gate ran. Run it again.")
    evidence = Evidence(
        alias=alias,
        outcome="forced" if force else "refused" if findings.faults else "passed",
        other_version=holder,
        terms=terms,
        findings=findings,
    )
    records.record(registry, name, version, evidence)
    if evidence.outcome != "refused":
        records.move(registry, name, alias, [*records.holders(registry, name, alias), version])
    return Move(name, version, alias, holder, evidence)


def roll_back(registry: Registry, name: str, alias: str) -> Move:
    """Each rollback goes one holder further back, and never returns to one that it left."""
    history = records.holders(registry, name, alias)
    holder = str(registry.resolve(Reference(name, alias, None)).version)
    while history and (history[-1] == holder or not _exists(registry, name, history[-1])):
        history.pop()
    if not history:
        raise FailedPrecondition(
            f"{name}@{alias} has no earlier holder on record. Choose one from `tailwise models "
            f"{name}`, and run: tailwise promote {name}/VERSION --alias {alias} --force"
        )
    target, notes = _proven(registry, Reference(name, None, history[-1])), list[str]()
    try:
        if faults := differences(registry.fetch(name, holder).manifest, target.manifest):
            notes = [f"Running servers will refuse it until they restart: {faults}."]
    except BadBundle:
        pass  # No server took it.
    records.move(registry, name, alias, history)
    evidence = Evidence(
        alias=alias,
        outcome="rolled back",
        other_version=target.version,
        findings=Findings(notes=tuple(notes)),
    )
    records.record(registry, name, holder, evidence)
    return Move(name, target.version, alias, holder, evidence)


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
            f"It would break the callers of version {holder}, so running servers refuse it until "
            f"they restart: {faults}."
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


def _exists(registry: Registry, name: str, version: str) -> bool:
    return registry.find(Reference(name, None, version)) is not None
