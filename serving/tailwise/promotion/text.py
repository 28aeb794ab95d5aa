"""Findings and listings, for the terminal."""

import textwrap
from collections.abc import Sequence

from tailwise import tables
from tailwise.promotion.evidence import Comparison, Evidence
from tailwise.promotion.listing import Listed
from tailwise.results import trial_label


def findings_text(evidence: Evidence) -> list[str]:
    """As paragraphs."""
    findings, parts = evidence.findings, []
    if findings.comparisons:
        compared = findings.confidence is not None
        heading = f"Played on {findings.environment}. Returns have discount {findings.discount:g}. "
        heading += (
            f"The incumbent, version {evidence.other_version}, played the same seeds. "
            f"Each gain has its {findings.confidence:.1%} interval."
            if compared
            else "With no incumbent, only its forecasts are checked. Brackets hold 95% intervals."
        )
        columns = ("incumbent", "gain", "must be above", "verdict") if compared else ()
        rows = [("policy", "episodes", "candidate", *columns), *map(_row, findings.comparisons)]
        parts = [textwrap.fill(heading, 100), tables.aligned(rows, labels=1)]
    remarks = [*findings.faults, *(f"Note: {note}" for note in findings.notes)]
    return parts + [textwrap.fill(remark, 100) for remark in remarks]


def listing_text(versions: Sequence[Listed]) -> str:
    rows: tables.Rows = [("model", "aliases", "created (UTC)", "after training", "last gate")]
    rows += [
        (
            f"{listed.name}/{listed.version}",
            ", ".join(listed.aliases) or "-",
            f"{listed.created:%Y-%m-%d %H:%M}",
            ", ".join(f"{name} {score:.4g}" for name, score in listed.scores.items()) or "-",
            _outcome(listed.evidence[-1]) if listed.evidence else "-",
        )
        for listed in versions
    ]
    return tables.aligned(rows, labels=len(rows[0]))


def _row(comparison: Comparison) -> tuple[str, ...]:
    candidate, gain = comparison.candidate, comparison.gain
    places = tables.decimals([candidate, gain] if gain else [candidate])
    head = trial_label(comparison.objective, comparison.scope), f"{comparison.episodes:,}"
    if gain is None or comparison.margin is None:
        return *head, tables.interval(candidate, places)
    scores = (tables.number(score, places) for score in (candidate.value, comparison.incumbent))
    floor = tables.number(-comparison.margin, places)
    return *head, *scores, tables.interval(gain, places), floor, comparison.verdict


def _outcome(evidence: Evidence) -> str:
    if evidence.outcome == "rolled back":
        return f"{evidence.alias} rolled back to {evidence.other_version}"
    gains = [f"{c.objective} {c.gain.value:+.3g}" for c in evidence.findings.comparisons if c.gain]
    against = f" against {evidence.other_version}" if evidence.other_version else ""
    return f"{evidence.outcome} for {evidence.alias}{against}{': ' * bool(gains)}{', '.join(gains)}"
