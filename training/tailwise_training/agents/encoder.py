"""The first layer of every network. It takes observations as the environment gives them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tailwise.spaces import Discrete, Space

# In standardised units; training data stays within 10. It keeps wild inputs from overflowing.
_LIMIT = 100.0


@dataclass(frozen=True)
class Timed:
    """An observation, and then the number of steps taken."""

    space: Space


Observed = Space | Timed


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


class TimedDiscreteEncoder(nn.Module):
    def __init__(self, space: Discrete, width: int) -> None:
        super().__init__()
        self.state = DiscreteEncoder(space, width)
        self.step = BoxEncoder(1, width)
        # To the scale of the states' vectors, which the step would otherwise drown.
        with torch.no_grad():
            for parameter in self.step.parameters():
                parameter.mul_(0.1)

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.state(observations) + self.step(observations[:, 1:])
        return features


def make_encoder(observed: Observed, width: int) -> nn.Sequential:
    first: nn.Module
    match observed:
        case Discrete():
            first = DiscreteEncoder(observed, width)
        case Timed(Discrete() as space):
            first = TimedDiscreteEncoder(space, width)
        case Timed(space):
            first = BoxEncoder(space.size + 1, width)
        case _:
            first = BoxEncoder(observed.size, width)
    return nn.Sequential(first, nn.LayerNorm(width), nn.ReLU())


def standardise_inputs(networks: nn.Module, observations: Tensor, keep_outputs: bool) -> None:
    """Fit every encoder in `networks` to the scale of `observations`."""
    deviation, centre = torch.std_mean(observations, dim=0, correction=0)
    span = observations.amax(0) - observations.amin(0)
    # The span bounds an input that is rarely anything but one value.
    gain = torch.where(span > 0, 1 / torch.maximum(deviation, span / 10), 0)
    for module in networks.modules():
        if isinstance(module, BoxEncoder):
            # All the inputs, or the last alone where it reads only the step.
            own = slice(-len(module.centre), None)
            module.standardise(centre[own], gain[own], keep_outputs)
