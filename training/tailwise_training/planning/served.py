"""The graph of whole episodes, with the inputs and outputs that docs/bundles.md lists."""

import torch
from torch import Tensor, nn

from tailwise.planning import Utility
from tailwise.spaces import ActionSpace, Box
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.environments.spaces import to_bounds
from tailwise_training.planning.forecast import Forecast, Question
from tailwise_training.planning.planner import Planner


class ServedPlan(nn.Module):
    def __init__(self, planner: Planner, forecast: Forecast, actions: ActionSpace) -> None:
        super().__init__()
        self.planner, self.forecast = planner, forecast
        self.bounds = (
            torch.tensor([actions.low, actions.high]) if isinstance(actions, Box) else None
        )
        self.cell = torch.tensor([planner.grid.cell], dtype=torch.float64)
        self.atoms = max(forecast.atoms, planner.candidates.agent.critic.head.atoms)

    def forward(
        self,
        observations: Tensor,
        utilities: Tensor,
        levels: Tensor,
        targets: Tensor,
        masks: Tensor,
    ) -> tuple[Tensor, ...]:
        planner = self.planner
        outlook = planner.survey(observations)
        targets = torch.where(levels > 0, planner.open(outlook, utilities, levels, masks), targets)
        cells = planner.in_cells(outlook, utilities, targets)
        choice = planner.choose(outlook, utilities, cells)
        actions = None if self.bounds is None else outlook.actions
        curves = torch.cat(choice.curves, -1)
        question = Question(observations, actions, utilities, cells, curves, outlook.means)
        forecast: Atoms = self.forecast(question)
        # In double, so that 21 cells of 1/7 come out as exactly 3.
        values = ((outlook.origins[..., None] + forecast.by_action()).double() * self.cell).float()
        planned = self._padded(values, forecast.probabilities)
        neutral = self._padded(*planner.candidates.agent.critic.served(observations, outlook.atoms))
        values, probabilities = (
            torch.where(choice.settled[..., None], *pair)
            for pair in zip(neutral, planned, strict=True)
        )
        proposals = () if self.bounds is None else (to_bounds(outlook.actions, *self.bounds),)
        return targets, choice.costs[..., 0], values, probabilities, *proposals

    def drawn_inputs(self, observations: Tensor) -> list[Tensor]:
        """To check an export on: first steps and later ones, with targets on the grid and off."""
        grid, rows = self.planner.grid, torch.arange(len(observations))[:, None]
        # Whole cells and a fraction, which keeps clear of every rounding to a point.
        cells = (grid.last * torch.randn(rows.shape) / 2).round() + 0.25
        targets = (grid.origin(observations) + cells) * grid.cell
        levels = torch.rand(rows.shape) * (rows % 2)
        masks = torch.rand(len(rows), self.planner.candidates.count) < 0.8
        masks[:, 0] = True
        return [observations, rows % len(Utility), levels, targets, masks]

    def _padded(self, values: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Atoms with no mass on top, so that the rows of a batch are all as long."""
        extra = self.atoms - values.shape[-1]
        if extra:
            top, gap = values[..., -1:], values[..., -1:] - values[..., -2:-1]
            values = torch.cat([values, top + gap * torch.arange(1, extra + 1)], -1)
            probabilities = nn.functional.pad(probabilities, (0, extra))
        return values, probabilities
