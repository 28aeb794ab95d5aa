"""Updates a second, eager and as a CUDA graph; and decisions a second, on each device."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import torch

from benchmarks.processes import ROOT
from benchmarks.report import Measured
from benchmarks.training.speed import Terms
from tailwise import load
from tailwise.runtime import Device
from tailwise_training.capture import Captured
from tailwise_training.environments import Source
from tailwise_training.kinds import SETTINGS
from tailwise_training.training import open_training

SECONDS = 2.0
WARMING_CALLS = 10
TASKS = [("c51", "CartPole-v1"), ("c51", "benchmarks.shapes:Image-v0"), ("dpo", "Pendulum-v1")]


def measure(terms: Terms, seed: int) -> Measured:
    on_gpu = terms.device == "cuda"
    for agent, env_id in TASKS:
        given = {"device": terms.device, "seed": seed, "warmup": 500, "evaluations": 0}
        settings = SETTINGS[agent].model_validate(given)
        with open_training(agent, Source(env_id), settings) as training:
            training.loop.warm_up()
            batch, update = training.loop.replay.sample(settings.batch_size), training.agent.update
            label = f"{agent}, {env_id.split(':')[-1]}: updates a second"
            yield label, _rate(partial(update, batch)), {}
            if on_gpu:
                yield f"{label}, as a graph", _rate(partial(Captured(update), batch)), {}
    serves = on_gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    devices: list[Device] = ["cpu", "cuda"] if serves else ["cpu"]
    for device in devices:
        policy = load(ROOT / "models" / "two-peaks", device=device)
        for rows in 1, 4096:
            rate = rows * _rate(partial(policy.act_batch, np.zeros((rows, 2))))
            yield f"serving on {device}, {rows} a batch: decisions a second", rate, {}


def _rate(call: Callable[[], object]) -> float:
    def wait() -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    for _ in range(WARMING_CALLS):
        call()
    wait()
    calls, started = 0, time.monotonic()
    while time.monotonic() < started + SECONDS:
        call()
        calls += 1
    wait()
    return calls / (time.monotonic() - started)
