"""Plays more and more episodes, until the candidate has passed or failed, or the budget ends."""

from collections.abc import Iterator, Sequence

from tailwise.errors import InvalidArgument
from tailwise.objectives import MEAN, CVaR, Objective, parse_objective
from tailwise.policy import LocalPolicy
from tailwise.promotion.evidence import Comparison, Findings, Terms
from tailwise.results import Scope, trial_label
from tailwise_training.environments import Source, blame, open_envs
from tailwise_training.evaluation.runs import check_spaces, trials_for
from tailwise_training.evaluation.sampling import Sampler
from tailwise_training.evaluation.statistics import CONFIDENCE, episodes_needed
from tailwise_training.evaluation.summary import MOSTLY_UNPLAYED, USUAL_LEVEL
from tailwise_training.gate import calibration, rescaling
from tailwise_training.gate.contest import Player, alone, compare
from tailwise_training.progress import bar
from tailwise_training.reading import read_arguments

Trial = tuple[Objective, Scope]

# The bootstrap runs narrow on a small tail, so the first look takes this many times the least.
TAIL_FACTOR = 5


def judge(candidate: LocalPolicy, incumbent: LocalPolicy | None, terms: Terms) -> Findings:
    model, objectives = candidate.describe(), list(map(parse_objective, terms.objectives))
    trials = [
        trial for trial in trials_for(model, objectives, terms.scope) if trial[0] in objectives
    ]
    args, looks = read_arguments(terms.env_args), plan_looks(objectives, terms)
    source = Source.of(candidate, terms.env_id, args)
    about = {"environment": str(source), "discount": model.discount}
    if incumbent:
        # The candidate's environment may have moved far on from the incumbent's training.
        incumbent.refuses_far_observations = False
        if faults := tuple(rescaling.faults(candidate, incumbent, terms, args)):
            return Findings(faults=faults).model_copy(update=about)
    with open_envs(source, terms.envs, model.horizon) as envs:
        check_spaces(model, envs)
        with bar(None, "episode") as progress, blame(source.id):
            ours, theirs = (
                Player(Sampler(policy, envs, terms.max_steps, progress.update), terms.seed)
                if policy
                else None
                for policy in (candidate, incumbent)
            )
            assert ours is not None
            findings = _contest(ours, theirs, trials, looks, terms)
    return findings.model_copy(update=about)


def plan_looks(objectives: Sequence[Objective], terms: Terms) -> list[int]:
    """How many episodes each policy has played, each time that the gate looks."""
    most = max(terms.max_episodes, terms.episodes)
    finest = max(objectives, key=episodes_needed)
    if (needed := episodes_needed(finest)) > most:
        raise InvalidArgument(
            f"{finest} needs {needed:,} episodes for an interval, and the limit is {most:,}. "
            "Raise --max-episodes, or choose a wider level."
        )
    looks = [min(max(terms.episodes, TAIL_FACTOR * needed), most)]
    while looks[-1] < most:
        looks.append(min(2 * looks[-1], most))
    return looks


def confidence_of(looks: Sequence[int]) -> float:
    """Each look is a chance to pass by luck, so they share the usual 5% (Bonferroni)."""
    return 1 - (1 - CONFIDENCE) / len(looks)


def _contest(
    ours: Player, theirs: Player | None, trials: Sequence[Trial], looks: list[int], terms: Terms
) -> Findings:
    confidence = confidence_of(looks)
    ours.play(MEAN, "decision", looks[0])
    found: dict[Trial, Comparison] = {}
    for episodes in looks:
        # At each look, since the first episodes may hold none of a rare loss.
        spread = float(theirs.play(MEAN, "decision", episodes).played.std()) if theirs else 0.0
        for trial in trials:
            if trial not in found or found[trial].verdict == "inconclusive":
                own = ours.play(*trial, episodes)
                found[trial] = (
                    compare(own, theirs.play(*trial, episodes), spread, terms.margin, confidence)
                    if theirs
                    else alone(own)
                )
        wrong = list(_wrong_forecasts(ours, [objective for objective, _ in trials], terms))
        verdicts = {comparison.verdict for comparison in found.values()}
        if settled := bool(wrong) or "worse" in verdicts or verdicts == {"passed"}:
            break
    failed = [c for c in found.values() if c.verdict == ("worse" if settled else "inconclusive")]
    return Findings(
        confidence=confidence if theirs else None,
        comparisons=tuple(found.values()),
        faults=(*map(_shortfall, failed), *wrong),
        notes=tuple(_notes(ours)),
    )


def _wrong_forecasts(ours: Player, named: Sequence[Objective], terms: Terms) -> Iterator[str]:
    spread = calibration.spread_of(ours.samples[MEAN, "decision"])
    for sample in ours.samples.values():
        if sample.was_promised and sample.unplayed <= MOSTLY_UNPLAYED:
            # Every single decision is scored on the neutral forecast, so its tail always counts.
            checked = [MEAN, CVaR(USUAL_LEVEL), *named] if sample.is_neutral else [sample.objective]
            yield from calibration.faults(sample, checked, spread, terms.max_forecast_error)


def _shortfall(comparison: Comparison) -> str:
    label, gain = trial_label(comparison.objective, comparison.scope), comparison.gain
    assert gain is not None
    figures = f"the gain is {gain.value:.4g} [{gain.low:.4g}, {gain.high:.4g}]"
    if comparison.verdict == "worse":
        return f"Worse: for {label}, {figures}, a sure loss of over {comparison.margin:.3g}."
    return (
        f"Inconclusive: for {label}, {figures} after {comparison.episodes:,} episodes, which does "
        f"not rule out a loss of {comparison.margin:.3g}. Raise --max-episodes or --margin."
    )


def _notes(ours: Player) -> Iterator[str]:
    unplayed = max(sample.unplayed for sample in ours.samples.values())
    if unplayed:
        yield "A time limit cut some episodes. Their scores count only the steps that were played."
    if unplayed > MOSTLY_UNPLAYED:
        yield "Most of the return lies past the time limit, so those forecasts are not checked."
