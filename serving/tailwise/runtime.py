"""Runs a bundle's graph with onnxruntime."""

from typing import Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from tailwise import risk
from tailwise.bundle import Example
from tailwise.decisions import Floats
from tailwise.errors import BadBundle, InvalidArgument

Device = Literal["cpu", "cuda"]

INPUT = "observations"
# The last is there for Box actions only.
OUTPUTS = ["values", "probabilities", "actions"]

_CUDA = "CUDAExecutionProvider"
_CUDA_FIX = (
    "It needs an NVIDIA GPU, CUDA 13 and onnxruntime-gpu in place of onnxruntime "
    "(`make install-gpu`). Or use --device cpu."
)


class Runtime:
    def __init__(self, graph: bytes, device: Device = "cpu") -> None:
        self.session = _open_session(graph, device)
        self._outputs = OUTPUTS[: len(self.session.get_outputs())]

    def run(self, observations: Floats) -> list[Floats]:
        outputs: list[Floats] = self.session.run(self._outputs, {INPUT: observations})
        return outputs

    def check(self, examples: tuple[Example, ...]) -> None:
        """Refuse a graph that does not give the answers it gave when it was exported."""
        for example in examples:
            try:
                values, probabilities, *_ = self.run(np.array([example.observation], np.float32))
                tolerance = 1e-3 * np.ptp(values) + 1e-6 * np.abs(values).max()
                misses = moments(values, probabilities)[:, 0] - [example.means, example.deviations]
            except Exception as error:  # onnxruntime's errors share no narrower base.
                raise BadBundle(f"the graph fails on a stored example: {error}") from None
            if not (np.abs(misses) <= tolerance).all():
                raise BadBundle(
                    f"the graph misses a stored example by {np.abs(misses).max():.3g}, so it is "
                    "not the model that the manifest describes. Copy or train it again."
                )


def moments(values: Floats, probabilities: Floats) -> NDArray[np.float64]:
    """Means and deviations, [2, rows, actions]."""
    precise = values.astype(np.float64), probabilities.astype(np.float64)
    return np.stack([risk.mean(*precise), np.sqrt(risk.variance(*precise))])


def _open_session(graph: bytes, device: Device) -> onnxruntime.InferenceSession:
    if device not in ("cpu", "cuda"):
        raise InvalidArgument(f"device: got {device!r}, want cpu or cuda")
    options = onnxruntime.SessionOptions()
    # The default pool is sized for the host, not the container, and spins while idle.
    options.intra_op_num_threads = 1
    providers: list[object] = ["CPUExecutionProvider"]
    if device == "cuda":
        if _CUDA not in onnxruntime.get_available_providers():
            raise InvalidArgument(f"device cuda: this onnxruntime has no CUDA support. {_CUDA_FIX}")
        onnxruntime.preload_dlls()
        # TF32 keeps three digits, too few for the level of returns.
        providers = [(_CUDA, {"use_tf32": 0})]
    try:
        session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no narrower base.
        advice = _CUDA_FIX if device == "cuda" else "Copy or train the model again."
        raise BadBundle(f"onnxruntime cannot load it on {device}: {error}\n{advice}") from None
    # When CUDA fails to load, onnxruntime moves to the CPU and raises nothing.
    if device == "cuda" and session.get_providers()[0] != _CUDA:
        raise InvalidArgument(f"device cuda: onnxruntime could not start CUDA. {_CUDA_FIX}")
    return session
