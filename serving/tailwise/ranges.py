"""Sets observations against those that training saw. Beyond them, a forecast is extrapolation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.bundle import Bounds, Manifest
from tailwise.decisions import Floats
from tailwise.errors import BadBundle, InvalidArgument
from tailwise.masks import Mask
from tailwise.observations import feature_name
from tailwise.spaces import Space

# So many widths of the trained range out, a number is taken for a slip of units.
FAR_WIDTHS = 100
# A feature that varied by less than this share of its size was constant, but for rounding.
CONSTANT = 1e-6
# Environments write "no bound" as infinity, or as the largest float32.
UNBOUNDED = 1e38


class TrainedRange:
    def __init__(self, manifest: Manifest) -> None:
        self._space = space = manifest.observation_space
        self._declared = _as_array(manifest.declared_bounds, space.size)
        self._floor, self._ceiling = _limits(space, self._declared)
        self._categories = Categories(space)
        self._visited = self._categories.unpacked(manifest.visited)

    def extrapolated(self, rows: Floats) -> Mask:
        """Which of the [rows, size] observations hold a value that training never reached."""
        outside = self._space.outside(rows)
        if self._visited is not None:
            outside[:, self._categories.columns] = ~self._visited[self._categories.places(rows)]
        # Nearly always there is none, and counting is far quicker than reducing.
        return np.asarray(outside.any(1)) if np.count_nonzero(outside) else outside[:, 0].copy()

    def refuse_far(self, rows: Floats, checked: Mask, place: str) -> None:
        """Raises if one of the `checked` rows is too far out for any answer to mean much."""
        far = ((rows < self._floor) | (rows > self._ceiling)) & checked[:, None]
        if not far.any():
            return
        row, column = np.argwhere(far)[0]
        trained, (low, high) = self._space.columns, self._declared[:, column]
        bounded = np.isfinite([low, high]).any()
        declared = f", and the environment declares {low:g} to {high:g}" * int(bounded)
        raise InvalidArgument(
            f"{feature_name(self._space, place, row, column)}: got {rows[row, column]:g}, which "
            f"is too far out to forecast. Training saw {trained.low[column]:g} to "
            f"{trained.high[column]:g}{declared}. Check its units, or train on such values."
        )


def declared_bounds(space: Space) -> Bounds:
    """For a manifest, from the space as the environment declares it."""
    low, high = (
        tuple(bound if abs(bound) < UNBOUNDED else None for bound in side.tolist())
        for side in (space.columns.low, space.columns.high)
    )
    return Bounds(low=low, high=high)


class Categories:
    """Numbers the values of all discrete features, end to end."""

    def __init__(self, space: Space) -> None:
        own = space.columns
        self.columns = np.flatnonzero(own.whole & ~own.pixels)
        low, high = (side[self.columns].astype(int) for side in (own.low, own.high))
        sizes = high - low + 1
        self.count, self._offsets = int(sizes.sum()), sizes.cumsum() - sizes - low

    def places(self, rows: Floats) -> NDArray[Any]:
        return np.asarray(rows[:, self.columns].astype(int) + self._offsets)

    def packed(self, visited: Mask) -> str | None:
        return None if visited.all() else np.packbits(visited).tobytes().hex()

    def unpacked(self, visited: str | None) -> Mask | None:
        if visited is None:
            return None
        flags = np.unpackbits(np.frombuffer(bytes.fromhex(visited), np.uint8))
        if len(flags) < self.count:
            raise BadBundle("its visited values do not fill its observation. Copy it again.")
        return flags > 0


def _as_array(bounds: Bounds | None, size: int) -> NDArray[np.float64]:
    """[2, size], infinite where there is no bound."""
    endless = np.array([[-np.inf], [np.inf]]).repeat(size, 1)
    if bounds is None:
        return endless
    if not len(bounds.low) == len(bounds.high) == size:
        raise BadBundle("its declared bounds do not fill its observation. Copy it again.")
    given = np.array([bounds.low, bounds.high], np.float64)
    return np.where(np.isnan(given), endless, given)


def _limits(space: Space, declared: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The least and the most that is answered, for each feature."""
    low, high = space.columns.low.astype(np.float64), space.columns.high.astype(np.float64)
    width = np.where(high - low > CONSTANT * np.maximum(abs(low), abs(high)), high - low, np.inf)
    # Far outside the declared bounds is their own width again; with one bound, the trained width.
    declared_width = declared[1] - declared[0]
    margin = np.where((declared_width > 0) & (declared_width < np.inf), declared_width, width)
    # Bounds that the environment itself broke in training say nothing.
    margin[(low < declared[0]) | (high > declared[1])] = np.inf
    return (
        np.maximum(low - FAR_WIDTHS * width, declared[0] - margin),
        np.minimum(high + FAR_WIDTHS * width, declared[1] + margin),
    )
