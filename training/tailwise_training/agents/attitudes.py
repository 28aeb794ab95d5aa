"""The attitudes to risk that DPO's actor learns to propose for.

An actor trained for the mean alone proposes only the bold action, and then no objective at
serving time has anything else to choose.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from tailwise import risk


def _spread_averse(values: Tensor, probabilities: Tensor, strength: float) -> Tensor:
    """Mean-variance, with λ in units of the state's own spread."""
    spread = risk.variance(values, probabilities).mean(-1, keepdim=True).sqrt().clamp(min=1e-6)
    scores: Tensor = risk.mean_variance(values, probabilities, strength / spread[..., None])
    return scores


# The first of them are for the mean.
NEUTRAL = 2
# Each maps [atoms] and [..., actions, atoms] to [..., actions].
ATTITUDES: list[Callable[[Tensor, Tensor], Tensor]] = [
    risk.mean,
    # The mean twice: the backup rests on it, so it gets twice the training and the proposals.
    risk.mean,
    partial(_spread_averse, strength=0.3),
    partial(_spread_averse, strength=1.0),
    partial(risk.cvar, worst=0.5),
    partial(risk.cvar, worst=0.2),
    partial(risk.cvar, worst=0.03),
    partial(risk.upper_cvar, worst=0.8),
]
