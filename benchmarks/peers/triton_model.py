"""The model of Triton's Python backend. With dynamic batching it gets several requests at once."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from benchmarks.peers.work import Work


class TritonPythonModel:
    def initialize(self, arguments: object) -> None:
        self._work = Work()

    def execute(self, requests: list[Any]) -> list[Any]:
        parts = [request.inputs()[0].as_numpy() for request in requests]
        outputs = self._work(parts[0] if len(parts) == 1 else np.concatenate(parts))
        responses, start = [], 0
        for part in parts:
            own, start = slice(start, start + len(part)), start + len(part)
            tensors = [
                triton.Tensor(name, array if len(array) == 1 else array[own])
                for name, array in outputs.items()
            ]
            responses.append(triton.InferenceResponse(tensors))
        return responses
