"""The objectives' maths, on discrete distributions.

`values` ascend along the last axis and broadcast against `probabilities`, [..., atoms].
A level is a number, or one per distribution, [..., 1]. Results are [...].

The probabilities need only be proportional: float32 ones miss 1 by enough to move a large mean.
All but `value_at_risk` take torch tensors too, so that training ranks actions as serving does.
"""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any

# Two float32 roundings: six atoms of 0.1 must reach the level 0.6.
_ROUNDING = 2e-7


def mean(values: Array, probabilities: Array) -> Array:
    """E[Z]."""
    return _dot(probabilities, values) / probabilities.sum(-1)


def variance(values: Array, probabilities: Array) -> Array:
    """E[(Z − E[Z])²]."""
    return mean((values - mean(values, probabilities)[..., None]) ** 2, probabilities)


def mean_variance(values: Array, probabilities: Array, risk_aversion: Array) -> Array:
    """E[Z] − λ·Var[Z]."""
    penalty = risk_aversion * variance(values, probabilities)[..., None]
    return mean(values, probabilities) - penalty[..., 0]


def cvar(values: Array, probabilities: Array, worst: Array) -> Array:
    """The mean of the worst share α: z₀ + ∫ max(1 − F(z)/α, 0) dz."""
    shortfall = worst - _cdf(probabilities)
    shortfall *= shortfall > 0
    shortfall /= worst
    return _integrate(values, shortfall)


def upper_cvar(values: Array, probabilities: Array, worst: Array) -> Array:
    """The mean above the worst share α: z₀ + ∫ min((1 − F(z))/(1 − α), 1) dz."""
    return _integrate(values, ((1 - _cdf(probabilities)) / (1 - worst)).clip(None, 1))


def value_at_risk(values: Array, probabilities: Array, worst: Array) -> Array:
    """The smallest z with F(z) ≥ α."""
    reached = _cdf(probabilities) >= worst * (1 - _ROUNDING)
    return np.minimum.reduce(np.where(reached, values, np.inf), axis=-1)


def chance_above(values: Array, probabilities: Array, threshold: Array) -> Array:
    """Pr(Z > threshold)."""
    return (probabilities * (values > threshold)).sum(-1) / probabilities.sum(-1)


def _cdf(probabilities: Array) -> Array:
    cumulative = probabilities.cumsum(-1)
    return cumulative / cumulative[..., -1:]


def _integrate(values: Array, survival: Array) -> Array:
    """The mean of the distribution with Pr(Z > values) = survival."""
    return values[..., 0] + _dot(survival[..., :-1], values[..., 1:] - values[..., :-1])


def _dot(left: Array, right: Array) -> Array:
    return (left[..., None, :] @ right[..., None])[..., 0, 0]
