"""The distributional critic that both agents learn."""

import torch
from torch import Tensor, nn

from tailwise_training.agents.layers import Linear
from tailwise_training.distributions import categorical
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.support import (
    Support,
)

FEATURES = 64
DISTANCE_WEIGHT = 45.0


class Critic(nn.Module):
    """`body` maps observations and actions to [members, rows, actions, FEATURES]."""

    def __init__(self, body: nn.Module, atoms: int) -> None:
        super().__init__()
        self.body = body
        self.head = Linear(FEATURES, atoms)
        self.support = Support(Level.flat(torch.device("cpu")), torch.linspace(-1, 1, atoms))

    def forward(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        """Each member's logits, [members, rows, actions, atoms]."""
        logits: Tensor = self.head(self.body(observations, actions))
        return logits

    def probabilities(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        """The members' mixture, [rows, actions, atoms]."""
        return mixture_of(self(observations, actions).softmax(-1))

    def best_for_mean(self, probabilities: Tensor, masks: Tensor | None = None) -> Tensor:
        """The index of each row's best allowed action."""
        return best_allowed(probabilities @ self.support.offsets, masks)

    def taken(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The probabilities of one action a row, [rows, atoms]."""
        return self.probabilities(observations, actions[:, None])[:, 0]

    def loss(self, observations: Tensor, actions: Tensor, wanted: Tensor) -> Tensor:
        """Against [rows, atoms] probabilities."""
        logits = self(observations, actions[:, None])
        return categorical.loss(logits, wanted[:, None], DISTANCE_WEIGHT)


def mixture_of(members: Tensor) -> Tensor:
    return members[0] if members.shape[0] == 1 else members.mean(0)


def best_allowed(scores: Tensor, masks: Tensor | None) -> Tensor:
    """Along the actions of [rows, actions, ...] scores."""
    if masks is not None:
        scores = torch.where(
            masks.view(*masks.shape, *[1] * (scores.dim() - 2)), scores, -torch.inf
        )
    return scores.argmax(1)


def one_each(table: Tensor, index: Tensor) -> Tensor:
    """From [rows, n, width] and [rows] to [rows, width]."""
    return table.gather(1, index[:, None, None].expand(-1, 1, table.shape[-1]))[:, 0]
