"""Stable-Baselines3's SAC, and sb3-contrib's TQC and QR-DQN. Their options come as JSON."""

import json
import sys
import time
from typing import Any

import gymnasium
import numpy as np
from sb3_contrib import QRDQN, TQC
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

# A look plays this many episodes, and all of them only if those come near the goal.
GLANCE, NEAR = 20, 100


def score(model: Any, env_id: str, episodes: int) -> float:
    """Undiscounted, on seeds from 0, with the decisions batched."""
    envs, totals = [gymnasium.make(env_id) for _ in range(episodes)], np.zeros(episodes)
    going = {seed: env.reset(seed=seed)[0] for seed, env in enumerate(envs)}
    while going:
        actions, _ = model.predict(np.array(list(going.values())), deterministic=True)
        for seed, action in zip(list(going), actions, strict=True):
            going[seed], reward, terminated, truncated, _ = envs[seed].step(action)
            totals[seed] += float(reward)
            if terminated or truncated:
                del going[seed]
    return float(totals.mean())


def main(
    env_id: str,
    steps: int,
    episodes: int,
    goal: float | None = None,
    every: int = 0,
    agent: str = "sac",
    envs: int = 1,
    **given: Any,
) -> None:
    """With a `goal`, it looks `every` so many steps, off the clock, and stops once there."""
    kind, copies = {"sac": SAC, "qr-dqn": QRDQN}[agent], make_vec_env(env_id, envs)
    model, seconds = kind("MlpPolicy", copies, device="cpu", **given), 0.0
    while model.num_timesteps < steps:
        started = time.monotonic()
        model.learn(every or steps, reset_num_timesteps=False)
        seconds += time.monotonic() - started
        glance = goal is None or score(model, env_id, GLANCE) > goal - NEAR
        if glance and (found := score(model, env_id, episodes)) >= (goal or -np.inf):
            break
    else:
        found = score(model, env_id, episodes)
    print(json.dumps({"seconds": seconds, "score": found, "steps": model.num_timesteps}))


def tqc_with_replay(env_id: str, batch_size: int) -> Any:
    return TQC(
        "MlpPolicy", env_id, batch_size=batch_size, learning_starts=1000, device="cpu"
    ).learn(1010)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
