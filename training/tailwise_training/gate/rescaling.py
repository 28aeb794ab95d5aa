"""Finds a candidate that was trained in other reward units than the incumbent.

Its scores would not compare with the incumbent's, and callers' thresholds would change meaning.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.objectives import MEAN, CVaR
from tailwise.policy import LocalPolicy
from tailwise.promotion.evidence import Terms
from tailwise.recipes import Arguments
from tailwise.redaction import redacted
from tailwise.units import LARGEST_RATIO, Units, is_rescaled, return_scale
from tailwise_training.environments import Source, blame, open_envs
from tailwise_training.evaluation.runs import check_spaces
from tailwise_training.evaluation.sampling import Sampler
from tailwise_training.evaluation.summary import USUAL_LEVEL


def faults(
    candidate: LocalPolicy, incumbent: LocalPolicy, terms: Terms, args: Arguments
) -> Iterator[str]:
    both = incumbent, candidate
    units = [Units.of(policy.manifest) for policy in both]
    if units[0].environment == units[1].environment:
        return
    played = _played_scales(candidate, incumbent, terms, args)
    old, new = played or (each.scale for each in units)
    how = "the incumbent's returns have" if played else "their own returns after training had"
    if is_rescaled(old, new):
        there, here = (each.manifest.origin for each in both)
        yield (
            f"Other units: {how} a size of {old:.3g} on {there.recipe.text(there.environment)}, "
            f"and {new:.3g} on {here.recipe.text(here.environment)}. A change of over "
            f"{LARGEST_RATIO} times would alter what callers' thresholds mean. Train it in the "
            "same units, or under another --name."
        )


def _played_scales(
    candidate: LocalPolicy, incumbent: LocalPolicy, terms: Terms, args: Arguments
) -> tuple[float, float] | None:
    """The incumbent's, in its own environment and the candidate's, if both can still be made."""
    with suppress(TailwiseError):
        there, here = (_as_trained(each, terms, args) for each in (incumbent, candidate))
        # One --env may stand for two functions.
        if str(there) != str(here):
            return _scale(incumbent, there, terms), _scale(incumbent, here, terms)
    return None


def _as_trained(policy: LocalPolicy, terms: Terms, args: Arguments) -> Source:
    """The flags give only what it could not record, so that they cannot hide a change."""
    recipe = policy.manifest.origin.recipe
    masked = redacted(args)
    secrets = {key: args[key] for key in args if recipe.args.get(key, ...) == masked[key]}
    return Source.of(policy, terms.env_id if recipe.factory else None, secrets)


def _scale(policy: LocalPolicy, source: Source, terms: Terms) -> float:
    seeds = range(terms.seed, terms.seed + terms.episodes)
    with open_envs(source, terms.envs, policy.manifest.horizon) as envs, blame(source.id):
        check_spaces(policy.describe(), envs)
        sample = Sampler(policy, envs, terms.max_steps).sample(MEAN, "decision", seeds)
    returns = np.sort(sample.played)
    tail = CVaR(USUAL_LEVEL).score(returns, np.ones(len(returns)))
    return return_scale(float(returns.mean()), float(tail))
