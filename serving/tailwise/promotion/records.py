"""The tags in which the registry keeps evidence, and each alias's earlier holders."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from tailwise.errors import FailedPrecondition
from tailwise.promotion.evidence import Evidence
from tailwise.registry import Registry
from tailwise.results import Evaluation

# On a version: one for each time that it was judged, and the last outcome alone, to filter by.
EVIDENCE = "tailwise.gate."
OUTCOME = "tailwise.outcome"
# On a version: the scores of the evaluation that ended its training.
SCORES = "tailwise.scores"
# On a model, for each alias.
HOLDERS = "tailwise.holders."
MOST_HOLDERS = 200

Record = TypeVar("Record", bound=BaseModel)


class _Holders(BaseModel):
    format_version: Literal[1] = 1
    versions: list[str]


class _Scores(BaseModel):
    format_version: Literal[1] = 1
    scores: dict[str, float]


def record(registry: Registry, name: str, version: str, evidence: Evidence) -> None:
    key = f"{EVIDENCE}{evidence.time:%Y%m%dT%H%M%S.%fZ}"
    with registry.explained():
        registry.client.set_model_version_tag(name, version, key, evidence.model_dump_json())
        registry.client.set_model_version_tag(name, version, OUTCOME, evidence.outcome)


def evidence_in(tags: Mapping[str, str]) -> list[Evidence]:
    """Oldest first."""
    return [_parsed(Evidence, tags, key) for key in sorted(tags) if key.startswith(EVIDENCE)]


def score_tags(evaluation: Evaluation | None) -> dict[str, str]:
    if evaluation is None:
        return {}
    scores = {trial.objective: trial.measures[0].realised.value for trial in evaluation.trials}
    return {SCORES: _Scores(scores=scores).model_dump_json()}


def scores_in(tags: Mapping[str, str]) -> dict[str, float]:
    return _parsed(_Scores, tags, SCORES).scores if SCORES in tags else {}


def holders(registry: Registry, name: str, alias: str) -> list[str]:
    """Oldest first, and ending with the present one, whoever moved the alias there."""
    model, key = registry.model(name), HOLDERS + alias
    known = _parsed(_Holders, model.tags, key).versions if key in model.tags else []
    present = [str(model.aliases[alias])] if alias in model.aliases else []
    return known if known[-1:] == present else known + present


def advance(registry: Registry, name: str, alias: str, version: str) -> None:
    """Give the alias to a new holder.

    Here and in `retreat`, a crash after any write leaves `holders` with a true history.
    """
    # The present holder is not on record yet, if the alias was moved there by hand.
    _keep(registry, name, alias, history := holders(registry, name, alias))
    _point(registry, name, alias, version)
    _keep(registry, name, alias, [*history, version])


def retreat(registry: Registry, name: str, alias: str, version: str) -> None:
    """Give the alias back to an earlier holder, and forget those since."""
    history = holders(registry, name, alias)
    _keep(registry, name, alias, history[: len(history) - history[::-1].index(version)])
    _point(registry, name, alias, version)


def _keep(registry: Registry, name: str, alias: str, history: list[str]) -> None:
    text = _Holders(versions=history[-MOST_HOLDERS:]).model_dump_json()
    with registry.explained():
        registry.client.set_registered_model_tag(name, HOLDERS + alias, text)


def _point(registry: Registry, name: str, alias: str, version: str) -> None:
    with registry.explained():
        registry.client.set_registered_model_alias(name, alias, version)


def _parsed(kind: type[Record], tags: Mapping[str, str], key: str) -> Record:
    try:
        return kind.model_validate_json(tags[key])
    except ValidationError:
        raise FailedPrecondition(
            f"the tag {key} is damaged, or from a later Tailwise. Upgrade, or delete it in MLflow."
        ) from None
