"""The record of how a model was trained, which goes into its bundle and to MLflow."""

import shlex
from importlib.metadata import version

from tailwise.bundle import Origin
from tailwise.redaction import redacted
from tailwise_training.config import flag_words
from tailwise_training.environments import Source
from tailwise_training.settings import Settings


def origin_of(agent: str, source: Source, settings: Settings) -> Origin:
    """With no secret in it."""
    changed = redacted(settings.model_dump(mode="json", exclude_defaults=True))
    flags = [word for key, value in changed.items() for word in flag_words(key, value)]
    return Origin(
        agent=agent,
        environment=source.id,
        recipe=source.recipe.redacted(),
        command=shlex.join(["tailwise", "train", agent, source.id, *flags]),
        settings=redacted(settings.model_dump(mode="json")),
        libraries={name: version(name) for name in ("tailwise", "torch", "gymnasium")},
    )
