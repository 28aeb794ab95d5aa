"""The attitudes to risk that an actor learns to propose for.

An actor trained for the mean alone proposes only the bold action, and then no objective at
serving time has anything else to choose.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from tailwise import risk
from tailwise_training.distributions.atoms import Atoms


def _spread_averse(values: Tensor, probabilities: Tensor, strength: float) -> Tensor:
    """Mean-variance, with λ in units of the state's own spread."""
    spread = (
        risk.variance(values, probabilities).mean(-1, keepdim=True).sqrt().clamp(min=1e-6).detach()
    )
    scores: Tensor = risk.mean_variance(values, probabilities, strength / spread[..., None])
    return scores


# The first of them are for the mean.
NEUTRAL = 2
# Each maps the values and the probabilities of [..., actions] distributions to [..., actions].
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


def attitude_scores(atoms: Atoms, unit: Tensor | float) -> Tensor:
    """[members, rows, actions] scores in this unit. The rows are one run for each attitude."""
    scaled, count = atoms._replace(values=atoms.values / unit), len(ATTITUDES)
    runs = ([part] * count if part.dim() == 1 else part.chunk(count, 1) for part in scaled)
    return torch.cat([score(*run) for score, *run in zip(ATTITUDES, *runs, strict=True)], 1)
