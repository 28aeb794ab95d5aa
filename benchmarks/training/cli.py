"""Published scores, and the speed of training beside other libraries. Name some, or run all."""

from collections.abc import Callable
from functools import partial

import click

from benchmarks.report import Measured, publish_runs
from benchmarks.training import gpu, quantile_peer, scores, speed
from tailwise_training.reading import read_pairs

SCORES: dict[str, Callable[[int], Measured]] = {
    **{name: partial(scores.preset, name) for name in scores.PRESETS},
    "minatar": scores.minatar,
    "minatar-tianshou": scores.minatar_tianshou,
    "pong": scores.pong,
    "hopper": scores.hopper,
    "hopper-sac": scores.hopper_sac,
    "qr-dqn": quantile_peer.measure,
}
SPEEDS: dict[str, Callable[[speed.Terms, int], Measured]] = {
    "c51-speed": speed.c51,
    "dpo-update": speed.dpo_update,
    "pendulum-time": speed.pendulum,
    "episode-risk": speed.episode_risk,
    "memory": speed.memory,
    "gpu": gpu.measure,
}


def measure(terms: speed.Terms, name: str, seed: int) -> Measured:
    return SCORES[name](seed) if name in SCORES else SPEEDS[name](terms, seed)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*SCORES, *SPEEDS]))
@click.option("--seed", "seeds", multiple=True, type=int, default=[1, 2, 3])
@click.option("--jobs", default=1, help="Runs at a time.")
@click.option("--steps", default=500_000, help="For c51-speed.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="For the speeds.")
@click.option("--cleanrl", multiple=True, help="LABEL=COMMAND, which runs your copy of its c51.py.")
@click.option("--tianshou/--no-tianshou", default=True)
def main(
    names: tuple[str, ...],
    seeds: tuple[int, ...],
    jobs: int,
    steps: int,
    device: str,
    cleanrl: tuple[str, ...],
    tianshou: bool,
) -> None:
    terms = speed.Terms(steps, device, read_pairs(cleanrl, "--cleanrl"), tianshou)
    publish_runs(partial(measure, terms), names or [*SCORES, *SPEEDS], seeds, jobs)
