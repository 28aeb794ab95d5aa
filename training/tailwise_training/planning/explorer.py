"""Plays some copies of the environment for drawn objectives, so that careful play is in replay."""

import math

import torch
from torch import Tensor

from tailwise.planning import Utility
from tailwise_training.agents.critic import best_allowed
from tailwise_training.agents.optimiser import copy_into
from tailwise_training.archive import State
from tailwise_training.planning.curves import next_targets
from tailwise_training.planning.planner import Planner
from tailwise_training.replay import Transitions

# Every second copy, so that they have the same range of epsilons as the others.
PLANNED = slice(1, None, 2)
_UTILITY_ODDS = {Utility.SHORTFALL: 0.55, Utility.MISS: 0.25, Utility.SQUARE: 0.2}
# Drawn evenly in their logarithms. λ is per spread of returns.
_SHARES = 0.02, 0.7
_AVERSIONS = 0.1, 5.0


class Explorer:
    def __init__(self, copies: int, device: torch.device) -> None:
        rows = len(range(copies)[PLANNED])
        self._odds = torch.tensor([_UTILITY_ODDS[utility] for utility in Utility], device=device)
        self._utilities = torch.zeros(rows, 1, dtype=torch.long, device=device)
        self._targets = torch.zeros(rows, 1, device=device)
        self._starting = torch.ones(rows, 1, dtype=torch.bool, device=device)

    @torch.no_grad()
    def act(self, planner: Planner, observations: Tensor, masks: Tensor | None) -> Tensor:
        """For the observations of the PLANNED copies."""
        outlook = planner.survey(observations)
        if self._starting.any():
            drawn = torch.multinomial(self._odds, len(observations), replacement=True)[:, None]
            self._utilities = torch.where(self._starting, drawn, self._utilities)
            spread = planner.grid.spread * planner.grid.cell
            shares, aversions = self._between(*_SHARES), self._between(*_AVERSIONS) / spread
            levels = torch.where(self._utilities == Utility.SQUARE, aversions, shares)
            first = planner.open(outlook, self._utilities, levels, masks)
            self._targets = torch.where(self._starting, first, self._targets)
        targets = planner.in_cells(outlook, self._utilities, self._targets)
        best = best_allowed(-planner.choose(outlook, self._utilities, targets).costs, masks)[:, 0]
        return outlook.actions[torch.arange(len(best), device=best.device), best]

    def observe(self, transitions: Transitions, ended: Tensor) -> None:
        """For all copies."""
        rewards, discounts, ended = (
            column[PLANNED, None].to(self._targets.device)
            for column in (transitions.reward, transitions.discount, ended)
        )
        self._targets = next_targets(self._targets, rewards, discounts)
        # Once a target is settled, a long episode would show nothing more of careful play.
        self._starting = ended | (torch.rand_like(rewards) > discounts**0.25)

    def restart(self) -> None:
        self._starting = torch.ones_like(self._starting)

    def state(self) -> State:
        return {"utilities": self._utilities, "targets": self._targets, "starting": self._starting}

    def restore(self, state: State) -> None:
        own = self.state()
        copy_into(list(own.values()), [state[name] for name in own])

    def _between(self, least: float, most: float) -> Tensor:
        return torch.empty_like(self._targets).uniform_(math.log(least), math.log(most)).exp()
