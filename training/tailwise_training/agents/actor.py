"""DPO's actor: an autoregressive implicit quantile network over actions in [−1, 1]."""

import torch
from torch import Tensor, nn

from tailwise_training.layers import CosineEmbedding, Linear

WIDTH = 64
COSINES = 32


class QuantileActor(nn.Module):
    """Dimension d of an action is its τ_d-quantile, given the context and the dimensions before."""

    def __init__(self) -> None:
        super().__init__()
        self.embed_action = CosineEmbedding(COSINES, WIDTH)
        self.embed_level = CosineEmbedding(COSINES, WIDTH)
        # A GRU cell's weights, apart, so that what all draws share is multiplied once.
        self.from_context = Linear(WIDTH, 3 * WIDTH)
        self.from_action = Linear(WIDTH, 3 * WIDTH, bias=False)
        self.from_memory = Linear(WIDTH, 3 * WIDTH)
        self.output = nn.Sequential(Linear(WIDTH, WIDTH), nn.ReLU(), Linear(WIDTH, 1))

    def forward(self, context: Tensor, levels: Tensor, teacher: Tensor | None = None) -> Tensor:
        """[rows, WIDTH] and τ, [rows or 1, draws, dimensions], give unclipped actions.

        With `teacher`, each dimension follows the teacher's earlier ones and not its own.
        """
        shared = self.from_context(context)[:, None]
        # Nothing comes before the first dimension, so all draws share its recurrent step.
        memory = _recur(shared, self.from_memory.bias, shared.new_zeros(()))
        columns: list[Tensor] = []
        for dimension in range(levels.shape[2]):
            if dimension > 0:
                previous = columns[-1] if teacher is None else teacher[..., dimension - 1]
                embedded = self.embed_action((previous.clamp(-1, 1) + 1) / 2)
                memory = _recur(
                    shared + self.from_action(embedded), self.from_memory(memory), memory
                )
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


def _recur(inputs: Tensor, recalled: Tensor, memory: Tensor) -> Tensor:
    """A GRU's step (Cho et al., 2014), from its inputs and its memory, each times its weights."""
    reset, keep = (inputs[..., : 2 * WIDTH] + recalled[..., : 2 * WIDTH]).sigmoid().chunk(2, -1)
    # tanh, by the sigmoid, which torch computes several times faster.
    new = 2 * (2 * (inputs[..., 2 * WIDTH :] + reset * recalled[..., 2 * WIDTH :])).sigmoid() - 1
    return new + keep * (memory - new)
