"""Learns the forecast from replay once the plan is final, so that it describes what is served."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from tailwise.planning import Utility
from tailwise_training.agents.critic import DISTANCE_WEIGHT, RECENT_POLYAK
from tailwise_training.agents.optimiser import Optimiser, follow
from tailwise_training.distributions import categorical
from tailwise_training.planning.forecast import Forecast, Question
from tailwise_training.planning.grid import Grid
from tailwise_training.planning.plan import costs, next_targets, read
from tailwise_training.planning.planner import Planner
from tailwise_training.planning.pool import Pool, distinct_rows
from tailwise_training.replay import Transitions

TRANSITIONS = 128
TARGETS = 6
# How much likelier a target is drawn where the plan would take the transition's action.
PLANNED_ODDS = 10.0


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
    forecast: Forecast, planner: Planner, pool: Pool, rate: float, updates: int
) -> Iterator[Tensor]:
    """Yields the loss of each update."""
    recent = deepcopy(forecast).requires_grad_(False)
    optimiser, grid = Optimiser(forecast, rate), planner.grid
    for update, lesson in enumerate(islice(_lessons(planner, pool), updates)):
        values = lesson.gains + lesson.discounts * grid.points
        wanted = _project(grid, values, recent(lesson.later).softmax(-1))
        wanted = torch.where(lesson.settled[..., None], lesson.neutral, wanted)
        loss = categorical.loss(forecast(lesson.now), wanted, DISTANCE_WEIGHT)
        yield optimiser.step(loss, update / updates)
        follow(recent, forecast, RECENT_POLYAK)


def _lessons(planner: Planner, pool: Pool) -> Iterator[Lesson]:
    """Prepared many at a time, so that a state that repeats is surveyed once."""
    parts = max(TRANSITIONS // planner.part_rows, 1)
    rows = max(planner.part_rows // TRANSITIONS, 1) * TRANSITIONS
    while True:
        batches = pool.sample_singly(rows).split(-(-rows // parts))
        prepared = zip(*(_prepare(planner, batch) for batch in batches), strict=True)
        columns = (torch.cat(column).split(TRANSITIONS) for column in prepared)
        size = len(Question._fields)
        for flat in zip(*columns, strict=True):
            yield Lesson(Question(*flat[:size]), Question(*flat[size : 2 * size]), *flat[2 * size :])


@torch.no_grad()
def _prepare(planner: Planner, batch: Transitions) -> tuple[Tensor, ...]:
    """The columns of a Lesson, with its questions spelt out."""
    grid, after = planner.grid, batch.next_observation
    now = _questions(planner, batch)
    rows, places = distinct_rows(after)
    outlook = planner.survey(after[rows]).select(places)
    gains, discounts = planner.gains(batch), batch.discount[:, None]
    targets = next_targets(now.targets, gains, discounts)
    choice = planner.choose(outlook, now.utilities, targets)
    best = choice.costs.argmin(1)
    rows = torch.arange(len(best), device=best.device)[:, None]
    curves = choice.curves[rows, best, :, torch.arange(TARGETS, device=best.device)]
    actions, means = outlook.actions[rows, best], outlook.means[rows, best]
    later = Question(after, actions, now.utilities, targets, curves, means)
    values = planner.candidates.agent.critic.support(after) / grid.cell - outlook.origins
    for_mean = outlook.probabilities[rows, outlook.means.argmax(1, keepdim=True)]
    neutral = _project(grid, gains + discounts * values, for_mean)
    return *now, *later, gains, discounts, choice.settled, neutral


def _questions(planner: Planner, batch: Transitions) -> Question:
    """Draws the utilities and targets for which each transition is learnt."""
    grid, actions = planner.grid, batch.action[:, None]
    rows, places = distinct_rows(batch.observation)
    outlook = planner.survey(batch.observation[rows])
    each = costs(grid, outlook.curves, grid.points[None], outlook.means)
    # A Box action is never a candidate exactly, so the nearest one stands in for it.
    distances = (outlook.actions[places] - actions).square().reshape(len(places), each.shape[1], -1)
    planned = (each == each.amin(1, keepdim=True))[places, distances.sum(-1).argmin(1)]
    odds = (1 + PLANNED_ODDS * planned.flatten(1)).cumsum(1)
    draws = odds[:, -1:] * torch.rand(len(odds), TARGETS, device=odds.device)
    drawn = torch.searchsorted(odds, draws).clamp(max=odds.shape[1] - 1)
    utilities, targets = drawn // len(grid.points), grid.points[drawn % len(grid.points)]
    between = (utilities == Utility.SQUARE) | (not grid.on_lattice)
    targets = targets + between * (torch.rand_like(targets) - 0.5)
    rows, places = distinct_rows(torch.cat([batch.observation, actions.flatten(1)], 1))
    taken = planner.survey(batch.observation[rows], actions[rows]).select(places)
    curves = read(grid, taken.curves, targets)[:, 0].transpose(1, 2)
    means = taken.means.expand_as(targets)
    return Question(batch.observation, actions, utilities, targets, curves, means)


def _project(grid: Grid, values: Tensor, probabilities: Tensor) -> Tensor:
    """[rows, m] values with [rows, n, m] probabilities, onto the grid's points."""
    below, share = (part[:, None].expand_as(probabilities) for part in grid.bracket(values))
    return categorical.spread(probabilities, below, share, len(grid.points))
