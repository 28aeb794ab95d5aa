"""Rewards, and so returns, are often whole multiples of one unit."""

import numpy as np
from numpy.typing import ArrayLike

# More distinct sizes than this are taken to lie on no lattice.
MOST_SIZES = 4096


def lattice_unit(amounts: ArrayLike, finest: float) -> float | None:
    """The largest unit, down to `finest`, of which every amount is a whole multiple."""
    sizes = np.union1d(np.abs(amounts), 0.0).astype(np.float64)
    if not 1 < len(sizes) <= MOST_SIZES:
        return None
    gap, largest = float(np.diff(sizes).min()), float(sizes[-1])
    for parts in range(1, min(int(gap / finest), 1000) + 1):
        # The largest fixes the unit more exactly than a gap between two float32s does.
        unit = largest / round(largest * parts / gap)
        if (abs(sizes / unit - (sizes / unit).round()) < 1e-3).all():
            return unit
    return None
