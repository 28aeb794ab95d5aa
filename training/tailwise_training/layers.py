"""Layers that several networks use."""

import math

import torch
from torch import Tensor, nn

# Multiplications. Above this, oneDNN takes half of MKL's time on AMD's processors.
LARGE = 2**22
# oneDNN compiles and keeps a kernel for each shape, so batches of any size must not reach it.
USUAL_ROWS = 64
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """By the faster of torch's two CPU libraries."""
    if (
        torch.compiler.is_exporting()
        or inputs.numel() * weight.shape[0] < LARGE
        or not (_HAS_ONEDNN and inputs.is_cpu)
        or inputs.numel() // inputs.shape[-1] % USUAL_ROWS
    ):
        return nn.functional.linear(inputs, weight, bias)
    flat = nn.functional.linear(inputs.flatten(0, -2).to_mkldnn(), weight, bias)
    return flat.to_dense().view(*inputs.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def quiet_linear(inputs: int, outputs: int) -> Linear:
    """Its first outputs are near zero."""
    layer = Linear(inputs, outputs)
    for parameter in layer.parameters():
        parameter.data.mul_(0.1)
    return layer


class CosineEmbedding(nn.Module):
    """relu(Σ cos(π·i·x)·wᵢ + b), for x in [0, 1]. On [−1, 1] it could not tell x from −x."""

    frequencies: Tensor

    def __init__(self, cosines: int, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", math.pi * torch.arange(1.0, cosines + 1))
        self.linear = Linear(cosines, width)

    def forward(self, unit: Tensor) -> Tensor:
        return torch.relu(self.linear(torch.cos(unit[..., None] * self.frequencies)))
