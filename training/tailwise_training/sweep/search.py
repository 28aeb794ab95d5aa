"""From what is to be searched to the candidates: each a choice of some settings."""

import math
import random
from itertools import product
from typing import Any

from tailwise.errors import InvalidArgument
from tailwise_training.config import Given, merged_settings

MAX_TRIALS = 1000
_TASK = "Scores on different tasks cannot be ranked. Run a sweep for each."
_FIXED = {"seed": "Use --seeds.", "preset": "Run a sweep for each."}
_FIXED |= dict.fromkeys(("env_args", "wrappers", "horizon"), _TASK)


def candidates(
    agent: str, search: dict[str, Any], draws: int, seeds: int, seed: int
) -> list[Given]:
    """Every mix of the listed values; with ranges, each mix has so many `draws` from them."""
    lists, ranges = {}, {}
    for key, given in search.items():
        if key in _FIXED:
            raise InvalidArgument(f"search: {key} cannot be searched. {_FIXED[key]}")
        if isinstance(given, str) and ".." in given:
            ranges[key] = _range(agent, key, given)
        else:
            texts = given.strip("[] ").split(",") if isinstance(given, str) else given
            values = texts if isinstance(texts, list) and texts else [texts]
            lists[key] = list(dict.fromkeys(_checked(agent, key, value) for value in values))
    draws = draws if ranges else 1
    if (trials := math.prod(map(len, lists.values())) * draws * seeds) > MAX_TRIALS:
        raise InvalidArgument(
            f"the sweep has {trials:,} trials, and the limit is {MAX_TRIALS:,}. Search fewer "
            "values, or lower --draws or --seeds."
        )
    generator = random.Random(seed)
    drawn = [{key: _draw(generator, *ends) for key, ends in ranges.items()} for _ in range(draws)]
    mixes = (dict(zip(lists, mix, strict=True)) for mix in product(*lists.values()))
    every = [mix | own for mix in mixes for own in drawn]
    return list({repr(candidate): candidate for candidate in every}.values())


def seeds_of(agent: str, text: str, first: int) -> list[int]:
    """A count, or a list with commas."""
    try:
        numbers = [int(word) for word in text.split(",") if word.strip()]
        if "," not in text and 0 < numbers[0] <= MAX_TRIALS:
            numbers = list(range(first, first + numbers[0]))
        elif "," not in text or not numbers:
            raise ValueError
        return [_checked(agent, "seed", seed) for seed in dict.fromkeys(numbers)]
    except (ValueError, IndexError):
        raise InvalidArgument(
            f"--seeds: got {text!r:.80}, want how many, up to {MAX_TRIALS:,}, or a list such as 1,2"
        ) from None


def _checked(agent: str, key: str, value: Any) -> Any:
    return merged_settings(agent, ("search: ", {key: value}))[key]


def _range(agent: str, key: str, text: str) -> tuple[float, float]:
    low, high = (_checked(agent, key, end) for end in text.split("..", 1))
    if not (type(low) in (int, float) and low < high):
        raise InvalidArgument(f"search: {key}: got {text!r:.80}, want LOW..HIGH, in numbers")
    return low, high


def _draw(generator: random.Random, low: float, high: float) -> float:
    """Evenly in its logarithm, unless the range starts at 0."""
    share = generator.random()
    value = low * (high / low) ** share if low > 0 else low + (high - low) * share
    # Few digits, so that the printed flags are the very settings.
    return round(value) if isinstance(low, int) else min(max(float(f"{value:.4g}"), low), high)
