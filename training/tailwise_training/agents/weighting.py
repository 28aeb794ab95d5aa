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
