"""A plan beside the agent that it departs from: from observations and targets to choices."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from tailwise.planning import Utility
from tailwise_training.planning.candidates import Candidates
from tailwise_training.planning.opening import first_targets
from tailwise_training.planning.plan import Plan, costs, of_best_actions, read, settled
from tailwise_training.replay import Transitions

# A target beyond this many cells is settled. Holding it there keeps float32 from overflowing.
_LIMIT = 1e15
# The numbers in the curves of the states that are surveyed at once. It bounds memory.
_PART_NUMBERS = 2**22


class Outlook(NamedTuple):
    """What is known of some states, for any target. Returns are in cells from the origin."""

    origins: Tensor
    # [rows, candidates], or [rows, candidates, dimensions] for a Box.
    actions: Tensor
    # The critic's, for acting for the mean afterwards.
    probabilities: Tensor
    means: Tensor
    curves: Tensor

    def select(self, rows: Tensor) -> Self:
        return type(self)(*(column[rows] for column in self))


class Choice(NamedTuple):
    """For [rows, n] targets: each candidate's curves and cost, and where the plan has no say."""

    curves: Tensor
    costs: Tensor
    settled: Tensor


class Planner(nn.Module):
    def __init__(self, candidates: Candidates, plan: Plan) -> None:
        super().__init__()
        self.candidates, self.plan, self.grid = candidates, plan, plan.grid
        self.part_rows = max(_PART_NUMBERS // (candidates.count * plan.head.out_features), 1)

    def survey(self, observations: Tensor, actions: Tensor | None = None) -> Outlook:
        """Of the candidates, unless other actions are given."""
        actions = self.candidates(observations) if actions is None else actions
        probabilities, means = self.candidates.expect(observations, actions)
        origins = self.grid.origin(observations) + torch.zeros_like(means[:, :1])
        levels = self.candidates.agent.critic.support.level(observations)
        means = means / self.grid.cell + (levels / self.grid.cell - origins)
        curves = self.plan(observations, actions)
        if actions is None:
            actions = torch.arange(means.shape[1], device=means.device).expand_as(means)
        return Outlook(origins, actions, probabilities, means, curves)

    def gains(self, batch: Transitions) -> Tensor:
        """Each reward in cells, counting the move from one state's origin to the next's."""
        later = batch.discount[:, None] * self.grid.origin(batch.next_observation)
        return batch.reward[:, None] / self.grid.cell + later - self.grid.origin(batch.observation)

    def open(
        self, outlook: Outlook, utilities: Tensor, levels: Tensor, masks: Tensor | None = None
    ) -> Tensor:
        """First targets in reward units, for α or λ. All are [rows, 1] but the masks."""
        grid = self.grid
        best = of_best_actions(grid, outlook.curves, outlook.means, masks)[:, 0]
        levels = torch.where(utilities == Utility.SQUARE, levels * grid.cell, levels)
        return (first_targets(grid, best, utilities, levels) + outlook.origins) * grid.cell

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
        each = costs(self.grid, curves, targets, outlook.means)
        own = each.gather(2, utilities[:, None, None].expand(-1, each.shape[1], 1, -1))[:, :, 0]
        done = settled(self.grid, utilities, targets)
        return Choice(curves, torch.where(done[:, None], -outlook.means[..., None], own), done)
