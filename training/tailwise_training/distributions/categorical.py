"""The categorical representation of Bellemare, Dabney and Munos (2017), on any ascending atoms."""

from typing import Any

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
    lower, gap = (
        ends.index_select(0, below.view(-1)).view_as(below) for ends in (atoms, atoms.diff())
    )
    return below, (values - lower).div_(gap).clamp_(0, 1)


def loss(logits: Tensor, target: Tensor, distance_weight: float) -> Tensor:
    """Cross-entropy plus the atoms' mean of (F − F*)² / (F·(1 − F)), over all leading axes.

    Cross-entropy alone is blind to the order of the atoms, so what the network cannot fit
    comes out as errors in means and tails. The second term, a Cramér distance that stresses the
    tails as the Anderson–Darling test does, has the same minimum.
    """
    value: Tensor = _Loss.apply(logits, target, distance_weight)  # type: ignore[no-untyped-call]
    return value


class _Loss(torch.autograd.Function):
    """Its gradient by hand takes a third of autograd's time. The divisor counts as a constant."""

    @staticmethod
    def forward(context: Any, logits: Tensor, target: Tensor, distance_weight: float) -> Tensor:
        context.rows, gaps = logits.numel() // logits.shape[-1], logits.shape[-1] - 1
        probabilities = logits.softmax(-1)
        excess, cdf = probabilities - target, probabilities.cumsum(-1)
        misses = excess.cumsum(-1)
        pulls = misses / cdf.addcmul_(cdf, cdf, value=-1).add_(_SMALLEST_VARIANCE)
        context.weight = distance_weight / gaps
        context.save_for_backward(probabilities, excess, pulls)
        terms = logits.log_softmax(-1).mul_(target).addcmul_(pulls, misses, value=-context.weight)
        value: Tensor = terms.sum() / -context.rows
        return value

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        probabilities, excess, pulls = context.saved_tensors
        # An atom's mass moves the CDF from there up. Softmax cancels what all atoms share.
        moved = (pulls - pulls.cumsum(-1)).mul_(probabilities)
        moved.addcmul_(probabilities, moved.sum(-1, keepdim=True), value=-1)
        return excess.add(moved, alpha=2 * context.weight).mul_(outer / context.rows), None, None


def quantiles(values: Tensor, probabilities: Tensor, levels: Tensor) -> Tensor:
    """[rows, n] ascending values and [levels] give [rows, levels]."""
    cumulative = probabilities.cumsum(-1)
    index = torch.searchsorted(cumulative, levels * cumulative[:, -1:])
    return values.gather(1, index.clamp_(max=values.shape[1] - 1))
