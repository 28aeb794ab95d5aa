"""Bundles made in milliseconds, by editing a stored one: good ones, and bad ones of each kind."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
from benchmarks.processes import ROOT

from tailwise.bundle import GRAPH, MANIFEST, Bundle, checksum
from tailwise.runtime import Runtime, moments
from tailwise.spaces import Discrete
from tailwise_training.tracking import TrackedRun

TABLE = Bundle.read(ROOT / "tests/stored/format-1")
INVENTORY = Bundle.read(ROOT / "models/inventory/1")


def amended(bundle, **fields):
    return replace(bundle, manifest=bundle.manifest.model_copy(update=fields))


PLANLESS = replace(amended(INVENTORY, plan=None), plan=None)


def with_graph(bundle, model):
    graph = model.SerializeToString()
    checksums = bundle.manifest.checksums | {GRAPH: checksum(graph)}
    return amended(replace(bundle, graph=graph), checksums=checksums)


def edited(bundle, output, nodes):
    """`nodes`, in ONNX's text form, lead from `old`, the graph's `output`, to `new`."""
    model = onnx.load_from_string(bundle.graph)
    added = onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node
    for graph, names in (model.graph.node, {output: "old"}), (added, {"new": output}):
        for sides in (side for node in graph for side in (node.input, node.output)):
            sides[:] = [names.get(side, side) for side in sides]
    for constant in model.graph.initializer:
        constant.name = "old" if constant.name == output else constant.name
    model.graph.node.extend(added)
    return with_graph(bundle, model)


def with_true_examples(bundle):
    examples = bundle.manifest.examples
    rows = np.array([example.observation for example in examples], np.float32)
    columns = zip(examples, *moments(*Runtime(bundle.graph).run(rows)).tolist(), strict=True)
    fresh = (e.model_copy(update={"means": (*m,), "deviations": (*d,)}) for e, m, d in columns)
    return amended(bundle, examples=tuple(fresh))


def shifted(bundle, by):
    """Each return of a single decision is so much higher, which shows who answered."""
    nodes = f"by = Constant<value_float = {float(by)}>() new = Add(old, by)"
    return with_true_examples(edited(bundle, "values", nodes))


def forecasting(probabilities, environment):
    """The table's returns of -10, 0, 1, 4 and 20, with these chances for each of its actions."""
    numbers = ", ".join(map(str, np.ravel(probabilities).astype(float)))
    nodes = f"""
        chances = Constant<value = float[3, 5] {{{numbers}}}>()
        nothing = Sub(old, old) new = Add(nothing, chances)
    """
    origin = TABLE.manifest.origin.model_copy(update={"environment": environment})
    return amended(with_true_examples(edited(TABLE, "probabilities", nodes)), origin=origin)


def _spoilt_past_7(output, nodes):
    """The table's examples lie under 7, so they still come out right. `past` is how far over."""
    prelude = """
        edge = Constant<value_float = 7.0>() axes = Constant<value_ints = [1]>()
        most = ReduceMax(observations, axes) over = Sub(most, edge) flat = Relu(over)
        past = Unsqueeze(flat, axes)
    """
    return edited(TABLE, output, prelude + nodes)


def with_outside_weights(path):
    model = onnx.load_from_string(TABLE.graph)
    (weights,) = (
        tensor
        for tensor in model.graph.initializer
        if onnx.numpy_helper.to_array(tensor).size == 15
    )
    path.write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, path.name)
    weights.ClearField("raw_data")
    return with_graph(TABLE, model)


def _then(damage, bundle=TABLE):
    def write(folder):
        bundle.write(folder)
        damage(folder)

    return write


def _cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def _flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def _from_the_future(folder):
    manifest = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(manifest | {"format_version": 99}))


_NOISE = b"no graph"
# How to write each into a folder, and what the log says of it beside a live table.
BAD = {
    "truncated": (_then(lambda folder: _cut(folder / GRAPH)), "does not match its checksum"),
    "corrupt": (_then(lambda folder: _flip(folder / GRAPH)), "does not match its checksum"),
    "half a manifest": (_then(lambda folder: _cut(folder / MANIFEST)), "manifest.json is damaged"),
    "no graph yet": (_then(lambda folder: (folder / GRAPH).unlink()), "cannot read model.onnx"),
    "future format": (_then(_from_the_future), "bundle format 99"),
    "not ONNX": (
        amended(replace(TABLE, graph=_NOISE), checksums={GRAPH: checksum(_NOISE)}).write,
        "onnxruntime cannot load it",
    ),
    "NaN": (edited(TABLE, "values", "new = Log(old)").write, "misses a stored example by nan"),
    "NaN away from its examples": (
        _spoilt_past_7("values", "under = Neg(past) bad = Sqrt(under) new = Add(old, bad)").write,
        "not finite",
    ),
    "too much mass": (_spoilt_past_7("probabilities", "new = Add(old, past)").write, "sum to 1"),
    "wrong shape": (amended(TABLE, atoms=6).write, "outputs have shapes"),
    "other observations": (amended(TABLE, observation_space=Discrete(n=2)).write, "observation"),
    "other actions": (amended(TABLE, action_space=Discrete(n=3, start=1)).write, "action space"),
    "other discount": (amended(TABLE, discount=0.5).write, "its discount is 0.5, not 1.0"),
    "fewer objectives": (amended(TABLE, objectives=("mean",)).write, "lacks the objectives cvar"),
}


def put(write, folder):
    """The folder appears whole."""
    write(draft := folder.with_name(f".{folder.name}"))
    shutil.move(draft, folder)


def register(registry, name, bundle):
    (run := TrackedRun.create(registry, name, {})).log_bundle(bundle)
    return run.register(bundle.manifest.evaluation)


def register_with_no_files(registry, name):
    run = registry.client.get_run(TrackedRun.create(registry, name, {}).id).info
    return registry.client.create_model_version(name, run.artifact_uri + "/x", run.run_id).version
