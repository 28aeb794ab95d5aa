"""How DPO weights the actions that improve on its actor."""

import torch
from torch import Tensor

from tailwise_training.settings import Weighting

# In units of a state's largest advantage, so that the scale of rewards does not matter.
TEMPERATURE = 0.25


def improving_weights(advantages: Tensor, weighting: Weighting) -> Tensor:
    """[states, actions] weights: 0 without a positive advantage, and summing to 1 in each state.

    A state where no action improves gets all zeros.
    """
    tiny = torch.finfo(advantages.dtype).tiny
    relative = advantages.clamp(min=0) / advantages.amax(1, keepdim=True).clamp(min=tiny)
    match weighting:
        case "argmax":
            weights = (relative == 1).to(relative.dtype)
        case "linear":
            weights = relative
        case "boltzmann":
            weights = (relative / TEMPERATURE).exp()
        case "uniform":
            weights = torch.ones_like(relative)
    weights = weights * (advantages > 0)
    return weights / weights.sum(1, keepdim=True).clamp(min=tiny)


def thinned(actions: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At most `count` of each state's actions, with the same weights on average.

    Most have no weight, and fitting one costs the actor the same.
    """
    if weights.shape[1] <= count:
        return actions, weights
    cumulative = weights.cumsum(1)
    totals = cumulative[:, -1:]
    shares = (torch.arange(count, device=weights.device) + torch.rand_like(totals)) / count
    drawn = torch.searchsorted(cumulative, shares * totals, right=True)
    drawn = drawn.clamp(max=weights.shape[1] - 1)[..., None].expand(-1, -1, actions.shape[-1])
    return actions.gather(1, drawn), totals.expand(-1, count) / count
