"""Gradient steps and delayed copies, as both agents use them."""

import torch
from torch import Tensor, nn

from tailwise.errors import TailwiseError


class Optimiser:
    """Adam, at a rate that falls to zero over the run, so that the final tails are not noise."""

    def __init__(self, network: nn.Module, rate: float) -> None:
        self._adam = torch.optim.Adam(network.parameters(), rate, betas=(0.9, 0.99), fused=True)
        self._rate = rate

    def step(self, loss: Tensor, progress: float) -> Tensor:
        self._adam.param_groups[0]["lr"] = self._rate * min(1.0, 1.5 * (1 - progress)) ** 2
        self._adam.zero_grad()
        loss.backward()
        self._adam.step()
        return loss.detach()


@torch.no_grad()
def follow(delayed: nn.Module, network: nn.Module, polyak: float) -> None:
    torch._foreach_lerp_(list(delayed.parameters()), list(network.parameters()), polyak)


def check_finite(tensors: dict[str, Tensor], steps: int) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise TailwiseError(
                f"the {name.replace('_', ' ')} became NaN or infinite by step {steps}: training "
                "diverged. Lower the learning rate, or check for rewards near float32's limit."
            )
