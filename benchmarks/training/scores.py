"""Undiscounted returns of the presets, through a server, beside published ones and peers'."""

from pathlib import Path

from benchmarks.processes import serving
from benchmarks.report import Measured
from benchmarks.training.timing import peer, trained
from tailwise import Client, Mean
from tailwise_training.config import given_settings
from tailwise_training.environments import Source, open_envs
from tailwise_training.evaluation.sampling import Sampler

EPISODES = 200
# For an environment with no time limit of its own.
MOST_STEPS = 10_000
# The agent, the environment, and the score to reach.
PRESETS = {
    "cartpole": ("c51", "CartPole-v1", 481),
    "acrobot": ("c51", "Acrobot-v1", -88),
    "mountaincar": ("c51", "MountainCar-v0", -166),
    "pendulum": ("dpo", "Pendulum-v1", -160),
    "lunarlander": ("dpo", "LunarLanderContinuous-v3", 200),
}
MINATAR_STEPS, HOPPER_STEPS, PONG_STEPS = 250_000, 100_000, 20_000


def served_score(folder: Path, episodes: int = EPISODES) -> float:
    return next(_served(folder, episodes))[1]


def preset(name: str, seed: int) -> Measured:
    agent, env_id, least = PRESETS[name]
    yield from _ours(f"{agent} {env_id} --preset={name} --seed={seed}", {"least": least})


def minatar(seed: int) -> Measured:
    env_id = "MinAtar/Breakout-v1"
    yield from _ours(f"c51 {env_id} --preset=minatar --steps={MINATAR_STEPS} --seed={seed}", {})


def minatar_tianshou(seed: int) -> Measured:
    """With the preset's network, batch and update ratio, and its own usual 3-step returns."""
    given = given_settings("c51", None, {"preset": "minatar", "steps": MINATAR_STEPS, "seed": seed})
    own = {
        "range": [0, 20],
        "n_step": 3,
        "target_every": 250,
        "episodes": EPISODES,
        "device": "cpu",
    }
    figures, timed = peer("tianshou_c51", env_id="MinAtar/Breakout-v1", **given, **own)
    yield "return", figures["score"], {}
    yield "seconds to train", timed.loop_seconds, {}


def pong(seed: int) -> Measured:
    short = f"--steps={PONG_STEPS} --warmup=2000 --evaluations=0"
    yield from _ours(f"c51 ALE/Pong-v5 --preset=atari {short} --seed={seed}", {}, episodes=8)


def hopper(seed: int) -> Measured:
    yield from _ours(f"dpo Hopper-v5 --preset=mujoco --steps={HOPPER_STEPS} --seed={seed}", {})


def hopper_sac(seed: int) -> Measured:
    """At the Zoo's settings."""
    given = {"steps": HOPPER_STEPS, "episodes": EPISODES, "learning_starts": 10_000, "seed": seed}
    figures, timed = peer("baselines", env_id="Hopper-v5", **given)
    yield "return", figures["score"], {}
    yield "seconds to train", timed.loop_seconds, {}


def _ours(arguments: str, target: dict[str, float], episodes: int = EPISODES) -> Measured:
    with trained(arguments) as (folder, timed):
        (name, score, _), *others = _served(folder, episodes)
    yield name, score, target
    yield from others
    yield "seconds to train", timed.loop_seconds, {}


def _served(folder: Path, episodes: int) -> Measured:
    with serving(folder) as server, Client(server.address) as client:
        policy = client.policy()
        with open_envs(Source.of(policy), episodes) as envs:
            sample = Sampler(policy, envs, MOST_STEPS).sample(Mean(), "decision", range(episodes))
    yield "return", sample.totals.mean(), {}
    yield "discounted", sample.returns.mean(), {}
    yield "its forecast", sample.forecast.mean, {}
