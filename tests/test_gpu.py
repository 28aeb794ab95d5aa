"""CUDA's graphs and rules, as far as a CPU can check them; and the rest, where there is a GPU."""

from contextlib import nullcontext
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import Tensor, nn

from tailwise import CVaR
from tailwise.policy import LocalPolicy
from tailwise_training import archive, layers, training
from tests.pretend_gpu import Recording, pretend_gpu
from tests.training import opened, train

SMALL = {"steps": 800, "envs": 4, "warmup": 100, "batch_size": 32, "hidden": 16, "atoms": 11}
CASES = [
    ("c51", "Taxi-v4", {"horizon": 40, "updates": 2, "steps": 500}),
    ("c51", "tests.environments:Depot-v0", {"steps": 400}),
    ("dpo", "tests.environments:Aim-v0", {"steps": 500}),
    pytest.param("d4pg", "tests.environments:Aim-v0", {"steps": 300}, marks=pytest.mark.long),
    ("sdpg", "tests.environments:Aim-v0", {"steps": 300}),
    *(
        pytest.param(agent, "Taxi-v4", {"steps": 500}, marks=pytest.mark.long)
        for agent in ("qr-dqn", "iqn", "fqf", "nc-qr-dqn", "ndqfn", "spl-dqn", "vdgl", "wq-dqn")
    ),
]

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def _recorded_graphs(monkeypatch):
    stream = SimpleNamespace(wait_stream=lambda other: None)
    for name, stand_in in {
        "CUDAGraph": Recording,
        "graph": lambda graph, stream: graph,
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(training, "choose_device", lambda settings: torch.device("cpu"))
    monkeypatch.setattr(layers, "_HAS_ONEDNN", False)


def final_weights(agent, env_id, **given):
    with opened(agent, env_id, **SMALL | given) as run:
        list(run.rounds())
        return run.agent.served().state_dict()


@pytest.mark.usefixtures("_recorded_graphs")
@pytest.mark.parametrize(("agent", "env_id", "more"), CASES)
def test_an_update_that_is_recorded_once_and_replayed_learns_the_same(agent, env_id, more):
    eager, replayed = (final_weights(agent, env_id, cuda_graph=on, **more) for on in (False, True))
    torch.testing.assert_close(replayed, eager, atol=0, rtol=0)


@pytest.fixture(params=["pretend", pytest.param("cuda", marks=needs_gpu)])
def gpu_and_cpu(request):
    """A vector on each. A real GPU shows whether the pretend one has the right rules."""
    with pretend_gpu() if request.param == "pretend" else nullcontext():
        yield torch.ones(3, device="cuda"), torch.ones(3)


REFUSED = {
    "a sum": lambda gpu, cpu: gpu + cpu,
    "a view": lambda gpu, cpu: gpu[1:].detach() * cpu[1:],
    "a deep copy": lambda gpu, cpu: deepcopy(gpu) * cpu,
    "a scalar on the GPU": lambda gpu, cpu: cpu * gpu[0],
    "into a scalar on the CPU": lambda gpu, cpu: cpu[0].add_(gpu[0]),
    "stacked scalars": lambda gpu, cpu: torch.stack([gpu[0], cpu[0]]),
    "a keyword": lambda gpu, cpu: gpu.clamp(min=cpu),
    "a layer": lambda gpu, cpu: nn.Linear(3, 1)(gpu),
    "gather": lambda gpu, cpu: gpu.gather(0, cpu.long()),
    "an index on the GPU": lambda gpu, cpu: cpu[gpu.long()],
    "values at indices": lambda gpu, cpu: gpu.__setitem__(gpu.long(), cpu),
    "numpy": lambda gpu, cpu: gpu.numpy(),
    "asarray": lambda gpu, cpu: np.asarray(gpu),
    "a generator": lambda gpu, cpu: torch.rand(3, device=gpu.device, generator=torch.Generator()),
    "a generator, in place": lambda gpu, cpu: gpu.normal_(generator=torch.Generator()),
    "a product of integers": lambda gpu, cpu: gpu.long()[None] @ gpu.long()[:, None],
}
# With the device of each result.
ALLOWED = {
    "a scalar on the CPU": (lambda gpu, cpu: cpu[0] * gpu, "cuda"),
    "an index on the CPU": (lambda gpu, cpu: gpu[cpu.long()], "cuda"),
    "values in a slice": (lambda gpu, cpu: gpu.__setitem__(slice(3), cpu) or gpu, "cuda"),
    "a copy to the GPU": (lambda gpu, cpu: gpu.copy_(cpu), "cuda"),
    "a copy to the CPU": (lambda gpu, cpu: cpu.copy_(gpu), "cpu"),
    "the source of a move": (lambda gpu, cpu: (cpu.to(gpu.device), cpu)[1], "cpu"),
    "a move": (lambda gpu, cpu: gpu.cpu(), "cpu"),
    "a cast": (lambda gpu, cpu: gpu.to(torch.float64), "cuda"),
    "a like tensor": (lambda gpu, cpu: gpu.new_zeros(2), "cuda"),
    "a like tensor elsewhere": (lambda gpu, cpu: torch.ones_like(gpu, device="cpu"), "cpu"),
    "a moved layer": (lambda gpu, cpu: nn.Linear(3, 1).to(gpu.device)(gpu), "cuda"),
}
WAITING = {
    "item": lambda gpu, cpu: gpu[0].item(),
    "tolist": lambda gpu, cpu: gpu.tolist(),
    "a condition": lambda gpu, cpu: bool(gpu[0]),
    "a mask": lambda gpu, cpu: gpu[gpu > 0],
    "a move": lambda gpu, cpu: gpu.cpu(),
    "new data": lambda gpu, cpu: gpu.new_tensor([1.0, 2.0]),
}


@pytest.mark.parametrize("operation", REFUSED)
def test_a_gpu_refuses(gpu_and_cpu, operation):
    REFUSED[operation](*map(Tensor.cpu, gpu_and_cpu))
    with pytest.raises((RuntimeError, TypeError)):
        REFUSED[operation](*gpu_and_cpu)


@pytest.mark.parametrize("operation", ALLOWED)
def test_a_gpu_allows(gpu_and_cpu, operation):
    run, device = ALLOWED[operation]
    assert run(*gpu_and_cpu).device.type == device


@pytest.mark.parametrize("operation", WAITING)
def test_a_gpu_is_waited_for(gpu_and_cpu, operation):
    WAITING[operation](*gpu_and_cpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="synchroniz"):
            WAITING[operation](*gpu_and_cpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize(("agent", "task"), [("c51", "SecondChance"), ("dpo", "TwoPeaks")])
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("serve_on", ["cpu", "cuda"])
def test_cuda_learns_and_serves(agent, task, graph, serve_on):
    if serve_on == "cuda" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    given = {"gamma": 1, "steps": 38_400, "envs": 32, "episode_risk": True, "evaluations": 2}
    bundle = train(agent, f"tailwise/{task}-v0", device="cuda", cuda_graph=graph, **given)
    policy = LocalPolicy(bundle, "learnt", "1", serve_on)
    assert policy.act([0, 0]).score == pytest.approx({"c51": 4, "dpo": 2}[agent], abs=0.4)
    assert policy.episode(CVaR(0.25)).act([0, 0]).score == pytest.approx(1, abs=0.4)


@needs_gpu
@pytest.mark.parametrize(("agent", "env_id", "more"), CASES)
def test_cuda_updates_never_wait_for_the_device_and_a_run_resumes(tmp_path, agent, env_id, more):
    given = SMALL | more | {"device": "cuda", "episode_risk": True}
    with opened(agent, env_id, **given) as run:
        for _ in run.rounds():
            if run.loop.done == run.loop.rounds // 2:
                archive.write(tmp_path / "saved.zip", run.state())
        batch = run.loop.replay.sample(32)
        torch.cuda.set_sync_debug_mode("error")
        try:
            losses = run.agent.update(batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())
    with opened(agent, env_id, cuda_graph=True, **given) as resumed:
        resumed.restore(archive.read(tmp_path / "saved.zip"))
        list(resumed.rounds())
        assert resumed.bundle().plan
