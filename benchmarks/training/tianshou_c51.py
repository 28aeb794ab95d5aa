"""Tianshou's C51, with its own trainer and logger. Its options come as JSON."""

import json
import sys
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from tianshou.algorithm.modelfree.c51 import C51, C51Policy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils import TensorboardLogger
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from benchmarks.training.layers import SameLayers
from tailwise_training.environments import suites


class Network(nn.Module):
    def __init__(self, env_id: str, hidden: int, atoms: int, device: str) -> None:
        super().__init__()
        self.layers, self._atoms, self._device = SameLayers(env_id, hidden, atoms), atoms, device

    def forward(self, observations: Any, **_: Any) -> tuple[Tensor, None]:
        logits = self.layers(torch.as_tensor(observations, device=self._device).float())
        return logits.unflatten(1, (-1, self._atoms)).softmax(-1), None


def main(env_id: str, steps: int, envs: int, updates: int, batch_size: int, **given: Any) -> None:
    suites.register(env_id)
    torch.manual_seed(given["seed"])
    copies = DummyVectorEnv([lambda: gymnasium.make(env_id)] * envs)
    copies.seed(given["seed"] * envs)
    network = Network(env_id, given["hidden"], given["atoms"], given["device"])
    policy = C51Policy(network, copies.action_space[0], None, given["atoms"], *given["range"], 1.0)
    algorithm = C51(
        policy=policy,
        optim=AdamOptimizerFactory(lr=given["learning_rate"]),
        n_step_return_horizon=given.get("n_step", 1),
        target_update_freq=given["target_every"],
    ).to(given["device"])
    collector = Collector(
        algorithm, copies, VectorReplayBuffer(steps, envs), exploration_noise=True
    )
    started = time.monotonic()
    collector.reset()
    collector.collect(n_step=given["warmup"], random=True)
    algorithm.run_training(
        OffPolicyTrainerParams(
            training_collector=collector,
            max_epochs=1,
            epoch_num_steps=steps - given["warmup"],
            collection_step_num_env_steps=envs,
            update_step_num_gradient_steps_per_sample=updates / envs,
            batch_size=batch_size,
            training_fn=lambda _, step: policy.set_eps_training(max(1 - 2 * step / steps, 0.05)),
            logger=TensorboardLogger(SummaryWriter()),
            show_progress=False,
        )
    )
    seconds = time.monotonic() - started
    totals = [_total(policy, env_id, seed) for seed in range(given.get("episodes", 0))]
    print(json.dumps({"seconds": seconds, "score": float(np.mean(totals)) if totals else None}))


@torch.no_grad()
def _total(policy: Any, env_id: str, seed: int) -> float:
    env, total = gymnasium.make(env_id, max_episode_steps=10_000), 0.0
    observation, ended = env.reset(seed=seed)[0], False
    while not ended:
        action = (policy.model(observation[None])[0] @ policy.support).argmax().item()
        observation, reward, terminated, truncated, _ = env.step(action)
        total, ended = total + float(reward), terminated or truncated
    return total


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
