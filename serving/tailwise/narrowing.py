"""Shrinks distributions to a few atoms, and keeps one quantile and the mean on one side of it.

A cumulative sum adds one number at a time, and was most of a large batch's cost. Sums of blocks
are matrix products.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

BLOCK = 16
# With fewer atoms, in a distribution or in all, it saves nothing.
FEWEST_EACH, FEWEST = 4 * BLOCK, 30_000
# A longer one would need too large a matrix of blocks by blocks.
MOST_EACH = 4096
_ROUNDING = 1e-14


def around(
    values: Any, probabilities: Any, share: Any, tail: Literal["lower", "upper"] | None = None
) -> tuple[Any, Any]:
    """The block where the CDF reaches `share` stays whole. Each side of it becomes one atom.

    The `tail`'s atom lies at its mean. Any other lies at the block's edge, so that ties stay exact.
    """
    if not isinstance(probabilities, np.ndarray) or probabilities.size < FEWEST:
        return values, probabilities
    *shape, atoms = probabilities.shape
    whole = np.broadcast(values, probabilities, share).shape
    if not FEWEST_EACH <= atoms <= MOST_EACH or whole != probabilities.shape:
        return values, probabilities
    blocks = -(-atoms // BLOCK)
    masses, points = _padded(probabilities, blocks, 0), _padded(values, blocks, values[..., -1:])
    block_masses = _block_sums(masses)
    cdf = block_masses @ np.tri(blocks).T
    wanted = np.broadcast_to(share, (*shape, 1)).reshape(-1, 1) * cdf[:, -1:]
    # The first block with mass that reaches it.
    chosen = (cdf >= np.maximum(wanted, np.finfo(float).smallest_subnormal)).argmax(1)

    narrow_values, narrow_masses = np.empty((2, len(chosen), BLOCK + 2))
    narrow_masses[:, 1:-1] = _blocks(masses, shape, chosen)
    narrow_values[:, 1:-1] = _blocks(points, shape, chosen)
    below = np.tri(blocks, k=-1)
    for name, end, edge, side in ("lower", 0, 1, below), ("upper", -1, -2, below.T):
        taken, narrow_values[:, end] = side.take(chosen, 0), narrow_values[:, edge]
        narrow_masses[:, end] = mass = np.einsum("ij,ij->i", taken, block_masses)
        if name == tail:
            moment = np.einsum("ij,ij->i", taken, _block_sums(masses * points))
            # Atoms may repeat the edge's value, and rounding must not move their mean off it.
            apart = np.abs(moment - mass * narrow_values[:, edge]) > _ROUNDING * np.abs(moment)
            np.divide(moment, mass, out=narrow_values[:, end], where=apart)
    return narrow_values.reshape(*shape, -1), narrow_masses.reshape(*shape, -1)


def _padded(array: NDArray[Any], blocks: int, filler: Any) -> NDArray[np.float64]:
    *shape, atoms = array.shape
    padded = np.empty((*shape, blocks * BLOCK))
    padded[..., :atoms], padded[..., atoms:] = array, filler
    return padded


def _block_sums(array: NDArray[Any]) -> NDArray[Any]:
    """As [distributions, blocks]."""
    return np.reshape(array.reshape(-1, BLOCK) @ np.ones(BLOCK), (-1, array.shape[-1] // BLOCK))


def _blocks(array: NDArray[Any], shape: list[int], chosen: NDArray[np.intp]) -> NDArray[Any]:
    """One block of each distribution, from an array whose rows they may share."""
    starts = np.arange(0, array.size // BLOCK, array.shape[-1] // BLOCK).reshape(array.shape[:-1])
    places = np.broadcast_to(starts, shape).ravel() + chosen
    return np.asarray(array.reshape(-1, BLOCK).take(places, 0))
