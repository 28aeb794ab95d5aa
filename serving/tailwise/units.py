"""Tells when two versions of a model count their rewards in different units."""

import math
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np

from tailwise.bundle import GRAPH, Manifest

# Returns that grow or shrink by more than this factor are taken to be in other units.
LARGEST_RATIO = 3
ENVIRONMENT_BYTES = 4


class Units(NamedTuple):
    # A hash of the environment's id, arguments and wrappers.
    environment: bytes
    scale: float

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        origin = manifest.origin
        # Arguments mean the same in any order.
        recipe = origin.recipe.model_copy(update={"args": dict(sorted(origin.recipe.args.items()))})
        text = recipe.text(origin.environment)
        # What a secret or a variable stood for is not known, so no other version is sure to match.
        text += "" if recipe.is_complete() else manifest.checksums[GRAPH]
        return cls(
            blake2b(text.encode(), digest_size=ENVIRONMENT_BYTES).digest(), _own_scale(manifest)
        )

    def differ_from(self, other: "Units") -> bool:
        """In one environment the units are the same, however much better one policy plays."""
        return self.environment != other.environment and is_rescaled(self.scale, other.scale)


def return_scale(mean: float, cvar: float) -> float:
    """The size of a policy's returns: of their mean, and of its distance from their CVaR at 0.1."""
    return math.hypot(mean, mean - cvar)


def is_rescaled(scale: float, other: float) -> bool:
    return max(scale, other) > LARGEST_RATIO * min(scale, other)


def _own_scale(manifest: Manifest) -> float:
    """From its evaluation; or from its forecasts, if it has none or earned nothing there."""
    if manifest.evaluation:
        mean, cvar, *_ = manifest.evaluation.trials[0].measures
        if scale := return_scale(mean.realised.value, cvar.realised.value):
            return scale
    return float(np.mean([np.hypot(each.means, each.deviations) for each in manifest.examples]))
