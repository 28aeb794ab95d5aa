"""QR-DQN beside sb3-contrib's, on CartPole, at two sets of sizes that are both the peer's."""

from typing import NamedTuple

from benchmarks.report import Measured
from benchmarks.training.scores import EPISODES, served_score
from benchmarks.training.timing import peer, trained

STEPS, COPIES, WARMUP, RATE = 50_000, 16, 1000, 2.3e-3
# The rest of RL Baselines3 Zoo's settings for CartPole. It learns after every 256 steps.
ROUNDS = 256 // COPIES
ZOO = {"target_update_interval": 10, "exploration_fraction": 0.16, "exploration_final_eps": 0.04}


class Sizes(NamedTuple):
    quantiles: int
    batch_size: int
    steps_to_an_update: int
    # Its two layers' width, and the width at which our network has as many weights.
    theirs: int
    ours: int


# The Zoo has 10 quantiles, and our fewest is 11.
SIZES = {"its defaults": Sizes(200, 32, 4, 64, 64), "the Zoo's": Sizes(11, 64, 2, 256, 192)}


def measure(seed: int) -> Measured:
    for label, sizes in SIZES.items():
        updates = COPIES // sizes.steps_to_an_update
        figures, theirs = peer(
            "baselines",
            agent="qr-dqn",
            env_id="CartPole-v1",
            steps=STEPS,
            episodes=EPISODES,
            envs=COPIES,
            seed=seed,
            batch_size=sizes.batch_size,
            learning_rate=RATE,
            learning_starts=WARMUP,
            train_freq=ROUNDS,
            gradient_steps=ROUNDS * updates,
            policy_kwargs={"net_arch": [sizes.theirs] * 2, "n_quantiles": sizes.quantiles},
            **ZOO,
        )
        flags = (
            f"--steps={STEPS} --envs={COPIES} --updates={updates} --warmup={WARMUP} --seed={seed} "
            f"--atoms={sizes.quantiles} --batch-size={sizes.batch_size} --hidden={sizes.ours} "
            f"--learning-rate={RATE} --no-episode-risk --device=cpu"
        )
        with trained(f"qr-dqn CartPole-v1 {flags}") as (folder, ours):
            score = served_score(folder)
        yield f"{label}: its steps a second", STEPS / theirs.loop_seconds, {}
        yield f"{label}: our steps a second", STEPS / ours.loop_seconds, {}
        yield f"{label}: times its speed", theirs.loop_seconds / ours.loop_seconds, {"least": 2}
        yield f"{label}: whole commands", theirs.seconds / ours.seconds, {}
        yield f"{label}: our return", score, {}
        yield f"{label}: our return less its", score - figures["score"], {"least": 0}
