"""Runs a bundle's graphs with onnxruntime."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from tailwise import risk
from tailwise.bundle import Example, Manifest
from tailwise.decisions import Doubles, Floats
from tailwise.errors import BadBundle, InvalidArgument
from tailwise.spaces import ActionSpace, Box

Device = Literal["cpu", "cuda"]

INPUT = "observations"
# The last is there for Box actions only.
OUTPUTS = ["values", "probabilities", "actions"]

# Between runtimes: on cumulative probabilities; on values and actions, as a share of their range.
TOLERANCE = 1e-3
# With no mask, an action is left out if it was allowed under this share as often as another.
SELDOM = 0.1

_MISMATCH = "It is not the model that the manifest describes. Copy or train it again."
_OUTSIDE_WEIGHTS = "session.model_external_initializers_file_folder_path"
_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    # TF32 keeps three digits, too few for the level of returns.
    "use_tf32": 0,
    # An algorithm is chosen whenever the batch size changes, and the default search is slow.
    "cudnn_conv_algo_search": "HEURISTIC",
}
_CUDA_FIX = (
    "It needs an NVIDIA GPU, CUDA 13 and onnxruntime-gpu in place of onnxruntime "
    "(`make install-gpu`). Or use --device cpu."
)


class Runtime:
    """Runs the graph of single decisions."""

    inputs: ClassVar[list[str]] = [INPUT]
    outputs: ClassVar[list[str]] = OUTPUTS

    def __init__(self, graph: bytes, device: Device = "cpu") -> None:
        self.session = _open_session(graph, device)
        self._outputs = self.outputs[: len(self.session.get_outputs())]

    def run(self, *arrays: NDArray[Any]) -> list[Floats]:
        outputs: list[Floats] = self.session.run(self._outputs, dict(zip(self.inputs, arrays)))  # noqa: B905
        return outputs

    def check(self, manifest: Manifest) -> None:
        """Refuse a graph that does not give the answers it gave when it was exported."""
        with _on_examples():
            outputs = self.run(_observations(manifest, manifest.examples))
            self._compare(outputs, manifest.examples, manifest.action_space, manifest.atoms)

    @staticmethod
    def steady(actions: ActionSpace) -> slice:
        """The weighed actions whose outputs rounding cannot change much."""
        return slice(None)

    def _compare(
        self, outputs: list[Floats], examples: Sequence[Example], space: ActionSpace, atoms: int
    ) -> None:
        values, probabilities, *proposals = outputs
        wanted = np.array([(example.means, example.deviations) for example in examples])
        weighed = len(examples), wanted.shape[-1] if isinstance(space, Box) else space.count
        lengths = [atoms] + [space.size] * isinstance(space, Box)
        shapes = [output.shape for output in (probabilities, *proposals)]
        if shapes != [(*weighed, length) for length in lengths]:
            raise BadBundle(f"the graph's outputs have shapes {shapes}. {_MISMATCH}")
        misses = np.abs(moments(values, probabilities) - wanted.swapaxes(0, 1))
        if not (misses[..., self.steady(space)] <= tolerance(values)).all():
            raise BadBundle(f"the graph misses a stored example by {misses.max():.3g}. {_MISMATCH}")


class PlanRuntime(Runtime):
    """Runs the graph of whole episodes."""

    inputs: ClassVar[list[str]] = [INPUT, "utilities", "levels", "targets", "masks"]
    outputs: ClassVar[list[str]] = ["planned_targets", "costs", *OUTPUTS]

    def check(self, manifest: Manifest) -> None:
        assert manifest.plan is not None
        examples = manifest.plan.examples
        with _on_examples():
            wanted = np.array([example.costs for example in examples])
            _, costs, *outputs = self.run(
                _observations(manifest, examples),
                np.array([[example.utility] for example in examples], np.int64),
                np.zeros((len(examples), 1), np.float32),
                np.array([[example.target] for example in examples], np.float32),
                np.ones(wanted.shape, np.bool_),
            )
            self._compare(outputs, examples, manifest.action_space, manifest.plan.atoms)
            misses = np.abs(costs - wanted)[:, self.steady(manifest.action_space)]
            if not (misses <= cost_tolerance(wanted)).all():
                raise BadBundle(f"the plan misses the costs of a stored example. {_MISMATCH}")

    @staticmethod
    def steady(actions: ActionSpace) -> slice:
        # The first Box action is the best of several for the mean, and those often nearly tie.
        return slice(isinstance(actions, Box), None)


class MaskRuntime(Runtime):
    """Runs the graph of how often training allowed each action in a state."""

    outputs: ClassVar[list[str]] = ["chances"]

    def allowed(self, observations: Floats) -> NDArray[np.bool_]:
        (chances,) = self.run(observations)
        usual: NDArray[np.bool_] = ~(chances < SELDOM * chances.max(1, keepdims=True))
        return usual

    def check(self, manifest: Manifest) -> None:
        with _on_examples():
            rows = _observations(manifest, manifest.examples)
            if self.allowed(rows).shape != (len(rows), len(manifest.examples[0].means)):
                raise BadBundle(f"the masks are of another length. {_MISMATCH}")


def _observations(manifest: Manifest, examples: Sequence[Example]) -> Floats:
    rows = np.array([example.observation for example in examples], np.float32)
    return rows.reshape(len(examples), manifest.observation_space.size + bool(manifest.horizon))


@contextmanager
def _on_examples() -> Iterator[None]:
    try:
        yield
    except BadBundle:
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise BadBundle(f"the graph fails on its stored examples: {error}") from None


def cost_tolerance(costs: NDArray[Any]) -> NDArray[Any]:
    """For [rows, actions] costs, whose size differs with each row's utility."""
    allowed: NDArray[Any] = 10 * TOLERANCE * (np.abs(costs).max(1, keepdims=True) + 1)
    return allowed


def tolerance(values: Floats) -> float:
    """How far rounding on another machine may move these returns."""
    return float(TOLERANCE * np.ptp(values, axis=-1).max() + 1e-6 * np.abs(values).max())


def moments(values: Floats, probabilities: Floats) -> Doubles:
    """Means and deviations, [2, rows, actions]."""
    return np.stack(
        [risk.mean(values, probabilities), np.sqrt(risk.variance(values, probabilities))]
    )


def _open_session(graph: bytes, device: Device) -> onnxruntime.InferenceSession:
    if device not in ("cpu", "cuda"):
        raise InvalidArgument(f"device: got {device!r}, want cpu or cuda")
    options = onnxruntime.SessionOptions()
    # The default pool is sized for the host, not the container, and spins while idle.
    options.intra_op_num_threads = 1
    # A graph may name other files for its weights, which no checksum would cover.
    options.add_session_config_entry(_OUTSIDE_WEIGHTS, os.devnull)
    providers: list[object] = ["CPUExecutionProvider"]
    if device == "cuda":
        if _CUDA not in onnxruntime.get_available_providers():
            raise InvalidArgument(f"device cuda: this onnxruntime has no CUDA support. {_CUDA_FIX}")
        onnxruntime.preload_dlls()
        providers = [(_CUDA, _CUDA_OPTIONS)]
    try:
        session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no narrower base.
        advice = _CUDA_FIX if device == "cuda" else "Copy or train the model again."
        raise BadBundle(f"onnxruntime cannot load it on {device}: {error}\n{advice}") from None
    # When CUDA fails to load, onnxruntime moves to the CPU and raises nothing.
    if device == "cuda" and session.get_providers()[0] != _CUDA:
        raise InvalidArgument(f"device cuda: onnxruntime could not start CUDA. {_CUDA_FIX}")
    return session
