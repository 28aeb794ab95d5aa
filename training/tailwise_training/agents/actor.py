"""DPO's actor: an autoregressive implicit quantile network over actions in [−1, 1]."""

import math

import torch
from torch import Tensor, nn

WIDTH = 64
COSINES = 32


class CosineEmbedding(nn.Module):
    """relu(Σ cos(π·i·x)·wᵢ + b), for x in [0, 1]. On [−1, 1] it could not tell x from −x."""

    frequencies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("frequencies", math.pi * torch.arange(1.0, COSINES + 1))
        self.linear = nn.Linear(COSINES, WIDTH)

    def forward(self, unit: Tensor) -> Tensor:
        return torch.relu(self.linear(torch.cos(unit[..., None] * self.frequencies)))


class QuantileActor(nn.Module):
    """Dimension d of an action is its τ_d-quantile, given the context and the dimensions before."""

    def __init__(self) -> None:
        super().__init__()
        self.embed_action = CosineEmbedding()
        self.embed_level = CosineEmbedding()
        self.cell = nn.GRUCell(2 * WIDTH, WIDTH)
        self.output = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, context: Tensor, levels: Tensor, teacher: Tensor | None = None) -> Tensor:
        """[rows, WIDTH] and τ, [rows or 1, draws, dimensions], give unclipped actions.

        With `teacher`, each dimension follows the teacher's earlier ones and not its own.
        """
        draws, dimensions = levels.shape[1:]
        # Nothing comes before the first dimension, so all draws share its recurrent step.
        memory = self.cell(nn.functional.pad(context, (0, WIDTH)))[:, None]
        columns: list[Tensor] = []
        for dimension in range(dimensions):
            if dimension > 0:
                previous = columns[-1] if teacher is None else teacher[..., dimension - 1]
                embedded = self.embed_action((previous.clamp(-1, 1) + 1) / 2)
                inputs = torch.cat([context[:, None].expand(-1, draws, -1), embedded], -1)
                memory = self.cell(inputs.flatten(0, 1), memory.expand(-1, draws, -1).flatten(0, 1))
                memory = memory.unflatten(0, (-1, draws))
            columns.append(self.output(memory * self.embed_level(levels[..., dimension]))[..., 0])
        return torch.stack(columns, -1)

    def loss(self, context: Tensor, actions: Tensor, weights: Tensor) -> Tensor:
        """Quantile regression on [rows, draws, dimensions] actions, weighted [rows, draws].

        Plain pinball: a Huber threshold would pull the quantiles into the gaps between modes.
        """
        levels = torch.rand_like(actions)
        error = actions - self(context, levels, teacher=actions)
        pinball = torch.maximum(levels * error, (levels - 1) * error)
        return (weights * pinball.mean(-1)).sum(-1).mean()
