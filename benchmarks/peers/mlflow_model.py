"""The pyfunc of `mlflow models serve`."""

from typing import Any

import numpy as np

from benchmarks.peers.work import Work


class Model:
    def __init__(self, folder: str) -> None:
        self._work = Work()

    def predict(self, model_input: Any) -> dict[str, Any]:
        outputs = self._work(np.asarray(model_input, np.float32))
        return {name: array.tolist() for name, array in outputs.items()}


_load_pyfunc = Model
