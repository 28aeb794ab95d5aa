"""A GPU in name only: the CPU does the work, and what CUDA would refuse is refused.

Each storage is marked as on the GPU or not, so that views share the mark. Where CUDA's rule has
rare exceptions, this one is stricter. It cannot see inside a kernel, or inside a backward pass.
"""

from contextlib import contextmanager
from functools import cache

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)

# Operations go by their names with no underscores around, so "add" is also add_ and __add__.
_ARITHMETIC = {"add", "sub", "mul", "div", "truediv", "floordiv", "pow", "mod"}
TAKE_CPU_SCALARS = {
    *(side + name for name in _ARITHMETIC for side in ("", "r", "i")),
    *("eq", "ne", "lt", "le", "gt", "ge", "minimum", "maximum", "where", "fill", "masked_fill"),
}
# They take only a shape or a type from their other tensors. Module.to calls the last.
USE_ONE_TENSOR = {"view_as", "expand_as", "reshape_as", "has_compatible_shallow_copy_type"}
CPU_ONLY = {"numpy", "array", "to_mkldnn"}
FLOATS_ONLY = {"matmul", "mm", "bmm", "mv", "dot", "addmm", "addmv", "linear", "einsum"}
# They give Python a value, or give a tensor whose shape depends on values.
WAIT = {"item", "tolist", "equal", "nonzero", "unique", "__bool__", "__int__", "__float__"}

aten = torch.ops.aten
# These read the device, send it host data, or give a shape that depends on the data.
UNCAPTURABLE = {aten._local_scalar_dense, aten.lift_fresh, aten.nonzero, aten._unique2, aten.equal}


class Refused(RuntimeError):
    """CUDA would raise here."""


def on_gpu(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "on_gpu")


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


@contextmanager
def pretend_gpu():
    """Within it, torch sees a GPU."""
    gpu = _PretendGPU()
    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in {
            "is_available": lambda: True,
            "manual_seed_all": gpu.generator.manual_seed,
            "get_rng_state": gpu.generator.get_state,
            "set_rng_state": gpu.generator.set_state,
            "set_sync_debug_mode": gpu.set_sync_debug_mode,
        }.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", _grouped)
        with gpu:
            yield


class _PretendGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.generator, self._may_wait = torch.Generator(), True

    def set_sync_debug_mode(self, mode):
        self._may_wait = mode != "error"

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function.__name__ in ("__get__", "__set__"):
            return _attribute(function, *arguments)
        name = function.__name__.strip("_")
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **options)
        if name in USE_ONE_TENSOR:
            return function(*arguments, **options)
        tensors = list(tensors_in((*arguments, *options.values())))
        if name == "copy":
            self._check_transfer(*map(on_gpu, tensors))
            return function(*arguments, **options)
        there = any(map(on_gpu, tensors))
        if name in ("getitem", "setitem"):
            self._check_indexing(*arguments)
        elif there:
            self._check_operands(function.__name__, tensors)
        if (device := options.get("device")) is not None:
            there = torch.device(device).type == "cuda"
            options = options | {"device": "cpu" if there else device}
        elif name in ("tensor", "as_tensor"):
            there = there and isinstance(arguments[0], Tensor)
        if name in ("tensor", "as_tensor", "new_tensor"):
            return self._from_data(function, arguments, options, there)
        if not there:
            return function(*arguments, **options)
        if _is_random(name):
            if options.get("generator") is not None:
                raise Refused(f"{name}: a tensor on the GPU cannot draw from a CPU's generator")
            with self._own_random_numbers():
                return _marked(function(*arguments, **options))
        return _marked(function(*arguments, **options))

    def _move(self, name, tensor, *arguments, **options):
        there, copy = {"cpu": False, "cuda": True}.get(name, on_gpu(tensor)), options.get("copy")
        dtype = tensor.dtype
        for given in *arguments, *options.values():
            if isinstance(given, Tensor):
                there, dtype = on_gpu(given), given.dtype
            elif isinstance(given, str | torch.device):
                there = torch.device(given).type == "cuda"
            elif isinstance(given, torch.dtype):
                dtype = given
        self._check_transfer(there, on_gpu(tensor))
        layout = options.get("memory_format", torch.preserve_format)
        moved = tensor.to(dtype, copy=bool(copy) or there != on_gpu(tensor), memory_format=layout)
        return _marked(moved) if there else moved

    def _from_data(self, function, arguments, options, there):
        data = arguments[-1]
        self._check_transfer(there, was_there := isinstance(data, Tensor) and on_gpu(data))
        made = function(*arguments, **options)
        made = made if there == was_there else made.clone()
        return _marked(made) if there else made

    def _check_operands(self, full_name, tensors):
        name = full_name.strip("_")
        if name in CPU_ONLY:
            raise Refused(f"{name} needs a tensor on the CPU")
        if name in FLOATS_ONLY and not tensors[0].is_floating_point():
            raise Refused(f"{name} has no CUDA kernel for {tensors[0].dtype}")
        if full_name in WAIT:
            self._wait(name)
        in_place = full_name == f"{name}_" or (name[0] == "i" and name[1:] in _ARITHMETIC)
        for place, tensor in enumerate(tensors):
            is_scalar = tensor.dim() == 0 and not (in_place and place == 0)
            if not (on_gpu(tensor) or (is_scalar and name in TAKE_CPU_SCALARS)):
                raise Refused(f"{name} mixes tensors on the GPU and on the CPU")

    def _check_indexing(self, tensor, key, value=None):
        there, indices = on_gpu(tensor), list(tensors_in([key]))
        for index in indices:
            if on_gpu(index) and not there:
                raise Refused("a tensor on the CPU is indexed by one on the GPU")
            self._check_transfer(there, on_gpu(index))
            if there and index.dtype == torch.bool:
                self._wait("indexing by a mask")
        if isinstance(value, Tensor):
            # Assigning to a slice is a copy, which may cross. Assigning at indices is a kernel.
            if indices and value.dim() and on_gpu(value) != there:
                raise Refused("assigning at indices mixes tensors on the GPU and on the CPU")
            self._check_transfer(there, on_gpu(value))

    def _check_transfer(self, to_gpu, from_gpu):
        if to_gpu != from_gpu:
            self._wait("a copy between devices")

    def _wait(self, cause):
        if not self._may_wait:
            raise Refused(f"{cause} synchronizes with the GPU")

    @contextmanager
    def _own_random_numbers(self):
        """A GPU has its own default generator, which a checkpoint must hold too."""
        cpu_state = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(cpu_state)


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: the same kernels, on the same tensors and Python numbers."""

    def __init__(self):
        super().__init__()
        self.calls, self.has_run = [], True

    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        assert kernel.overloadpacket not in UNCAPTURABLE
        results = kernel(*arguments, **options or {})
        self.calls.append((kernel, arguments, options or {}, results))
        return results

    @torch.no_grad()
    def replay(self):
        # Recording has run the first one, which a real capture does not.
        for kernel, arguments, options, kept in () if self.has_run else self.calls:
            fresh = kernel(*arguments, **options)
            for old, new in zip(tree_leaves(kept), tree_leaves(fresh), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)
        self.has_run = False


def _attribute(accessor, tensor, *value):
    answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
    name = getattr(accessor.__self__, "__name__", None)
    return answers[name] if name in answers and on_gpu(tensor) else accessor(tensor, *value)


def _grouped(lists, with_indices, group=torch._C._group_tensors_by_device_and_dtype):
    """Adam asks C++ where its parameters are, and that passes by the mode."""
    groups = group(lists, with_indices)
    return {(lists[0][0].device, dtype): own for (_, dtype), own in groups.items()}


def _marked(result):
    for tensor in tensors_in([result]):
        tensor.untyped_storage().on_gpu = True
    return result


@cache
def _is_random(name):
    operators = (getattr(torch.ops.aten, own, None) for own in (name, f"{name}_"))
    return any(
        torch.Tag.nondeterministic_seeded in getattr(operator, overload).tags
        for operator in operators
        if hasattr(operator, "overloads")
        for overload in operator.overloads()
    )
