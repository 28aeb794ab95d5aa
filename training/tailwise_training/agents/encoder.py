"""The first layer of every network. It takes observations as the environment gives them."""

import torch
from torch import Tensor, nn

from tailwise.spaces import Discrete, Space

# In standardised units; training data stays within 10. It keeps wild inputs from overflowing.
_LIMIT = 100.0


class DiscreteEncoder(nn.Module):
    def __init__(self, space: Discrete, width: int) -> None:
        super().__init__()
        self.start = space.start
        self.table = nn.Embedding(space.n, width)
        nn.init.normal_(self.table.weight, std=0.1)

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.table(observations[:, 0].long() - self.start)
        return features


class BoxEncoder(nn.Module):
    """Standardises each input, then a linear layer. An input never seen to vary is ignored."""

    centre: Tensor
    gain: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(size, width)
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("gain", torch.zeros(size))

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.linear(
            ((observations - self.centre) * self.gain).clamp(-_LIMIT, _LIMIT)
        )
        return features

    @torch.no_grad()
    def standardise(self, centre: Tensor, gain: Tensor, keep_outputs: bool) -> None:
        if keep_outputs:
            self.linear.bias.addmv_(self.linear.weight, (centre - self.centre) * self.gain)
            self.linear.weight.mul_(torch.where(gain > 0, self.gain / gain, 0))
        self.centre.copy_(centre)
        self.gain.copy_(gain)


def make_encoder(space: Space, width: int) -> nn.Sequential:
    first = (
        DiscreteEncoder(space, width)
        if isinstance(space, Discrete)
        else BoxEncoder(space.size, width)
    )
    return nn.Sequential(first, nn.LayerNorm(width), nn.ReLU())


def standardise_inputs(networks: nn.Module, observations: Tensor, keep_outputs: bool) -> None:
    """Fit every encoder in `networks` to the scale of `observations`."""
    deviation, centre = torch.std_mean(observations, dim=0, correction=0)
    span = observations.amax(0) - observations.amin(0)
    # The span bounds an input that is rarely anything but one value.
    gain = torch.where(span > 0, 1 / torch.maximum(deviation, span / 10), 0)
    for module in networks.modules():
        if isinstance(module, BoxEncoder):
            module.standardise(centre, gain, keep_outputs)
