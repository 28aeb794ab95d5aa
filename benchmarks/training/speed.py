"""Steps and updates a second, beside the peers'. Each measure runs its entries in turn."""

import re
import shlex
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
import torch

from benchmarks.report import Measured
from benchmarks.training.scores import served_score
from benchmarks.training.timing import Timed, peer, run, trained
from tailwise_training.environments import Source
from tailwise_training.loop import SETTLING
from tailwise_training.settings import DPOSettings, GreedySettings
from tailwise_training.training import open_training

# CleanRL's batch, atoms and update ratio. At this width the network has as many weights as its own.
LIKE_CLEANRL = {
    "batch_size": 128,
    "atoms": 101,
    "hidden": 80,
    "envs": 80,
    "updates": 8,
    "warmup": 2000,
}
QUICK_PENDULUM = "--preset=pendulum --steps=4000"
TIMED_UPDATES = 30


class Terms(NamedTuple):
    steps: int
    device: str
    # Commands that run CleanRL's c51.py, by their labels.
    cleanrl: dict[str, str]
    tianshou: bool


def c51(terms: Terms, seed: int) -> Measured:
    given = LIKE_CLEANRL | {"steps": terms.steps, "seed": seed, "device": terms.device}
    flags = " ".join(f"--{key.replace('_', '-')}={value}" for key, value in given.items())
    peers = {label: _cleanrl(command, terms, seed) for label, command in terms.cleanrl.items()}
    if terms.tianshou:
        own = {"range": [-100, 100], "learning_rate": 2.5e-4, "target_every": 50}
        _, peers["Tianshou"] = peer("tianshou_c51", env_id="CartPole-v1", **given, **own)
    for label, timed in peers.items():
        yield f"{label}: steps a second", terms.steps / timed.loop_seconds, {}
    for graph in ["", " --cuda-graph"][: 1 + (terms.device == "cuda")]:
        with trained(f"c51 CartPole-v1 --no-episode-risk {flags}{graph}") as (_, ours):
            yield f"Tailwise{graph}: steps a second", terms.steps / ours.loop_seconds, {}
        target = {"least": 5.0} if graph else {"least": 3.0} if terms.device == "cpu" else {}
        for label, timed in peers.items():
            yield f"times {label}{graph}", timed.loop_seconds / ours.loop_seconds, target
            yield f"times {label}{graph}, whole commands", timed.seconds / ours.seconds, {}


def dpo_update(_: Terms, seed: int) -> Measured:
    """Each at its defaults. DPO's is timed early in a run, and in its dearer last quarter."""
    from benchmarks.training.baselines import tqc_with_replay

    for env_id in "Pendulum-v1", "Hopper-v5":
        settings = DPOSettings(device="cpu", seed=seed, evaluations=0)
        with open_training("dpo", Source(env_id), settings) as training:
            training.loop.warm_up()
            agent, replay = training.agent, training.loop.replay
            tqc = partial(tqc_with_replay(env_id, 256).train, 1)

            def update(settling: bool) -> None:
                agent.critic.settling = settling  # noqa: B023
                agent.update(replay.sample(settings.batch_size))  # noqa: B023

            entries = (
                partial(tqc, 256),
                partial(tqc, 128),
                partial(update, False),
                partial(update, True),
            )
            rounds = [list(map(_milliseconds, entries)) for _ in range(3)]
        theirs, smaller, early, late = map(median, zip(*rounds, strict=True))
        yield f"{env_id}: TQC, ms", theirs, {}
        yield f"{env_id}: TQC at DPO's batch, ms", smaller, {}
        usual = SETTLING * early + (1 - SETTLING) * late
        yield f"{env_id}: DPO over TQC, over a run", usual / theirs, {"most": 1}
        yield f"{env_id}: DPO over TQC, early", early / theirs, {"most": 1}
        yield f"{env_id}: DPO over TQC, late", late / theirs, {"most": 1}


def pendulum(_: Terms, seed: int) -> Measured:
    """SAC has the Zoo's rate, and stops at the first look that reaches the goal."""
    given = {"steps": 20_000, "episodes": 200, "goal": -200, "every": 250, "learning_rate": 1e-3}
    figures, sac = peer("baselines", env_id="Pendulum-v1", seed=seed, **given)
    with trained(f"dpo Pendulum-v1 {QUICK_PENDULUM} --seed={seed} --device=cpu") as (folder, ours):
        yield "DPO's return", served_score(folder), {"least": -200}
    yield "SAC's steps", figures["steps"], {}
    yield "SAC's seconds", sac.loop_seconds, {}
    yield "DPO's seconds, whole command", ours.seconds, {}
    yield "DPO's seconds over SAC's", ours.loop_seconds / sac.loop_seconds, {"most": 0.5}


def episode_risk(terms: Terms, seed: int) -> Measured:
    for arguments in (
        "c51 tailwise/Inventory-v0 --gamma=1 --steps=200000",
        "c51 CartPole-v1 --preset=cartpole",
        "c51 MinAtar/Breakout-v1 --preset=minatar --steps=100000",
        "dpo Pendulum-v1 --preset=pendulum",
    ):
        seconds = []
        for switch in "--episode-risk", "--no-episode-risk":
            with trained(f"{arguments} {switch} --seed={seed} --device={terms.device}") as (
                _,
                timed,
            ):
                seconds.append(timed.seconds)
        yield (
            f"{arguments.split()[1]}: with a plan over without",
            seconds[0] / seconds[1],
            {"most": 3},
        )


def memory(_: Terms, seed: int) -> Measured:
    """Replay is full at a tenth of the run. The most held in its last quarter, over its second."""
    for env_id, steps, plan in ("CartPole-v1", 100_000, True), ("ALE/Pong-v5", 20_000, False):
        given = {"steps": steps, "replay_size": steps // 10, "warmup": 1000, "seed": seed}
        sizes = {"batch_size": 32, "atoms": 51, "envs": 16, "evaluations": 0}
        settings = GreedySettings.model_validate(
            given | sizes | {"device": "cpu", "episode_risk": plan}
        )
        with open_training("c51", Source.given(env_id, {}, None), settings) as training:
            held = [psutil.Process().memory_info().rss for _ in training.rounds()]
        quarter = len(held) // 4
        yield (
            f"{env_id}: growth",
            max(held[-quarter:]) / max(held[quarter : 2 * quarter]),
            {"most": 1.05},
        )


def _cleanrl(command: str, terms: Terms, seed: int) -> Timed:
    flags = (
        f"--total-timesteps {terms.steps} --learning-starts {LIKE_CLEANRL['warmup']} --seed {seed}"
    )
    device = "--cuda" if terms.device == "cuda" else "--no-cuda"
    with TemporaryDirectory() as scratch:
        said, seconds = run([*shlex.split(command), *flags.split(), device], scratch)
    return Timed(seconds, terms.steps / int(re.findall(r"SPS: (\d+)", said)[-1]))


def _milliseconds(update: Callable[[], object]) -> float:
    torch.set_num_threads(1)
    update()
    started = time.process_time()
    for _ in range(TIMED_UPDATES):
        update()
    return 1000 * (time.process_time() - started) / TIMED_UPDATES
