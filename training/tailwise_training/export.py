"""From a torch network to a bundle that is known to give the same answers."""

import logging
import warnings

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tailwise.bundle import FORMAT_VERSION, GRAPH, Bundle, Example, Manifest, Origin, checksum
from tailwise.errors import TailwiseError
from tailwise.objectives import KINDS
from tailwise.runtime import INPUT, OUTPUTS, TOLERANCE, Runtime, moments, tolerance
from tailwise.spaces import Box, Space

CHECKED_BATCH_SIZES = (1, 2, 7, 256)
EXAMPLES = 3


def export(
    network: nn.Module, seen: Tensor, spaces: tuple[Space, Space], discount: float, origin: Origin
) -> Bundle:
    """The network is on the CPU. `seen` holds the observations that training met."""
    network = network.eval()
    observations = seen[torch.randint(len(seen), (max(CHECKED_BATCH_SIZES),))].cpu()
    observation_space, action_space = spaces
    graph = to_onnx(network, observations)
    runtime = Runtime(graph)
    check_against_torch(runtime, network, observations, action_space)
    if isinstance(observation_space, Box):
        low, high = (tuple(bound.tolist()) for bound in seen.aminmax(dim=0))
        observation_space = Box(shape=observation_space.shape, low=low, high=high)
    rows = observations[:EXAMPLES].numpy()
    values, probabilities, *_ = runtime.run(rows)
    examples = zip(rows.tolist(), *moments(values, probabilities).tolist(), strict=True)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        observation_space=observation_space,
        action_space=action_space,
        discount=discount,
        atoms=values.shape[-1],
        objectives=tuple(kind.name for kind in KINDS),
        checksums={GRAPH: checksum(graph)},
        origin=origin,
        examples=tuple(Example(observation=o, means=m, deviations=d) for o, m, d in examples),
    )
    return Bundle(manifest, graph)


@torch.no_grad()
def to_onnx(network: nn.Module, observations: Tensor) -> bytes:
    # With one row the exporter would fix the batch size, in silence.
    example = observations[:2]
    for exporter in "torch.onnx", "onnx_ir", "onnxscript":
        logging.getLogger(exporter).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network,
            (example,),
            input_names=[INPUT],
            output_names=OUTPUTS[: len(network(example))],
            dynamic_shapes=({0: "rows"},),
            opset_version=20,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold stack traces, with this machine's paths.
    graph = model.graph
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.value_info:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    serialised: bytes = model.SerializeToString()
    return serialised


@torch.no_grad()
def check_against_torch(
    runtime: Runtime, network: nn.Module, observations: Tensor, actions: Space
) -> None:
    for size in CHECKED_BATCH_SIZES:
        batch = observations[:size]
        try:
            outputs = runtime.run(batch.numpy())
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise _refusal(f"it fails on a batch of {size}: {error}") from None
        for name, given, tensor in zip(OUTPUTS, outputs, network(batch), strict=False):
            wanted = tensor.numpy()
            if given.shape != wanted.shape:
                raise _refusal(f"its {name} have shape {given.shape}, and torch's {wanted.shape}")
            miss = given - wanted
            allowed: ArrayLike
            if name == "probabilities":
                miss, allowed = miss.cumsum(-1), TOLERANCE
            elif name == "actions" and isinstance(actions, Box):
                allowed = TOLERANCE * np.subtract(actions.high, actions.low)
            else:
                allowed = tolerance(wanted)
            if not (np.abs(miss) <= allowed).all():
                raise _refusal(
                    f"its {name} differ from torch's by {np.abs(miss).max():.3g} "
                    f"on a batch of {size}"
                )


def _refusal(cause: str) -> TailwiseError:
    return TailwiseError(
        f"the ONNX export is refused, because {cause}. Nothing was registered. "
        "Try the version of torch that constraints.txt names."
    )
