"""What a worker counts. Labels come from the models that are served, never from a request."""

import os
from functools import cache

from prometheus_client import Counter, Histogram, values

from tailwise.server.settings import METRICS_FOLDER

# With no port to serve them on, nothing is counted.
ENABLED = METRICS_FOLDER in os.environ
_SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10)
_ROWS = (1, 4, 16, 64, 256, 1024, 4096, 16_384, 100_000)
_VERSION = ["model", "version"]

# A lookup of labels costs more than the count itself, so each is made once.
calls = cache(
    Counter(
        "tailwise_calls",
        "Calls, and requests on streams.",
        ["method", "status", *_VERSION, "objective"],
    ).labels
)
queue_seconds = cache(
    Histogram(
        "tailwise_queue_seconds", "From arrival to computing.", ["model"], buckets=_SECONDS
    ).labels
)
compute_seconds = cache(
    Histogram(
        "tailwise_compute_seconds", "Decoding, deciding and encoding.", ["model"], buckets=_SECONDS
    ).labels
)
batch_rows = cache(
    Histogram("tailwise_batch_rows", "Rows decided at once.", ["model"], buckets=_ROWS).labels
)
out_of_range = cache(
    Counter(
        "tailwise_out_of_range_observations",
        "Observations with a number outside the range that training saw.",
        _VERSION,
    ).labels
)
shadow_decisions = cache(
    Counter(
        "tailwise_shadow_decisions",
        "Decisions given to a shadow: agreed, disagreed, failed or skipped.",
        [*_VERSION, "outcome"],
    ).labels
)
shadow_score_gap = cache(
    Counter(
        "tailwise_shadow_score_gap",
        "The sum of the distances between a shadow's scores and those that were answered.",
        [*_VERSION, "objective"],
    ).labels
)


def keep_as(worker: int) -> None:
    """By default each process has files of its own, which would pile up as workers are replaced."""
    if ENABLED:
        values.ValueClass = values.MultiProcessValue(lambda: worker)  # type: ignore[no-untyped-call]
