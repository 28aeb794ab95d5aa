"""Quantile regression (Koenker and Bassett, 1978), at fractions that crowd into both tails."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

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

    The divisor is the variance of one sample's miss. Without it, the tails are hardly learnt.
    Probabilities that do not sum to 1 weight their distribution by their sum.
    """
    shape = *quantiles.shape[:-1], -1
    below = torch.searchsorted(values.expand(shape).contiguous(), quantiles.detach().contiguous())
    cdf, shares = pad(probabilities.cumsum(-1), (1, 0)).expand(shape), fractions(positions)
    return (cdf.gather(-1, below) - shares * cdf[..., -1:]) / (
        shares * (1 - shares) + _SMALLEST_VARIANCE
    )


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
