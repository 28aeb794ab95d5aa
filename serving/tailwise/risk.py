"""The objectives' maths, on discrete distributions.

`values` ascend along the last axis and broadcast against `probabilities`, [..., atoms].
A level is a number, or one per distribution, [..., 1]. Results are [...].

Arrays are scored in double precision. The probabilities need only be proportional: float32
ones miss 1 by enough to move a large mean.
All but `value_at_risk` take torch tensors too, so that training ranks actions as serving does.
"""

from typing import Any, TypeAlias

import numpy as np

from tailwise import narrowing

Array: TypeAlias = Any

# Two float32 roundings: six atoms of 0.1 must reach the level 0.6.
_ROUNDING = 2e-7
# Likewise for a value: 0.2 as a float32 is over 0.2.
VALUE_ROUNDING = 3e-7
# Keeps a denormal level from overflowing a division.
_TINY = 1e-300


def mean(values: Array, probabilities: Array) -> Array:
    """E[Z]."""
    probabilities = _precise(probabilities)
    return _dot(probabilities, values) / probabilities.sum(-1)


def variance(values: Array, probabilities: Array) -> Array:
    """E[(Z − E[Z])²]."""
    probabilities = _precise(probabilities)
    return mean((values - mean(values, probabilities)[..., None]) ** 2, probabilities)


def mean_variance(values: Array, probabilities: Array, risk_aversion: Array) -> Array:
    """E[Z] − λ·Var[Z]."""
    probabilities = _precise(probabilities)
    penalty = risk_aversion * variance(values, probabilities)[..., None]
    return mean(values, probabilities) - penalty[..., 0]


def cvar(values: Array, probabilities: Array, worst: Array) -> Array:
    """The mean of the worst share α: the mean under the CDF min(F/α, 1)."""
    values, probabilities = map(_precise, narrowing.around(values, probabilities, worst, "lower"))
    cdf = probabilities.cumsum(-1)
    cdf /= cdf[..., -1:] * (worst + _TINY)
    return _mean_under(values, cdf.clip(None, 1.0))


def upper_cvar(values: Array, probabilities: Array, worst: Array) -> Array:
    """The mean above the worst share α: the mean under the CDF max((F − α)/(1 − α), 0)."""
    values, probabilities = map(_precise, narrowing.around(values, probabilities, worst, "upper"))
    cdf = probabilities.cumsum(-1)
    cdf = cdf / cdf[..., -1:]
    cdf -= worst
    cdf /= 1 - worst
    return _mean_under(values, cdf.clip(0.0, None))


def value_at_risk(values: Array, probabilities: Array, worst: Array) -> Array:
    """The smallest z with F(z) ≥ α."""
    share = worst * (1 - _ROUNDING) + _TINY
    values, probabilities = map(_precise, narrowing.around(values, probabilities, share))
    cdf = probabilities.cumsum(-1)
    reached = cdf >= cdf[..., -1:] * share
    return np.minimum.reduce(np.where(reached, values, np.inf), axis=-1)


def chance_above(values: Array, probabilities: Array, threshold: Array) -> Array:
    """Pr(Z > threshold). A value that is above it only by float32's rounding is not above it."""
    values, probabilities = _precise(values), _precise(probabilities)
    above = values > threshold + VALUE_ROUNDING * abs(threshold)
    return (probabilities * above).sum(-1) / probabilities.sum(-1)


def _precise(array: Array) -> Array:
    return array.astype(np.float64, copy=False) if isinstance(array, np.ndarray) else array


def _mean_under(values: Array, cdf: Array) -> Array:
    """The top value less ∫ F dz. Two tails that sit on one atom tie exactly in this form."""
    return values[..., -1] - _dot(cdf[..., :-1], values[..., 1:] - values[..., :-1])


def _dot(left: Array, right: Array) -> Array:
    return (left[..., None, :] @ right[..., None])[..., 0, 0]
