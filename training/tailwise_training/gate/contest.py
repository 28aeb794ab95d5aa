"""One objective, played by the candidate and the incumbent on the same seeds."""

import math
from typing import Literal

from tailwise.objectives import ChanceAbove, Objective
from tailwise.promotion.evidence import Comparison
from tailwise.results import Estimate, Scope
from tailwise_training.evaluation import statistics
from tailwise_training.evaluation.sampling import Sample, Sampler

Verdict = Literal["passed", "worse", "inconclusive"]


class Player:
    """Keeps what it has played, so that a further look plays only the new seeds."""

    def __init__(self, sampler: Sampler, seed: int) -> None:
        self._sampler, self._seed = sampler, seed
        self.samples: dict[tuple[Objective, Scope], Sample] = {}

    def play(self, objective: Objective, scope: Scope, episodes: int) -> Sample:
        """An incumbent with no plan does what its callers must: it repeats the decision."""
        planned = objective.name in self._sampler.description.episode_objectives
        trial = objective, scope if planned else "decision"
        held = self.samples.get(trial)
        seeds = range(self._seed, self._seed + episodes)[len(held.returns) if held else 0 :]
        if seeds:
            more = self._sampler.sample(*trial, seeds)
            self.samples[trial] = held.joined(more) if held else more
        return self.samples[trial]


def alone(sample: Sample) -> Comparison:
    return Comparison(
        objective=str(sample.objective),
        scope=sample.scope,
        episodes=len(sample.played),
        candidate=statistics.estimate(sample.objective, sample.played),
    )


def compare(
    ours: Sample, theirs: Sample, spread: float, margin: float, confidence: float
) -> Comparison:
    """On rewards that were really paid: past a time limit, the more hopeful model would win."""
    objective, own = ours.objective, alone(ours)
    gain = statistics.gain(objective, ours.played, theirs.played[: own.episodes], confidence)
    incumbent = own.candidate.value - gain.value
    if isinstance(objective, ChanceAbove):
        spread = math.sqrt(max(incumbent * (1 - incumbent), 0))
    loss = margin * spread
    found = {"incumbent": incumbent, "gain": gain, "margin": loss, "verdict": verdict(gain, loss)}
    return own.model_copy(update=found)


def verdict(gain: Estimate, loss: float) -> Verdict:
    if gain.low is not None and gain.low >= -loss:
        return "passed"
    return "worse" if gain.high is not None and gain.high < -loss else "inconclusive"
