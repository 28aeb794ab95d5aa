"""From observations and actions to features, [members, rows, actions, width]."""

import torch
from torch import Tensor, nn

from tailwise.spaces import ActionSpace, Box, Choices, Discrete, MultiDiscrete, Space
from tailwise_training.agents.encoder import Encoder
from tailwise_training.layers import Linear


class _ChoiceFeatures(nn.Module):
    """Features for each action. Sharing the layer from these to the atoms keeps actions cheap."""

    def __init__(self, observations: Space, actions: Choices, hidden: int, width: int) -> None:
        super().__init__()
        self.state = nn.Sequential(
            Encoder(observations, hidden),
            Linear(hidden, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(True),
        )
        # What all actions have in common is learnt once, from all their transitions.
        self.common = Linear(hidden, width)
        self.own = Linear(hidden, actions.flags * width)
        self._width = width


class ActionFeatures(_ChoiceFeatures):
    def forward(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        state = self.state(observations)
        own = self.own(state).view(-1, self.own.out_features // self._width, self._width)
        if actions is not None:
            own = own.gather(1, actions[..., None].expand(-1, -1, self._width))
        features: Tensor = self.common(state)[:, None] + own
        return features.relu_()[None]


class FactoredFeatures(_ChoiceFeatures):
    """A MultiDiscrete action's are the sum of its numbers' own, so each is learnt from all."""

    parts: Tensor

    def __init__(
        self, observations: Space, actions: MultiDiscrete, hidden: int, width: int
    ) -> None:
        super().__init__(observations, actions, hidden, width)
        flags = torch.from_numpy(actions.flags_of_values())
        parts = torch.zeros(actions.count, actions.flags).scatter_(1, flags, 1)
        self.register_buffer("parts", parts, persistent=False)

    def forward(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        state = self.state(observations)
        own = self.own(state).view(-1, self.parts.shape[1], self._width)
        summed = (self.parts if actions is None else self.parts[actions]) @ own
        features: Tensor = self.common(state)[:, None] + summed
        return features.relu_()[None]


class PairFeatures(nn.Module):
    """Features of [rows, size] observations with [rows, actions, dimensions] actions."""

    def __init__(self, observations: Space, dimensions: int, hidden: int, width: int) -> None:
        super().__init__()
        self.state = nn.Sequential(Encoder(observations, hidden), Linear(hidden, hidden))
        self.action = nn.Linear(dimensions, hidden)
        self.joint = nn.Sequential(
            nn.LayerNorm(hidden), nn.ReLU(True), Linear(hidden, width), nn.ReLU()
        )

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        features: Tensor = self.joint(self.state(observations)[:, None] + self.action(actions))
        return features


class Members(nn.ModuleList):
    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.stack([member(observations, actions) for member in self])


def make_body(
    observations: Space, actions: ActionSpace, hidden: int, width: int, members: int = 1
) -> nn.Module:
    if isinstance(actions, Box):
        size = actions.size
        return Members(PairFeatures(observations, size, hidden, width) for _ in range(members))
    if isinstance(actions, Discrete):
        return ActionFeatures(observations, actions, hidden, width)
    return FactoredFeatures(observations, actions, hidden, width)
