"""Each registered version, with its aliases and its results."""

from datetime import UTC, datetime

from pydantic import BaseModel

from tailwise.names import is_name
from tailwise.promotion import records
from tailwise.promotion.evidence import Evidence
from tailwise.registry import Registry


class Listed(BaseModel, frozen=True):
    name: str
    version: str
    aliases: tuple[str, ...]
    created: datetime
    # By objective: what the evaluation that ended its training realised.
    scores: dict[str, float]
    evidence: tuple[Evidence, ...]


def listing(registry: Registry, name: str | None) -> list[Listed]:
    """A model whose name Tailwise could not have given belongs to something else."""
    models = [registry.model(name)] if name else registry.models()
    return [
        Listed(
            name=model.name,
            version=str(found.version),
            aliases=tuple(
                alias for alias, held in model.aliases.items() if str(held) == str(found.version)
            ),
            created=datetime.fromtimestamp(found.creation_timestamp / 1000, UTC),
            scores=records.scores_in(found.tags),
            evidence=tuple(records.evidence_in(found.tags)),
        )
        for model in models
        if is_name(model.name)
        for found in registry.versions(model.name)
    ]
