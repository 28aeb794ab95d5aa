"""Runs a bundle's graph with onnxruntime."""

from typing import Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from tailwise import risk
from tailwise.bundle import Manifest
from tailwise.decisions import Floats
from tailwise.errors import BadBundle, InvalidArgument
from tailwise.spaces import Box, Discrete

Device = Literal["cpu", "cuda"]

INPUT = "observations"
# The last is there for Box actions only.
OUTPUTS = ["values", "probabilities", "actions"]

# Between runtimes: on cumulative probabilities; on values and actions, as a share of their range.
TOLERANCE = 1e-3

_MISMATCH = "It is not the model that the manifest describes. Copy or train it again."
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

    def check(self, manifest: Manifest) -> None:
        """Refuse a graph that does not give the answers it gave when it was exported."""
        examples, space = manifest.examples, manifest.action_space
        try:
            rows = np.array([example.observation for example in examples], np.float32)
            values, probabilities, *proposals = self.run(
                rows.reshape(len(examples), manifest.observation_space.size)
            )
            wanted = np.array([(example.means, example.deviations) for example in examples])
            misses = np.abs(moments(values, probabilities) - wanted.swapaxes(0, 1))
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise BadBundle(f"the graph fails on its stored examples: {error}") from None
        weighed = len(rows), space.n if isinstance(space, Discrete) else wanted.shape[-1]
        lengths = [manifest.atoms] + [space.size] * isinstance(space, Box)
        shapes = [output.shape for output in (probabilities, *proposals)]
        if shapes != [(*weighed, length) for length in lengths]:
            raise BadBundle(f"the graph's outputs have shapes {shapes}. {_MISMATCH}")
        if not (misses <= tolerance(values)).all():
            raise BadBundle(f"the graph misses a stored example by {misses.max():.3g}. {_MISMATCH}")


def tolerance(values: Floats) -> float:
    """How far rounding on another machine may move these returns."""
    return float(TOLERANCE * np.ptp(values, axis=-1).max() + 1e-6 * np.abs(values).max())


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
