"""Puts an agent together, from the names of its parts."""

from collections.abc import Callable
from typing import Any

import torch

from tailwise.spaces import ActionSpace, Box, Space
from tailwise_training.agents import Agent
from tailwise_training.agents.dpo import DPO
from tailwise_training.agents.greedy import Greedy
from tailwise_training.agents.policy_gradient import PolicyGradient
from tailwise_training.kinds import Chooser, Kind
from tailwise_training.representations import Representation
from tailwise_training.representations.adversarial import Adversarial
from tailwise_training.representations.categorical import Categorical
from tailwise_training.representations.fixed_quantiles import FixedQuantiles
from tailwise_training.representations.implicit import Implicit
from tailwise_training.representations.learnt_fractions import LearntFractions
from tailwise_training.representations.non_crossing import NonCrossing
from tailwise_training.representations.piecewise_linear import PiecewiseLinear
from tailwise_training.representations.samples import Samples
from tailwise_training.representations.spline import Spline
from tailwise_training.representations.weighed_quantiles import WeighedQuantiles
from tailwise_training.settings import CriticName

REPRESENTATIONS: dict[CriticName, type[Representation]] = {
    "c51": Categorical,
    "qr-dqn": FixedQuantiles,
    "iqn": Implicit,
    "fqf": LearntFractions,
    "nc-qr-dqn": NonCrossing,
    "ndqfn": PiecewiseLinear,
    "spl-dqn": Spline,
    "sdpg": Samples,
    "vdgl": Adversarial,
    "wq-dqn": WeighedQuantiles,
}
CHOOSERS: dict[Chooser, Callable[..., Agent]] = {
    "greedy": Greedy,
    "dpo": DPO,
    "gradient": PolicyGradient,
}


def assemble(
    kind: Kind, observations: Space, actions: ActionSpace, settings: Any, device: torch.device
) -> Agent | None:
    """None if it cannot take such actions. The settings are the kind's own."""
    chooser = kind.for_box if isinstance(actions, Box) else kind.for_choices
    if chooser is None:
        return None
    representation = REPRESENTATIONS[kind.critic or settings.critic]
    return CHOOSERS[chooser](representation, observations, actions, settings, device)
