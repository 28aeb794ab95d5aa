"""The model of MLServer."""

from collections.abc import AsyncIterator

import numpy as np
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

from benchmarks.peers.work import OUTPUTS, Work


class Model(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._work = Work()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        (given,) = payload.inputs
        rows = np.array(given.data.root, np.float32).reshape(given.shape)
        arrays = self._work(rows)
        if self.settings.max_batch_size:
            # MLServer splits each output by its rows.
            arrays["values"] = np.broadcast_to(arrays["values"], arrays["probabilities"].shape)
        outputs = [
            ResponseOutput(
                name=name, datatype=OUTPUTS[name], shape=array.shape, data=array.ravel().tolist()
            )
            for name, array in arrays.items()
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)

    async def predict_stream(
        self, payloads: AsyncIterator[InferenceRequest]
    ) -> AsyncIterator[InferenceResponse]:
        async for payload in payloads:
            yield await self.predict(payload)
