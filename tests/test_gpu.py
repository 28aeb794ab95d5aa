"""What a GPU needs of an update, as far as a CPU can check it; and the rest, where there is one."""

from contextlib import nullcontext
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tailwise import CVaR
from tailwise.policy import LocalPolicy
from tailwise_training import archive, layers, training
from tests.training import opened, train

aten = torch.ops.aten
# These read the device, send it host data, or give a shape that depends on the data.
UNCAPTURABLE = {aten._local_scalar_dense, aten.lift_fresh, aten.nonzero, aten._unique2, aten.equal}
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
