"""Trains with default settings, serves each model over gRPC, and measures what it earns."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import numpy as np

from benchmarks.processes import ROOT, TAILWISE, serving
from benchmarks.report import Figure, publish
from benchmarks.two_modes import mode_shares
from benchmarks.variants import VARIANTS, Variant
from tailwise import Client, CVaR, Distribution, Mean, Policy, risk
from tailwise_training.evaluation import episode_totals, wasserstein
from tailwise_training.tasks.solver import Doubles, exact_returns, neutral_rule
from tailwise_training.tasks.tabular import TABULAR_TASKS, TabularTask

# A measure's name, its value, and its target as Figure's keywords.
Measure = tuple[str, float, dict[str, float]]
Measured = Iterator[Measure]


def neutral_moments(task: TabularTask) -> tuple[float, float]:
    """The best mean, and the spread."""
    neutral = exact_returns(task, neutral_rule(task))
    return float(risk.mean(*neutral)), float(np.sqrt(risk.variance(*neutral)))


def forecast_errors(
    forecast: Distribution, realised: tuple[Doubles, Doubles], spread: float, tail: dict[str, float]
) -> Measured:
    yield "forecast error", wasserstein(forecast, *realised) / spread, {"most": 0.15}
    miss = forecast.score(CVaR(0.05)) - CVaR(0.05).score(*realised)
    yield "CVaR 0.05 error", abs(miss) / spread, tail


def later_cvar_errors(variant: Variant, policy: Policy) -> Doubles:
    """At 0.05 and 0.01, for the served action in every state that any policy can reach."""
    task, states, errors = variant.task, {0}, []
    decide = cache(lambda *at: policy.act(np.multiply(at, variant.observation_scale)))
    for step in range(task.horizon):
        for state in states:
            realised = exact_returns(task, lambda *at: int(decide(*at).action), (step, state))
            forecast = decide(step, state).distribution
            errors.append(
                [abs(forecast.score(o) - o.score(*realised)) for o in map(CVaR, (0.05, 0.01))]
            )
        choices = product(states, range(task.actions))
        states = {outcome.state for choice in choices for outcome in task.outcomes(step, *choice)}
    return np.array(errors)


def tabular(variant: Variant, policy: Policy) -> Measured:
    task, scale = variant.task, variant.observation_scale
    best, spread = neutral_moments(task)
    realised = exact_returns(task, lambda *at: int(policy.act(np.multiply(at, scale)).action))
    yield "mean shortfall", (best - risk.mean(*realised)) / spread, {"most": 0.1}
    yield from forecast_errors(policy.act([0, 0]).distribution, realised, spread, {"most": 0.25})
    for level, misses in zip((0.05, 0.01), later_cvar_errors(variant, policy).T, strict=True):
        yield f"CVaR {level} error, all states", misses.mean() / spread, {}


def score(env_id: str, least: float, policy: Policy) -> Measured:
    yield "undiscounted return", episode_totals(policy, env_id, range(200)).mean(), {"least": least}


def two_peaks(policy: Policy) -> Measured:
    for objective, peak in (Mean(), 0.6), (CVaR(0.25), -0.6):
        action = np.asarray(policy.act([0, 0], objective).action).item()
        yield f"action for {objective}", action, {"least": peak - 0.1, "most": peak + 0.1}


def continuous_betting(policy: Policy) -> Measured:
    totals = np.sort(episode_totals(policy, "tailwise/ContinuousBetting-v0", range(50_000)))
    yield "mean", totals.mean(), {"least": 7}
    realised = totals, np.full(len(totals), 1 / len(totals))
    spread = neutral_moments(TABULAR_TASKS["Betting"])[1]
    yield from forecast_errors(policy.act([0, 0]).distribution, realised, spread, {})


class Case(NamedTuple):
    arguments: str
    measure: Callable[[Policy], Measured]
    seconds: float = np.inf


CASES = {
    **{
        name: Case(
            f"c51 tailwise/{name}-v0 --gamma 1", partial(tabular, Variant(TABULAR_TASKS[name])), 120
        )
        for name in ("Inventory", "Betting", "Route")
    },
    "CartPole": Case("c51 CartPole-v1", partial(score, "CartPole-v1", 475)),
    "Pendulum": Case("dpo Pendulum-v1 --steps 30000", partial(score, "Pendulum-v1", -200)),
    "TwoPeaks": Case("dpo tailwise/TwoPeaks-v0 --gamma 1", two_peaks),
    "ContinuousBetting": Case("dpo tailwise/ContinuousBetting-v0 --gamma 1", continuous_betting),
    **{
        name: Case(f"c51 benchmarks.variants:{name}-v0 --gamma 1", partial(tabular, variant), 120)
        for name, variant in VARIANTS.items()
    },
}


def run(name: str, seed: int) -> Measured:
    if name == "TwoModes":
        yield "share of samples at neither mode", 1 - sum(mode_shares(seed)), {"most": 0.05}
        return
    case = CASES[name]
    with TemporaryDirectory() as scratch:
        environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
        out = Path(scratch, "models")
        command = [TAILWISE, "train", *case.arguments.split(), f"--seed={seed}", f"--out={out}"]
        started = time.monotonic()
        subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
        seconds = time.monotonic() - started
        with serving(out) as server, Client(server.address) as client:
            yield from case.measure(client.policy())
    yield "seconds to train", seconds, {"most": case.seconds}


def run_whole(name_and_seed: tuple[str, int]) -> list[Measure]:
    return list(run(*name_and_seed))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*CASES, "TwoModes"]))
@click.option("--seed", "seeds", multiple=True, type=int, default=[1, 2, 3], show_default=True)
@click.option("--jobs", default=2, show_default=True, help="Runs at a time.")
def main(names: tuple[str, ...], seeds: tuple[int, ...], jobs: int) -> None:
    runs = list(product(names or [*CASES, "TwoModes"], seeds))
    figures: dict[tuple[str, str], Figure] = {}
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        for (name, seed), measured in zip(runs, pool.map(run_whole, runs), strict=True):
            for measure, value, target in measured:
                click.echo(f"{name}, seed {seed}: {measure} {value:.4g}", err=True)
                figure = figures.setdefault(
                    (name, measure), Figure(name, measure, runs=[], **target)
                )
                figure.runs.append(float(value))
    publish(figures.values())


if __name__ == "__main__":
    main()
