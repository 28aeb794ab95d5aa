"""Learns the forecast from replay once the plan is final, so that it describes what is served."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tailwise.planning import Utility
from tailwise_training.agents.critic import best_allowed
from tailwise_training.agents.critic_learner import RECENT_POLYAK
from tailwise_training.agents.optimiser import Lagging, Optimiser
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.limits import Limits
from tailwise_training.planning.curves import best_actions, next_targets, read
from tailwise_training.planning.forecast import Forecast, Question
from tailwise_training.planning.planner import Planner
from tailwise_training.planning.pool import distinct_rows
from tailwise_training.replay import Replay, Transitions

TARGETS = 6
MOST_USES = 3
# How much likelier a target is drawn where the plan would take the transition's action.
PLANNED_ODDS = 40.0


class Lesson(NamedTuple):
    """Transitions with TARGETS targets each, and what the plan does about them next."""

    now: Question
    later: Question
    gains: Tensor
    discounts: Tensor
    # Where the next target is settled, the critic's backed-up distribution is the answer.
    settled: Tensor
    neutral: Tensor


def learn_forecast(
    forecast: Forecast,
    planner: Planner,
    replay: Replay,
    rate: float,
    updates: int,
    batch_size: int,
    limits: Limits | None,
) -> Iterator[Tensor]:
    """Yields the loss of each update."""
    recent = Lagging(forecast)
    optimiser = Optimiser(forecast, rate)
    # A small replay is gone through many times anyway, so a survey may serve several draws.
    uses = min(max(updates * batch_size // (2 * len(replay)), 1), MOST_USES)
    lessons = _lessons(forecast, planner, replay, batch_size, uses)
    for update, lesson in enumerate(islice(lessons, updates)):
        later: Atoms = recent.network(lesson.later)
        values = later.by_action()
        if limits:
            bounds = planner.limits(limits, lesson.later.observations)
            values = values.clamp(*(bound[..., None] for bound in bounds))
        values = lesson.gains[..., None] + lesson.discounts[..., None] * values
        wanted = forecast.target(Atoms(values, later.probabilities))
        wanted = torch.where(lesson.settled[..., None], lesson.neutral, wanted)
        loss = forecast.loss(lesson.now, wanted)
        yield optimiser.step(loss, update / updates)
        recent.follow(RECENT_POLYAK)


def _lessons(
    forecast: Forecast, planner: Planner, replay: Replay, each: int, uses: int
) -> Iterator[Lesson]:
    """Prepared many at a time, so that a state that repeats is surveyed once."""
    parts = max(each // planner.part_rows, 1)
    rows = max(replay.affordable(planner.part_rows) // each, 1) * each
    while True:
        drawn = replay.draw_rows(-(-rows // uses)).repeat(uses)[:rows]
        batches = replay.select(drawn).split(-(-rows // parts))
        prepared = zip(*(_prepare(forecast, planner, batch) for batch in batches), strict=True)
        columns = (torch.cat(column).split(each) for column in prepared)
        size = len(Question._fields)
        for flat in zip(*columns, strict=True):
            yield Lesson(
                Question(*flat[:size]), Question(*flat[size : 2 * size]), *flat[2 * size :]
            )


@torch.no_grad()
def _prepare(forecast: Forecast, planner: Planner, batch: Transitions) -> tuple[Any, ...]:
    """The columns of a Lesson, with its questions spelt out."""
    after = batch.next_observation
    now = _questions(planner, batch)
    rows, places = distinct_rows(after)
    outlook = planner.survey(after[rows]).select(places)
    gains, discounts = planner.gains(batch), batch.discount[:, None]
    targets = next_targets(now.targets, gains, discounts)
    choice = planner.choose(outlook, now.utilities, targets)
    best = best_allowed(-choice.costs, batch.next_mask)
    rows = torch.arange(len(best), device=best.device)[:, None]
    curves = torch.stack([curve.gather(1, best[:, None])[:, 0] for curve in choice.curves], -1)
    actions, means = outlook.actions[rows, best], outlook.means[rows, best]
    later = Question(after, actions, now.utilities, targets, curves, means)
    values, probabilities = planner.neutral(outlook, batch.next_mask)
    neutral = forecast.target(Atoms((gains + discounts * values)[:, None], probabilities[:, None]))
    return *now, *later, gains, discounts, choice.settled, neutral


def _questions(planner: Planner, batch: Transitions) -> Question:
    """Draws the utilities and targets for which each transition is learnt."""
    grid, actions = planner.grid, batch.action[:, None]
    rows, places = distinct_rows(batch.observation, batch.mask)
    masks = None if batch.mask is None else batch.mask[rows]
    outlook = planner.survey(batch.observation[rows])
    planned = torch.cat(best_actions(grid, outlook.curves, outlook.means, masks), -1)
    # A Box action is never a candidate exactly, so the nearest one stands in for it.
    misses = (outlook.actions[places] - actions).square().reshape(len(places), planned.shape[1], -1)
    odds = (1 + PLANNED_ODDS * planned[places, misses.sum(-1).argmin(1)]).cumsum(1)
    draws = odds[:, -1:] * torch.rand(len(odds), TARGETS, device=odds.device)
    drawn = torch.searchsorted(odds, draws).clamp(max=odds.shape[1] - 1)
    utilities, targets = drawn // len(grid.points), grid.points[drawn % len(grid.points)]
    between = (utilities == Utility.SQUARE) | (not grid.on_lattice)
    targets = targets + between * (torch.rand_like(targets) - 0.5)
    rows, places = distinct_rows(torch.cat([batch.observation, actions.flatten(1)], 1))
    taken = planner.survey(batch.observation[rows], actions[rows]).select(places)
    curves = torch.stack(read(grid, taken.curves, targets), -1)[:, 0]
    means = taken.means.expand_as(targets)
    return Question(batch.observation, actions, utilities, targets, curves, means)
