"""A plan beside the agent that it departs from: from observations and targets to choices."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailwise.planning import Utility
from tailwise_training.agents.critic import best_allowed
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.limits import Limits
from tailwise_training.planning.candidates import Candidates
from tailwise_training.planning.curves import (
    Curves,
    by_utility,
    costs,
    of_best_actions,
    read,
    settled,
)
from tailwise_training.planning.opening import first_targets
from tailwise_training.planning.plan import Plan
from tailwise_training.replay import Transitions

# A target beyond this many cells is settled. Holding it there keeps float32 from overflowing.
_LIMIT = 1e15
# The numbers in each curve of the states that are surveyed at once. It bounds memory.
_PART_NUMBERS = 2**20


class Outlook(NamedTuple):
    """What is known of some states, for any target. Returns are in cells from the origin."""

    origins: Tensor
    # [rows, candidates], or [rows, candidates, dimensions] for a Box.
    actions: Tensor
    # The critic's, for acting for the mean afterwards. Its atoms are as it gives them.
    levels: Tensor
    means: Tensor
    atoms: Atoms
    curves: Curves

    def select(self, rows: Tensor) -> "Outlook":
        origins, actions, levels, means = (column[rows] for column in self[:-2])
        atoms, curves = self.atoms.map(lambda a: a[rows]), self.curves.map(lambda c: c[rows])
        return Outlook(origins, actions, levels, means, atoms, curves)


class Choice(NamedTuple):
    """For [rows, n] targets: each candidate's curves and cost, and where the plan has no say."""

    curves: Curves
    costs: Tensor
    settled: Tensor


class Planner(nn.Module):
    def __init__(self, candidates: Candidates, plan: Plan) -> None:
        super().__init__()
        self.candidates, self.plan, self.grid = candidates, plan, plan.grid
        self.part_rows = max(_PART_NUMBERS // (candidates.count * len(self.grid.points)), 1)

    def survey(self, observations: Tensor, actions: Tensor | None = None) -> Outlook:
        """Of the candidates, unless other actions are given."""
        actions = self.candidates(observations) if actions is None else actions
        atoms, means = self.candidates.expect(observations, actions)
        origins = self.grid.origin(observations) + torch.zeros_like(means[:, :1])
        support, cell = self.candidates.agent.critic.support, self.grid.cell
        levels = support.level(observations) / cell - origins
        means = levels + means / cell
        curves = self.plan(observations, actions)
        if actions is None:
            actions = torch.arange(means.shape[1], device=means.device).expand_as(means)
        return Outlook(origins, actions, levels, means, atoms, curves)

    def neutral(self, outlook: Outlook, masks: Tensor | None) -> Atoms:
        """The return of acting for the mean, in cells, [rows, atoms]."""
        offsets, probabilities = outlook.atoms.of(best_allowed(outlook.means, masks))
        values = outlook.levels + offsets / self.grid.cell
        return Atoms(values, probabilities.expand_as(values))

    def gains(self, batch: Transitions) -> Tensor:
        """Each reward in cells, counting the move from one state's origin to the next's."""
        later = batch.discount[:, None] * self.grid.origin(batch.next_observation)
        return batch.reward[:, None] / self.grid.cell + later - self.grid.origin(batch.observation)

    def limits(self, limits: Limits, observations: Tensor) -> tuple[Tensor, Tensor]:
        """In cells."""
        least, most = (bound / self.grid.cell for bound in limits.at(observations))
        origins = self.grid.origin(observations)
        return least - origins, most - origins

    def open(
        self, outlook: Outlook, utilities: Tensor, levels: Tensor, masks: Tensor | None = None
    ) -> Tensor:
        """First targets in reward units, for α or λ. Utilities and levels are [rows, 1]."""
        grid = self.grid
        best = of_best_actions(grid, outlook.curves, outlook.means, masks)
        levels = torch.where(utilities == Utility.SQUARE, levels * grid.cell, levels)
        neutral = self.neutral(outlook, masks)
        return (first_targets(grid, best, neutral, utilities, levels) + outlook.origins) * grid.cell

    def in_cells(self, outlook: Outlook, utilities: Tensor, targets: Tensor) -> Tensor:
        whole = (targets / self.grid.cell).clamp(-_LIMIT, _LIMIT)
        if self.grid.on_lattice:
            # No return lies between two points, so a threshold there is the one below it.
            snapped = (whole + 1e-4 + 1e-6 * whole.abs()).floor()
            whole = torch.where(utilities == Utility.MISS, snapped, whole)
        return whole - outlook.origins

    def choose(self, outlook: Outlook, utilities: Tensor, targets: Tensor) -> Choice:
        """For [rows, n] utilities, and targets in cells."""
        curves = read(self.grid, outlook.curves, targets)
        own = by_utility(utilities[:, None], *costs(self.grid, curves, targets, outlook.means))
        done = settled(self.grid, utilities, targets)
        return Choice(curves, torch.where(done[:, None], -outlook.means[..., None], own), done)
