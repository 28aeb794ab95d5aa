"""The plan's network. It gives the curves at all targets at once, and a transition trains all."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from tailwise_training.layers import Linear
from tailwise_training.planning.curves import Curves
from tailwise_training.planning.grid import Grid

FEATURES = 128
SHORTFALL_WEIGHT, SLOPE_WEIGHT, MISS_WEIGHT = 3.0, 4.0, 5.0


class Plan(nn.Module):
    """`body` maps observations and actions to [1, rows, actions, FEATURES]."""

    gaps: Tensor

    def __init__(self, body: nn.Module, grid: Grid) -> None:
        super().__init__()
        self.body, self.grid = body, grid
        gaps = grid.points.diff()
        self.register_buffer("gaps", torch.cat([gaps[:1], gaps]))
        self.heads = nn.ModuleList()
        rising = (1.7 * grid.points / grid.spread).clamp(-8, 8)
        for start in Curves(rising, rising, 0 * rising, 0 * rising):
            head = Linear(FEATURES, len(grid.points), device=grid.points.device)
            with torch.no_grad():
                head.weight.mul_(0.1)
                head.bias.copy_(start)
            self.heads.append(head)

    def forward(self, observations: Tensor, actions: Tensor | None) -> Curves:
        return self._curves(self._outputs(observations, actions))

    def loss(self, observations: Tensor, actions: Tensor, wanted: Curves) -> Tensor:
        """Against samples of the curves, for one action a row. Each term is least at their mean.

        Errors count for more where a cost is small, since that is where a tail is decided.
        """
        spread, outputs = self.grid.spread, self._outputs(observations, actions[:, None])
        shortfall, _, mean, variance = self._curves(outputs)
        size = (shortfall.detach() / spread).clamp(max=1) + 1e-3
        precision = (variance.detach() / spread**2 + 0.01).rsqrt() / (2 * spread**2)
        squares = wanted.variance + (wanted.mean - mean.detach()).square()
        moments = (mean - wanted.mean).square() + variance - squares * outputs.variance
        # A sum hides its kinks, and those are where the best action changes.
        rises = wanted.shortfall.diff(prepend=torch.zeros_like(wanted.shortfall[..., :1]))
        slopes = (rises / self.gaps).clamp(0, 1)
        return (
            SHORTFALL_WEIGHT * ((shortfall - wanted.shortfall).square() / size).mean() / spread**2
            + SLOPE_WEIGHT * binary_cross_entropy_with_logits(outputs.shortfall, slopes)
            + MISS_WEIGHT * binary_cross_entropy_with_logits(outputs.miss, wanted.miss)
            + (precision * moments).mean()
        )

    def _outputs(self, observations: Tensor, actions: Tensor | None) -> Curves:
        features = self.body(observations, actions)[0]
        return Curves(*(head(features) for head in self.heads))

    def _curves(self, outputs: Curves) -> Curves:
        spread = self.grid.spread
        return Curves(
            # The shortfall's slope in the target is a probability.
            (outputs.shortfall.sigmoid() * self.gaps).cumsum(-1),
            outputs.miss.sigmoid(),
            spread * outputs.mean,
            spread**2 * outputs.variance.clamp(max=20).exp(),
        )
