"""Networks with exact outputs, which go through the real export."""

import torch
from torch import nn

from tailwise.bundle import Origin
from tailwise.spaces import Box, Discrete
from tailwise_training.export import export

ORIGIN = Origin(agent="known", environment="none", command="", settings={}, libraries={})
VALUES = torch.tensor([-10.0, 0, 1, 4, 20])
# Sure of 1, with mean 1; even between 0 and 4, with mean 2; bold, with mean 5.
PROBABILITIES = torch.tensor([[0, 0, 1, 0, 0], [0, 0.5, 0, 0.5, 0], [0.5, 0, 0, 0, 0.5]])
TABLE_SPACES = Box(shape=(2,), low=(0, 0), high=(9, 9)), Discrete(n=3, start=0)


class Table(nn.Module):
    """The first input is added to every return."""

    def forward(self, observations):
        probabilities = PROBABILITIES + 0 * observations[:, 1:, None]
        return VALUES + observations[:, :1, None], probabilities


class Dial(nn.Module):
    """Proposes [state, 0], [state, 1] and twice [state, 2], with the table's distributions."""

    def forward(self, observations):
        order = [0, 1, 2, 2]
        zeros = 0 * observations[:, :, None]
        actions = observations[:, :, None] * torch.tensor([1.0, 0])
        actions = actions + torch.tensor([[0.0, index] for index in order])
        return VALUES[None, None], PROBABILITIES[order] + zeros, actions


def table(network=None, spaces=TABLE_SPACES):
    seen = torch.arange(10.0)[:, None].repeat(1, 2)
    return export(network or Table(), seen, spaces, 1.0, ORIGIN)


def dial():
    spaces = Discrete(n=4, start=-1), Box(shape=(2, 1), low=(-1, 0), high=(2, 2))
    return export(Dial(), torch.arange(-1.0, 3)[:, None], spaces, 0.9, ORIGIN)
