"""Finds a candidate that was trained in other reward units than the incumbent.

Its scores would not compare with the incumbent's, and callers' thresholds would change meaning.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tailwise.decisions import Doubles
from tailwise.errors import TailwiseError
from tailwise.objectives import MEAN, CVaR
from tailwise.policy import LocalPolicy
from tailwise.promotion.evidence import Terms
from tailwise.recipes import Arguments
from tailwise.redaction import redacted
from tailwise.units import LARGEST_RATIO, Units, is_rescaled, return_scale
from tailwise_training.environments import Source, blame, open_envs
from tailwise_training.evaluation.runs import check_spaces
from tailwise_training.evaluation.sampling import Sample, Sampler
from tailwise_training.evaluation.summary import USUAL_LEVEL


def faults(
    candidate: LocalPolicy, incumbent: LocalPolicy, terms: Terms, args: Arguments
) -> Iterator[str]:
    """The incumbent plays in both environments. Where one cannot be made as it was, because its
    data is gone or a variable may have changed, that version's own evaluation stands in."""
    theirs, ours = (Units.of(policy.manifest) for policy in (incumbent, candidate))
    if theirs.environment == ours.environment:
        return
    there, here = (policy.manifest.origin for policy in (incumbent, candidate))
    old, new = theirs.scale, ours.scale
    with suppress(TailwiseError):
        sample = _played(incumbent, _as_trained(candidate, terms, args), terms)
        # An evaluation's returns go on past a time limit, and played ones stop there.
        new = _scale(sample.returns)
        if there.recipe.is_complete() and not there.recipe.factory:
            before = _played(incumbent, Source.of(incumbent), terms)
            old, new = _scale(before.played), _scale(sample.played)
    if is_rescaled(old, new):
        yield (
            f"Other units: returns have a size of {old:.3g} in the incumbent's environment, "
            f"{there.recipe.text(there.environment)}, and of {new:.3g} in the candidate's, "
            f"{here.recipe.text(here.environment)}. A change of over {LARGEST_RATIO} times would "
            "alter what callers' thresholds mean. Train it in the same units, or under another "
            "--name."
        )


def _as_trained(policy: LocalPolicy, terms: Terms, args: Arguments) -> Source:
    """The flags give only what it could not record, so that they cannot hide a change."""
    recipe = policy.manifest.origin.recipe
    masked = redacted(args)
    secrets = {key: args[key] for key in args if recipe.args.get(key, ...) == masked[key]}
    return Source.of(policy, terms.env_id if recipe.factory else None, secrets)


def _played(policy: LocalPolicy, source: Source, terms: Terms) -> Sample:
    seeds = range(terms.seed, terms.seed + terms.episodes)
    with open_envs(source, terms.envs, policy.manifest.horizon) as envs, blame(source.id):
        check_spaces(policy.describe(), envs)
        return Sampler(policy, envs, terms.max_steps).sample(MEAN, "decision", seeds)


def _scale(returns: Doubles) -> float:
    tail = CVaR(USUAL_LEVEL).score(np.sort(returns), np.ones(len(returns)))
    return return_scale(float(returns.mean()), float(tail))
