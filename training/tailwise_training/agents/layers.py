"""A linear layer that takes the faster of torch's two CPU libraries."""

import torch
from torch import Tensor, nn

# Multiplications. Above this, oneDNN takes half of MKL's time on AMD's processors.
LARGE = 2**22
# oneDNN compiles and keeps a kernel for each shape, so batches of any size must not reach it.
USUAL_ROWS = 64
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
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
