"""Draws a return distribution in the terminal."""

import math

import numpy as np

from tailwise.decisions import Distribution
from tailwise.objectives import VaR

MAX_BINS = 16
BAR_WIDTH = 40
# Beyond this share at each end, the mass is one line with its mean, so that none is hidden.
TAIL = 5e-4

_EIGHTHS = " ▏▎▍▌▋▊▉"


def histogram(distribution: Distribution) -> list[str]:
    values = distribution.values.astype(np.float64)
    probabilities = distribution.probabilities.astype(np.float64)
    low, high = (distribution.score(VaR(worst=level)) for level in (TAIL, 1 - TAIL))
    step = _round_step((high - low) / MAX_BINS or abs(low) / 1000 or 1)
    edges = step * np.arange(math.floor(low / step), math.floor(high / step) + 2)
    places = np.searchsorted(edges, values, side="right")
    masses = np.bincount(places, probabilities, len(edges) + 1)
    sums = np.bincount(places, probabilities * values, len(edges) + 1)

    decimals = max(-math.floor(math.log10(step)), 0)
    texts = [f"{edge:.{decimals}f}" for edge in edges]
    texts = [text.rjust(max(map(len, texts))) for text in texts]
    labels = [f"under {texts[0]}", *map("{} to {}".format, texts, texts[1:]), f"from {texts[-1]}"]
    lines = []
    for index, (label, mass) in enumerate(zip(labels, masses, strict=True)):
        is_tail = index in (0, len(edges))
        if is_tail and mass < 5e-6:
            continue
        drawn = f"mean {sums[index] / mass:.{decimals}f}" if is_tail else _bar(mass / masses.max())
        share = f"{mass:8.3%}" if is_tail else f"{mass:7.2%} "
        lines.append(f"  {label.rjust(max(map(len, labels)))} {share} {drawn}".rstrip())
    return lines


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _bar(length: float) -> str:
    whole, part = divmod(round(8 * BAR_WIDTH * length), 8)
    return "█" * whole + _EIGHTHS[part]
