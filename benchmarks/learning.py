"""Trains with default settings, serves each model over gRPC, and measures what it earns."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, get_args

import click
import numpy as np

from benchmarks.episodes import (
    continuous_betting_episodes,
    neutral_moments,
    outside,
    sample,
    tabular_episodes,
)
from benchmarks.processes import ROOT, TAILWISE, serving
from benchmarks.report import Measured, publish_runs
from benchmarks.two_modes import mode_shares
from benchmarks.variants import VARIANTS, Variant
from tailwise import Client, CVaR, Distribution, Mean, Policy, risk
from tailwise.decisions import Doubles
from tailwise_training.evaluation.statistics import wasserstein
from tailwise_training.settings import CriticName
from tailwise_training.tasks.solver import exact_returns
from tailwise_training.tasks.tabular import TABULAR_TASKS

MOST_SECONDS = 300


def forecast_errors(
    forecast: Distribution, realised: tuple[Doubles, Doubles], spread: float, tail: dict[str, float]
) -> Measured:
    yield "forecast error", wasserstein(forecast, *realised) / spread, {"most": 0.15}
    miss = forecast.score(CVaR(0.05)) - CVaR(0.05).score(*realised)
    yield "CVaR 0.05 error", abs(miss) / spread, tail


def later_cvar_errors(variant: Variant, policy: Policy, levels: Sequence[float]) -> Doubles:
    """Forecast less exact, [states, levels], for the served action.

    The states are all that any policy can reach, from the first on.
    """
    task, states, errors = variant.task, {0}, []
    decide = cache(lambda *at: policy.act(np.multiply(at, variant.observation_scale)))
    for step in range(task.horizon):
        for state in states:
            realised = exact_returns(task, lambda *at: int(decide(*at).action), (step, state))
            forecast = decide(step, state).distribution
            errors.append([forecast.score(o) - o.score(*realised) for o in map(CVaR, levels)])
        choices = product(states, range(task.actions))
        states = {outcome.state for choice in choices for outcome in task.outcomes(step, *choice)}
    return np.array(errors)


def tabular(variant: Variant, policy: Policy) -> Measured:
    task, scale = variant.task, variant.observation_scale
    best, spread = neutral_moments(task)
    realised = exact_returns(task, lambda *at: int(policy.act(np.multiply(at, scale)).action))
    yield "mean shortfall", (best - risk.mean(*realised)) / spread, {"most": 0.1}
    yield from forecast_errors(policy.act([0, 0]).distribution, realised, spread, {"most": 0.25})


def all_states(variant: Variant, policy: Policy) -> Measured:
    spread, levels = neutral_moments(variant.task)[1], (0.01, 0.05, 0.25)
    for level, misses in zip(levels, later_cvar_errors(variant, policy, levels).T, strict=True):
        yield f"CVaR {level} error, all states", np.abs(misses).mean() / spread, {}
        yield f"CVaR {level} bias, all states", misses.mean() / spread, {}
        yield f"CVaR {level} error, first step", abs(misses[0]) / spread, {}


def score(least: float, policy: Policy) -> Measured:
    played = sample(policy, 200, Mean())
    yield "undiscounted return", played.totals.mean(), {"least": least}
    yield "mean forecast less discounted return", played.forecast.mean - played.returns.mean(), {}


def two_peaks(policy: Policy) -> Measured:
    for objective, peak in (Mean(), 0.6), (CVaR(0.25), -0.6):
        action = np.asarray(policy.act([0, 0], objective).action).item()
        yield f"action for {objective}", action, {"least": peak - 0.1, "most": peak + 0.1}


def continuous_betting(policy: Policy) -> Measured:
    totals = np.sort(sample(policy, 50_000, Mean()).totals)
    yield "mean", totals.mean(), {"least": 7}
    realised = totals, np.full(len(totals), 1 / len(totals))
    spread = neutral_moments(TABULAR_TASKS["Betting"])[1]
    yield from forecast_errors(policy.act([0, 0]).distribution, realised, spread, {})


class Case(NamedTuple):
    arguments: str
    measures: list[Callable[[Policy], Measured]]
    seconds: float = np.inf


def exact_case(env_id: str, variant: Variant, agent: str = "c51") -> Case:
    measures = [partial(measure, variant) for measure in (tabular, all_states, tabular_episodes)]
    return Case(f"{agent} {env_id} --gamma 1", [*measures], MOST_SECONDS)


_CRITICS = get_args(CriticName)
_INVENTORY, _BETTING = (Variant(TABULAR_TASKS[name]) for name in ("Inventory", "Betting"))
_PENDULUM = "Pendulum-v1 --no-episode-risk"
CASES = {
    **{name: exact_case(f"tailwise/{name}-v0", Variant(t)) for name, t in TABULAR_TASKS.items()},
    "ContinuousBetting": Case(
        "dpo tailwise/ContinuousBetting-v0 --gamma 1",
        [continuous_betting, continuous_betting_episodes],
        MOST_SECONDS,
    ),
    "TwoPeaks": Case("dpo tailwise/TwoPeaks-v0 --gamma 1", [two_peaks]),
    "CartPole": Case("c51 CartPole-v1", [partial(score, 475)]),
    "Pendulum": Case("dpo Pendulum-v1 --steps 30000", [partial(score, -200)]),
    "Cliff": Case("c51 benchmarks.outside:CappedCliff-v0", [partial(outside, 2000, False)]),
    "Lander": Case("c51 benchmarks.outside:WindyLander-v0", [partial(outside, 1000, False)]),
    "Lake": Case("c51 benchmarks.outside:LongLake-v0", [partial(outside, 2000, True)]),
    **{name: exact_case(f"benchmarks.variants:{name}-v0", v) for name, v in VARIANTS.items()},
    "Inventory-wq-dqn": exact_case("tailwise/Inventory-v0", _INVENTORY, "wq-dqn"),
    **{
        f"Betting-{agent}": exact_case(
            "tailwise/Betting-v0 --steps 200000 --envs 32", _BETTING, agent
        )
        for agent in _CRITICS
    },
    **{
        f"Pendulum-{agent}": Case(f"{agent} {_PENDULUM} --steps 30000", [partial(score, -200)])
        for agent in ("d4pg", "sdpg", "vdgl")
    },
    "Pendulum-dpo-wq-dqn": Case(
        f"dpo {_PENDULUM} --preset pendulum --critic wq-dqn", [partial(score, -200)]
    ),
}


def run(name: str, seed: int, keep: Path | None) -> Measured:
    if name == "TwoModes":
        yield "share of samples at neither mode", 1 - sum(mode_shares(seed)), {"most": 0.05}
        return
    yield from measured(CASES[name], name, seed, keep)


def measured(case: Case, name: str, seed: int, keep: Path | None) -> Measured:
    with TemporaryDirectory() as scratch:
        environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
        out = Path(keep or scratch, f"{name}-{seed}").absolute()
        command = [TAILWISE, "train", *case.arguments.split(), f"--seed={seed}", f"--out={out}"]
        took = Path(f"{out}.seconds")
        if not out.exists():
            started = time.monotonic()
            subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
            took.write_text(str(time.monotonic() - started))
        if took.exists():
            yield "seconds to train", float(took.read_text()), {"most": case.seconds}
        with serving(out) as server, Client(server.address) as client:
            for measure in case.measures:
                yield from measure(client.policy())


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*CASES, "TwoModes"]))
@click.option("--seed", "seeds", multiple=True, type=int, default=[1, 2, 3], show_default=True)
@click.option("--jobs", default=2, show_default=True, help="Runs at a time.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the models in this folder, and measure those already there without training.",
)
def main(names: tuple[str, ...], seeds: tuple[int, ...], jobs: int, keep: Path | None) -> None:
    publish_runs(partial(run, keep=keep), names or [*CASES, "TwoModes"], seeds, jobs)


if __name__ == "__main__":
    main()
