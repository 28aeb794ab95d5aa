"""The categorical representation of Bellemare, Dabney and Munos (2017), on any ascending atoms."""

import torch
from torch import Tensor

_SMALLEST_VARIANCE = 0.01


def project(values: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Split each value's mass between the atoms on either side, in proportion to nearness.

    [rows, n], [rows, n] and [atoms] give [rows, atoms]. This is the paper's equation 7. It keeps
    the mass, also of a value that lands on an atom, and keeps the mean of values within range.
    """
    return spread(probabilities, *bracket(values, atoms), len(atoms))


def spread(probabilities: Tensor, below: Tensor, share_above: Tensor, atoms: int) -> Tensor:
    """The projection, for values that are already bracketed."""
    mass_above = probabilities * share_above
    projected = probabilities.new_zeros(*probabilities.shape[:-1], atoms)
    projected[..., :-1].scatter_add_(-1, below, probabilities - mass_above)
    projected[..., 1:].scatter_add_(-1, below, mass_above)
    return projected


def bracket(values: Tensor, atoms: Tensor) -> tuple[Tensor, Tensor]:
    """For each value, the index of the atom below it and how far it lies towards the next."""
    below = torch.searchsorted(atoms[1:-1], values.contiguous())
    return below, ((values - atoms.take(below)) / atoms.diff().take(below)).clamp_(0, 1)


def loss(logits: Tensor, target: Tensor, distance_weight: float) -> Tensor:
    """Cross-entropy plus the atoms' mean of (F − F*)² / (F·(1 − F)), over all leading axes.

    Cross-entropy alone is blind to the order of the atoms, so what the network cannot fit
    comes out as errors in means and tails. The second term, a Cramér distance that stresses the
    tails as the Anderson–Darling test does, has the same minimum.
    """
    log_probabilities = logits.log_softmax(-1)
    cdf = log_probabilities[..., :-1].exp().cumsum(-1)
    with torch.no_grad():
        weights = distance_weight / (cdf * (1 - cdf) + _SMALLEST_VARIANCE)
    distance = (weights * (cdf - target[..., :-1].cumsum(-1)).square()).mean(-1)
    return (distance - (target * log_probabilities).sum(-1)).mean()


def quantiles(values: Tensor, probabilities: Tensor, levels: Tensor) -> Tensor:
    """[rows, n] ascending values and [levels] give [rows, levels]."""
    cumulative = probabilities.cumsum(-1)
    index = torch.searchsorted(cumulative, levels * cumulative[:, -1:])
    return values.gather(1, index.clamp_(max=values.shape[1] - 1))
