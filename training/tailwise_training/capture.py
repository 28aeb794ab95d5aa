"""An update as one CUDA graph, which saves launching its hundreds of small kernels one by one."""

from collections.abc import Callable

import torch
from torch import Tensor

from tailwise_training.replay import Transitions

Losses = dict[str, Tensor]
# Libraries set themselves up in the first calls, which a graph cannot hold.
EAGER_UPDATES = 3


class Captured:
    """A graph keeps the tensors and the Python numbers that it met. When those change, `forget`."""

    def __init__(self, update: Callable[[Transitions], Losses]) -> None:
        self._update, self._stream, self._eager = update, torch.cuda.Stream(), EAGER_UPDATES
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Transitions) -> Losses:
        if self._eager:
            self._eager -= 1
            return self._on_own_stream(batch)
        if self._graph is None:
            self._batch, self._graph = batch.map(Tensor.clone), torch.cuda.CUDAGraph()
            # This records the update, and does not run it.
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._losses = self._update(self._batch)
        for recorded, column in zip(self._batch.tensors(), batch.tensors(), strict=True):
            recorded.copy_(column)
        self._graph.replay()
        return self._losses

    def forget(self) -> None:
        self._graph, self._eager = None, 1

    def _on_own_stream(self, batch: Transitions) -> Losses:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            losses = self._update(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return losses
