"""The choice of a device, and what is asked of torch and onnxruntime."""

import re
from pathlib import Path

import onnxruntime
import pytest
import torch
from torch.overrides import TorchFunctionMode

import tailwise_training
from tailwise import InvalidArgument, TailwiseError
from tailwise.runtime import Runtime
from tailwise_training.devices import choose_device
from tailwise_training.settings import GreedySettings
from tests.pretend_gpu import pretend_gpu

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


class Failing(TorchFunctionMode):
    def __init__(self, name, error):
        super().__init__()
        self.name, self.error = name, error

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ == self.name:
            raise self.error
        return function(*arguments, **options or {})


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        ("ones", torch.AcceleratorError, NO_KERNELS),
        ("ones", torch.cuda.DeferredCudaCallError, "CUDA call failed lazily at initialization"),
        ("matmul", RuntimeError, "CUDA error: CUBLAS_STATUS_ARCH_MISMATCH"),
        ("cpu", torch.AcceleratorError, "CUDA error: unspecified launch failure"),
    ],
)
def test_a_gpu_that_cannot_run_a_kernel_is_not_chosen(caplog, call, kind, cause):
    with pretend_gpu(), Failing(call, kind(f"{cause}\nFor debugging consider passing")):
        assert choose_device(GreedySettings()).type == "cpu"
        for flag, given in (
            ("--device cuda", {"device": "cuda"}),
            ("--cuda-graph", {"cuda_graph": True}),
        ):
            with pytest.raises(InvalidArgument, match=f'^{flag}: torch .*"{cause}". Leave it out'):
                choose_device(GreedySettings(**given))
    (warning,) = caplog.messages
    assert re.fullmatch(f'Training on the CPU: torch .*"{cause}". For CUDA, .*', warning)


def test_auto_says_nothing_of_a_gpu_that_works_or_is_absent(caplog, monkeypatch):
    with pretend_gpu():
        assert choose_device(GreedySettings()).type == "cuda"
        assert choose_device(GreedySettings(device="cpu")).type == "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device(GreedySettings()).type == "cpu"
    assert not caplog.messages


def test_serving_on_cuda_keeps_float32_and_makes_no_slow_search(monkeypatch):
    asked = []

    def refuse(graph, options, providers, **rest):
        asked.extend(providers)
        raise RuntimeError("no GPU")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", refuse)
    with pytest.raises(TailwiseError, match="no GPU"):
        Runtime(b"", "cuda")
    assert dict(asked) == {
        "CUDAExecutionProvider": {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    }


def test_training_uses_no_private_name_of_torch():
    sources = (path.read_text() for path in Path(tailwise_training.__file__).parent.rglob("*.py"))
    assert not re.findall(r"\btorch[\w.]*(?:\.| import )_[A-Za-z]\w*", "".join(sources))
