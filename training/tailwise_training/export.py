"""From a torch network to a bundle that is known to give the same answers."""

import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from onnxscript import optimizer
from torch import Tensor, nn

from tailwise import bundle
from tailwise.bundle import Bundle, Example, Manifest, Origin, PlanExample, PlanManifest
from tailwise.decisions import Floats
from tailwise.errors import TailwiseError
from tailwise.objectives import KINDS
from tailwise.planning import EPISODE_KINDS
from tailwise.ranges import declared_bounds
from tailwise.runtime import (
    TOLERANCE,
    MaskRuntime,
    PlanRuntime,
    Runtime,
    cost_tolerance,
    moments,
    tolerance,
)
from tailwise.spaces import ActionSpace, Box, Space
from tailwise_training.branching import skip_when_unchosen
from tailwise_training.coverage import Coverage
from tailwise_training.images import torso_text
from tailwise_training.planning.served import ServedPlan

CHECKED_BATCH_SIZES = (1, 2, 7, 256)
EXAMPLES = 3
# A plan's graph makes choices inside, and where two nearly tie, rounding may take the other.
PLAN_ROWS_APART = 0.1


def export(
    network: nn.Module,
    seen: Tensor,
    spaces: tuple[Space, ActionSpace],
    discount: float,
    origin: Origin,
    plan: ServedPlan | None = None,
    horizon: int | None = None,
    usual_masks: nn.Module | None = None,
    coverage: Coverage | None = None,
) -> Bundle:
    """The networks are on the CPU. `seen` holds inputs that training met, and `coverage` more."""
    coverage = coverage or Coverage(spaces[0])
    coverage.add(seen.cpu())
    observations = seen[torch.randint(len(seen), (max(CHECKED_BATCH_SIZES),))].cpu()
    observation_space, action_space = spaces
    graph = to_onnx(network.eval(), [observations], Runtime)
    runtime = Runtime(graph)
    check_against_torch(runtime, network, [observations], action_space)
    rows = observations[:EXAMPLES].numpy()
    values, probabilities, *_ = runtime.run(rows)
    plan_graph, about_plan = (
        _export_plan(plan, observations, action_space) if plan else (None, None)
    )
    masks = to_onnx(usual_masks.eval(), [observations], MaskRuntime) if usual_masks else None
    if masks and usual_masks:
        check_against_torch(MaskRuntime(masks), usual_masks, [observations], action_space)
    files = {bundle.GRAPH: graph, bundle.PLAN: plan_graph, bundle.MASKS: masks}
    manifest = Manifest(
        format_version=bundle.FORMAT_VERSION,
        observation_space=coverage.space(),
        action_space=action_space,
        discount=discount,
        horizon=horizon,
        atoms=values.shape[-1],
        objectives=tuple(kind.name for kind in KINDS),
        checksums={name: bundle.checksum(content) for name, content in files.items() if content},
        origin=origin,
        examples=tuple(Example(**fields) for fields in _examples(rows, values, probabilities)),
        plan=about_plan,
        masked=masks is not None,
        torso=torso_text(observation_space),
        declared_bounds=declared_bounds(observation_space),
        visited=coverage.visited(),
    )
    return Bundle(manifest, graph, plan_graph, masks)


def _export_plan(
    plan: ServedPlan, observations: Tensor, actions: ActionSpace
) -> tuple[bytes, PlanManifest]:
    inputs = plan.eval().drawn_inputs(observations)
    graph = to_onnx(plan, inputs, PlanRuntime)
    runtime = PlanRuntime(graph)
    check_against_torch(runtime, plan, inputs, actions, PLAN_ROWS_APART)
    rows, utilities, levels, targets, masks = (tensor[:EXAMPLES].numpy() for tensor in inputs)
    _, costs, values, probabilities, *_ = runtime.run(rows, utilities, 0 * levels, targets, masks)
    columns = utilities[:, 0].tolist(), targets[:, 0].tolist(), costs.tolist()
    examples = tuple(
        PlanExample(**fields, utility=utility, target=target, costs=own)
        for fields, utility, target, own in zip(
            _examples(rows, values, probabilities), *columns, strict=True
        )
    )
    objectives = tuple(kind.name for kind in EPISODE_KINDS)
    return graph, PlanManifest(atoms=values.shape[-1], objectives=objectives, examples=examples)


def _examples(rows: Floats, values: Floats, probabilities: Floats) -> list[dict[str, Any]]:
    columns = zip(rows.tolist(), *moments(values, probabilities).tolist(), strict=True)
    return [dict(zip(Example.model_fields, row, strict=True)) for row in columns]


@torch.no_grad()
def to_onnx(network: nn.Module, inputs: Sequence[Tensor], runtime: type[Runtime]) -> bytes:
    # With one row the exporter would fix the batch size, in silence.
    example = tuple(tensor[:2] for tensor in inputs)
    for exporter in "torch.onnx", "onnx_ir", "onnxscript":
        logging.getLogger(exporter).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            program = torch.onnx.export(
                network,
                example,
                input_names=runtime.inputs,
                output_names=runtime.outputs[: len(network(*example))],
                dynamic_shapes=({0: "rows"},) * len(example),
                opset_version=20,
                dynamo=True,
                # Its rewrites mix up the bounds of a tensor that is clamped in two ways.
                optimize=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise _refusal(f"torch cannot convert the network: {cause}") from None
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    # The exporter's notes hold stack traces, with this machine's paths.
    graph = model.graph
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.value_info:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    if runtime is PlanRuntime:
        # A quarter of the plan's graph serves an episode's first step alone.
        skip_when_unchosen(graph, runtime.outputs[0])
    serialised: bytes = model.SerializeToString()
    return serialised


@torch.no_grad()
def check_against_torch(
    runtime: Runtime,
    network: nn.Module,
    inputs: Sequence[Tensor],
    actions: ActionSpace,
    apart: float = 0,
) -> None:
    """Every row is run at each batch size. `apart` is the share of them that may differ."""
    arrays, count = [tensor.numpy() for tensor in inputs], len(inputs[0])
    outputs = dict(zip(runtime.outputs, map(Tensor.numpy, network(*inputs)), strict=False))
    for size in CHECKED_BATCH_SIZES:
        for (name, wanted), given in zip(
            outputs.items(), _in_batches(runtime, arrays, size), strict=True
        ):
            if given.shape[1:] != wanted.shape[1:]:
                raise _refusal(f"its {name} have shape {given.shape}, and torch's {wanted.shape}")
            miss = (given - wanted).cumsum(-1) if name == "probabilities" else given - wanted
            if name in ("costs", "probabilities", "actions") or (
                name == "values" and miss.shape[1] > 1
            ):
                miss = miss[:, runtime.steady(actions)]
            close = (np.abs(miss) <= _allowed(name, wanted, actions)).reshape(count, -1).all(1)
            if (~close).sum() > math.ceil(apart * count):
                raise _refusal(
                    f"its {name} differ from torch's by {np.abs(miss).max():.3g} "
                    f"on a batch of {size}"
                )


def _in_batches(runtime: Runtime, arrays: Sequence[Floats], size: int) -> list[Floats]:
    """Each output for all rows, from batches of this size."""
    parts = []
    for start in range(0, len(arrays[0]), size):
        batch = [array[start : start + size] for array in arrays]
        try:
            outputs = runtime.run(*batch)
            # Values that all rows share come once.
            parts.append([np.broadcast_to(o, (len(batch[0]), *o.shape[1:])) for o in outputs])
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise _refusal(f"it fails on a batch of {size}: {error}") from None
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _allowed(name: str, wanted: Floats, actions: ActionSpace) -> ArrayLike:
    if name in ("probabilities", "chances"):
        return TOLERANCE
    if name == "actions" and isinstance(actions, Box):
        return TOLERANCE * np.subtract(actions.high, actions.low)
    if name == "costs":
        return cost_tolerance(wanted)
    return tolerance(wanted if name == "values" else wanted.T)


def _refusal(cause: str) -> TailwiseError:
    return TailwiseError(
        f"the ONNX export is refused, because {cause}. Nothing was registered. "
        "Try the version of torch that constraints.txt names."
    )
