"""Quantile regression (Koenker and Bassett, 1978), at fractions that crowd into both tails."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from tailwise_training.distributions.support import MOST_UNITS

# It bounds the pull of one outcome on the outermost quantiles.
_SMALLEST_VARIANCE = 1e-3


def fractions(positions: Tensor) -> Tensor:
    """τ = sin²(π·t/2), for t in [0, 1].

    Of 100 atoms at even positions, six lie within the worst 1%. At even fractions, one would.
    """
    return (math.pi / 2 * positions).sin().square()


def masses(middles: Tensor, widths: Tensor) -> Tensor:
    """The rise of τ across each span of positions, in a form that float32 keeps positive."""
    return (math.pi * middles).sin().abs() * (math.pi / 2 * widths).sin()


def misses(quantiles: Tensor, positions: Tensor, values: Tensor, probabilities: Tensor) -> Tensor:
    """(F(θ) − τ) / (τ(1 − τ)), for quantiles θ, [..., n], and a CDF F on ascending values.

    Without the divisor, the tails are hardly learnt.
    Probabilities that do not sum to 1 weight their distribution by their sum.
    """
    (cdf,), shares = _sums_below(quantiles.detach(), values, probabilities), fractions(positions)
    variances = shares * (1 - shares) + _SMALLEST_VARIANCE
    return (cdf - shares * probabilities.sum(-1, keepdim=True)) / variances


def cross_entropy(atoms: Tensor, logs: Tensor, values: Tensor, probabilities: Tensor) -> Tensor:
    """Of the atoms' log probabilities, against a distribution that is projected onto them."""
    return -(projected(atoms, values, probabilities) * logs).sum(-1).mean()


@torch.no_grad()
def projected(atoms: Tensor, values: Tensor, probabilities: Tensor) -> Tensor:
    """C51's projection, onto each row's own atoms, once those are sorted. It keeps the mean.

    Both are in a support's units. Between two atoms, the projected CDF is the true one's mean.
    """
    points, values = atoms.clamp(-MOST_UNITS, MOST_UNITS).sort(-1).values.sinh(), values.sinh()
    cdf, moments = _sums_below(points, values, probabilities, probabilities * values)
    slopes = (points * cdf - moments).diff() / points.diff().clamp(min=1e-9)
    # Between points that nearly meet, rounding could put it anywhere.
    inner, total = slopes.clamp(cdf[..., :-1], cdf[..., 1:]), probabilities.sum(-1, keepdim=True)
    return pad(inner, (1, 0)).diff(append=total.expand_as(inner[..., :1]))


def _sums_below(points: Tensor, values: Tensor, *terms: Tensor) -> list[Tensor]:
    shape = *points.shape[:-1], -1
    below = torch.searchsorted(values.expand(shape).contiguous(), points.contiguous())
    return [pad(each.cumsum(-1), (1, 0)).expand(shape).gather(-1, below) for each in terms]


def loss(quantiles: Tensor, positions: Tensor, values: Tensor, probabilities: Tensor) -> Tensor:
    """Its gradient is the pinball loss's, E[(τ − 1{Z < θ})·(Z − θ)]. Its value is the mean |miss|.

    That gradient is the miss, so one search takes the place of all pairs of quantile and value.
    There is no Huber threshold, since within one the loss fits expectiles, which lie inside a tail.
    """
    pulls = misses(quantiles, positions, values, probabilities)
    return pulls.abs().mean() + pushed(quantiles, pulls)


def pushed(outputs: Tensor, gradients: Tensor) -> Tensor:
    """Zero, with the gradient of the mean of outputs times these constants."""
    total = (outputs * gradients.detach()).mean()
    return total - total.detach()
