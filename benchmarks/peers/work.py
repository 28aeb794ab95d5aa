"""What each peer computes: the same graphs and the same scoring as Tailwise, with no checks.

It runs in the peers' own environments, so it needs only numpy and onnxruntime.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from tailwise import risk

Arrays = dict[str, NDArray[Any]]

# As in Tailwise, a part fits the cache.
PART_ROWS = 128
MODEL_VARIABLE = "BENCHMARK_MODEL"
# A row of `rows` is an observation and then these. A NaN target asks for a single decision.
EXTRA = "level", "target", "earned"
OUTPUTS = {"actions": "INT64", "scores": "FP64", "values": "FP32", "probabilities": "FP32"}


class Work:
    def __init__(self) -> None:
        options, folder = onnxruntime.SessionOptions(), Path(os.environ[MODEL_VARIABLE])
        options.intra_op_num_threads = 1
        self._single, self._plan = (
            onnxruntime.InferenceSession(folder / name, options)
            for name in ("model.onnx", "plan.onnx")
        )
        self._actions = self._plan.get_inputs()[-1].shape[1]

    def __call__(self, rows: NDArray[np.float32]) -> Arrays:
        """CVaR. As in Tailwise's replies, values that all rows share are given once."""
        if len(rows) <= PART_ROWS:
            return self._part(rows)
        parts = [self._part(rows[at : at + PART_ROWS]) for at in range(0, len(rows), PART_ROWS)]
        whole = {name: np.concatenate([part[name] for part in parts]) for name in OUTPUTS}
        return whole | ({"values": parts[0]["values"]} if len(parts[0]["values"]) == 1 else {})

    def _part(self, rows: NDArray[np.float32]) -> Arrays:
        observations, each = rows[:, : -len(EXTRA)], np.arange(len(rows))
        levels, targets, earned = rows[:, -3, None, None], rows[:, -2:-1], rows[:, -1:]
        if np.isnan(targets[0, 0]):
            values, masses = self._single.run(None, {"observations": observations})
            scores = risk.cvar(values, masses, levels)
            best = scores.argmax(1)
            values, masses, scores = values[:, 0], masses[each, best], scores[each, best]
        else:
            given = {
                "observations": observations,
                "utilities": np.zeros(targets.shape, np.int64),
                "levels": np.zeros_like(targets),
                "targets": targets,
                "masks": np.ones((len(rows), self._actions), bool),
            }
            _, costs, values, masses = self._plan.run(None, given)
            best = costs.argmin(1)
            values, masses = values[:, 0], masses[each, best]
            scores = risk.cvar(earned + values.astype(float), masses, levels[:, 0])
        return dict(zip(OUTPUTS, (best, scores, values, masses), strict=True))
