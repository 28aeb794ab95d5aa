"""Gradient steps and lagging copies, as every agent uses them."""

from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tailwise.errors import InvalidArgument
from tailwise_training.archive import State

Network = TypeVar("Network", bound=nn.Module)

# Making one costs about as much as running it.
_moving_average = lru_cache(get_ema_multi_avg_fn)


class Optimiser:
    """Adam, at a rate that falls to zero over the run, so that the final tails are not noise.

    All that changes is in tensors on the network's device, so a CUDA graph can hold a step.
    """

    def __init__(self, network: nn.Module, rate: float) -> None:
        self._parameters: list[Tensor] = list(network.parameters())
        self._first_rate, self._rate = rate, self._parameters[0].new_full((), rate)
        self._moments = [list(map(torch.zeros_like, self._parameters)) for _ in range(2)]
        # Adam counts for each parameter. The counts are all equal, so the state holds one.
        self._steps = [self._rate.new_zeros(()) for _ in self._parameters]

    def anneal(self, progress: float) -> None:
        self._rate.fill_(self._first_rate * min(1.0, 1.5 * (1 - progress)) ** 2)

    def step(self, loss: Tensor, progress: float | None = None) -> Tensor:
        if progress is not None:
            self.anneal(progress)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            # The fused kernel reads them in the parameters' order in memory.
            self._descend([gradient.contiguous() for gradient in gradients])
        return loss.detach()

    def state(self) -> State:
        return {"moments": self._moments, "step": self._steps[0]}

    def restore(self, state: State) -> None:
        for own, saved in zip(self._moments, state["moments"], strict=True):
            copy_into(own, saved)
        for step in self._steps:
            step.copy_(state["step"])

    def _descend(self, gradients: list[Tensor]) -> None:
        # The functional form, since the class's Python is slow beside a small network's step.
        means, squares = self._moments
        adam(
            self._parameters,
            gradients,
            means,
            squares,
            [],
            self._steps,
            fused=True,
            capturable=True,
            lr=self._rate,
            beta1=0.9,
            beta2=0.99,
            weight_decay=0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


class Lagging(Generic[Network]):
    """A copy of a network, which follows it from behind."""

    def __init__(self, leader: Network) -> None:
        self.network = deepcopy(leader).requires_grad_(False)
        self._own: list[Tensor] = list(self.network.parameters())
        self._leaders = [parameter.detach() for parameter in leader.parameters()]

    def follow(self, polyak: float) -> None:
        _moving_average(1 - polyak)(self._own, self._leaders, None)


def copy_into(tensors: Sequence[Tensor], saved: Sequence[Tensor]) -> None:
    for tensor, value in zip(tensors, saved, strict=True):
        tensor.copy_(value.view_as(tensor))


def check_finite(tensors: dict[str, Tensor], steps: int) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InvalidArgument(
                f"the {name.replace('_', ' ')} became NaN or infinite by step {steps}: training "
                "diverged. Lower the learning rate, or check for rewards near float32's limit."
            )
