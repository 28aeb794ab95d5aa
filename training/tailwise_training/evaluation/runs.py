"""The two evaluations: the one that a user asks for, and the short one that ends each training."""

from collections.abc import Sequence
from dataclasses import replace

from tailwise.bundle import Bundle
from tailwise.compatibility import observed_form
from tailwise.decisions import Description
from tailwise.errors import InvalidArgument
from tailwise.objectives import MEAN, CVaR, Objective
from tailwise.planning import check_for_episodes, no_plan
from tailwise.policy import LocalPolicy
from tailwise.results import Evaluation, Measure, Scope, Scopes
from tailwise_training.environments import Copies, blame
from tailwise_training.evaluation.sampling import Sampler
from tailwise_training.evaluation.statistics import episodes_needed
from tailwise_training.evaluation.summary import USUAL_LEVEL, summarise

SHORT_EPISODES = 1000
# Each trial of the short evaluation stops at about this share of the training's steps.
SHORT_SHARE = 1 / 6
SHORT_STEPS_AT_LEAST = 10_000
# It may take this many times those steps, to have enough episodes for an interval.
OVERRUN = 3
# As a share of a return. One that hardly varies is outside its interval by any error at all.
TRIFLING = 1e-3


def trials_for(
    model: Description, objectives: Sequence[Objective], scopes: Scopes
) -> list[tuple[Objective, Scope]]:
    """The neutral policy comes first, and once: it is the same in both scopes."""
    if scopes in ("episode", "both") and not model.episode_objectives:
        raise no_plan(model.name, model.version)
    trials: list[tuple[Objective, Scope]] = [(MEAN, "decision")]
    for objective in objectives:
        if scopes == "episode":
            check_for_episodes(objective)
        whole = scopes != "decision" and objective.name in model.episode_objectives
        if objective != MEAN:
            trials += [(objective, "episode")] * whole
            trials += [(objective, "decision")] * (scopes == "both" or not whole)
    return list(dict.fromkeys(trials))


def check_spaces(model: Description, envs: Copies) -> None:
    observations, actions = envs.given
    if (
        observed_form(envs.observation_space) != observed_form(model.observation_space)
        or envs.action_space != model.action_space
    ):
        raise InvalidArgument(
            f"{envs.name} has observations {observations} and actions {actions}, which are not "
            f"those of {model.name}/{model.version}. "
            f"It was trained on {model.recipe.text(model.environment)}."
        )


def evaluated(bundle: Bundle, envs: Copies, trained_steps: int) -> Bundle:
    """With a short evaluation in its manifest, and its plan marked down if that earned no trust."""
    evaluation = _short_evaluation(bundle, envs, trained_steps)
    plan, excess = bundle.manifest.plan, overpromise(evaluation.trials[1].measures[0])
    if plan and excess:
        bundle = _amended(bundle, plan=plan.model_copy(update={"overpromise": excess}))
        evaluation = _short_evaluation(bundle, envs, trained_steps)
        note = (
            f"The plan showed no gain in real episodes, and promised at least {excess:.3g} more "
            "than it earned. So an episode for CVaR or mean-variance acts for the mean, unless its "
            "plan leads by about that much. Train with more --steps, or on a fuller observation."
        )
        evaluation = evaluation.model_copy(update={"notes": (note, *evaluation.notes)})
    return _amended(bundle, evaluation=evaluation)


def overpromise(measure: Measure) -> float:
    """A plan that is sure to gain keeps its place, however wrong its forecast."""
    forecast, realised, gain = measure.forecast, measure.realised.high, measure.gain.low
    if forecast is None or realised is None or gain is None or gain > 0:
        return 0.0
    return forecast - realised if forecast - realised > TRIFLING * abs(realised) else 0.0


def _amended(bundle: Bundle, **fields: object) -> Bundle:
    return replace(bundle, manifest=bundle.manifest.model_copy(update=fields))


def _short_evaluation(bundle: Bundle, envs: Copies, trained_steps: int) -> Evaluation:
    sampler = Sampler(LocalPolicy(bundle, "the trained model", ""), envs)
    env_id = bundle.manifest.origin.recipe.text(envs.name)
    neutral, careful = trials_for(sampler.description, [CVaR(USUAL_LEVEL)], "auto")
    budget = min(max(SHORT_SHARE * trained_steps, SHORT_STEPS_AT_LEAST), trained_steps)

    def enough(episodes: int, steps: int) -> bool:
        return steps >= budget * (1 if episodes >= episodes_needed(careful[0]) else OVERRUN)

    with blame(envs.name):
        first = sampler.sample(*neutral, range(SHORT_EPISODES), enough)
        seeds = range(len(first.returns))
        second = sampler.sample(*careful, seeds, lambda _, steps: steps >= OVERRUN * budget)
        if len(second.returns) < len(seeds):
            first = sampler.sample(*neutral, range(len(second.returns)))
    return summarise(sampler.description, [first, second], env_id, seed=0)
