"""DPO's actor, given a state and an attitude to risk."""

import torch
from torch import Tensor, nn

from tailwise.spaces import Space
from tailwise_training.agents.actor import WIDTH, QuantileActor
from tailwise_training.agents.encoder import Encoder
from tailwise_training.agents.proposing import Actor
from tailwise_training.layers import Linear


class Proposer(Actor):
    levels: Tensor

    def __init__(
        self, observations: Space, dimensions: int, hidden: int, attitudes: int, each: int
    ) -> None:
        super().__init__()
        self.state = nn.Sequential(Encoder(observations, hidden), Linear(hidden, WIDTH))
        self.attitudes = nn.Parameter(0.5 * torch.randn(attitudes, WIDTH))
        self.actor = QuantileActor()
        # A Latin hypercube: each dimension takes each level once.
        order = torch.rand(each, dimensions).argsort(0)
        self.register_buffer("levels", (order[None] + 0.5) / each)

    def context(self, observations: Tensor, attitudes: Tensor) -> Tensor:
        return torch.relu(self.state(observations) + self.attitudes[attitudes])

    def sample(self, observations: Tensor, attitudes: Tensor, draws: int) -> Tensor:
        shape = len(observations), draws, self.levels.shape[-1]
        levels = torch.rand(shape, device=observations.device)
        actions: Tensor = self.actor(self.context(observations, attitudes), levels)
        return actions.clamp(-1, 1)

    def forward(self, observations: Tensor, first: int | None = None) -> Tensor:
        attitudes = self.attitudes[:first]
        contexts = torch.relu(self.state(observations)[:, None] + attitudes)
        actions: Tensor = self.actor(contexts.flatten(0, 1), self.levels).clamp(-1, 1)
        return actions.reshape(-1, len(attitudes) * self.levels.shape[1], actions.shape[-1])
