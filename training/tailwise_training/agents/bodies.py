"""From observations and actions to features, [members, rows, actions, width]."""

import torch
from torch import Tensor, nn

from tailwise.spaces import Discrete, Space
from tailwise_training.agents.encoder import Observed, make_encoder


class ActionFeatures(nn.Module):
    """Features for each action. Sharing the layer from these to the atoms keeps actions cheap."""

    def __init__(self, observations: Observed, actions: int, hidden: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            make_encoder(observations, hidden),
            nn.Linear(hidden, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(),
            nn.Linear(hidden, (actions + 1) * width),
            nn.Unflatten(1, (actions + 1, width)),
        )

    def forward(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        features = self.layers(observations)
        # What all actions have in common is learnt once, from all their transitions.
        common, own = features[:, :1], features[:, 1:]
        if actions is not None:
            own = own.gather(1, actions[..., None].expand(-1, -1, own.shape[-1]))
        return torch.relu(common + own)[None]


class PairFeatures(nn.Module):
    """Features of [rows, size] observations with [rows, actions, dimensions] actions."""

    def __init__(self, observations: Observed, dimensions: int, hidden: int, width: int) -> None:
        super().__init__()
        self.state = nn.Sequential(make_encoder(observations, hidden), nn.Linear(hidden, hidden))
        self.action = nn.Linear(dimensions, hidden)
        self.joint = nn.Sequential(
            nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, width), nn.ReLU()
        )

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        features: Tensor = self.joint(self.state(observations)[:, None] + self.action(actions))
        return features


class Members(nn.ModuleList):
    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.stack([member(observations, actions) for member in self])


def make_body(
    observations: Observed, actions: Space, hidden: int, width: int, members: int = 1
) -> nn.Module:
    if isinstance(actions, Discrete):
        return ActionFeatures(observations, actions.n, hidden, width)
    return Members(PairFeatures(observations, actions.size, hidden, width) for _ in range(members))
