"""How an objective on a whole episode becomes a utility and a target, for a model's plan."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from tailwise.decisions import Floats
from tailwise.errors import FailedPrecondition, InvalidArgument
from tailwise.objectives import KINDS, ChanceAbove, CVaR, MeanVariance, Objective, UpperCVaR, VaR

# Dividing by γ at each step would overflow a target. One this far off is settled for good.
FAR = 1e30
# With less weight the rest of an episode cannot move its return, and the policy goes on earning.
FADED = 1e-9
# A plan cannot tell a smaller tail from its own noise, so it does best to plan for this one.
FINEST_SHARE = 0.005
_FINEST = CVaR(FINEST_SHARE)

EPISODE_KINDS = tuple(kind for kind in KINDS if kind is not UpperCVaR)


class Utility(IntEnum):
    """What a plan minimises, of the return G and the target b."""

    SHORTFALL = 0  # E[max(b − G, 0)]
    MISS = 1  # Pr(G ≤ b)
    SQUARE = 2  # E[(G − b)²]


def check_for_episodes(objective: Objective) -> Objective:
    if not isinstance(objective, EPISODE_KINDS):
        raise InvalidArgument(
            f"objective: {objective} cannot be planned over an episode, since it is no expected "
            "utility against a target. Ask for chance-above a high return instead, or apply it to "
            "one decision at a time."
        )
    return objective


def no_plan(name: str, version: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"{name}/{version} has no plan for whole episodes. Train it again, without "
        "--no-episode-risk; or ask for one decision at a time, with no episode."
    )


def resolved(objective: Objective) -> Objective:
    """The objective itself; or, for a tail too fine to be learnt, the finest one that can be."""
    too_fine = isinstance(objective, CVaR | VaR) and objective.level < FINEST_SHARE
    return _FINEST if too_fine else objective


def plan_inputs(
    objectives: Sequence[Objective], targets: Sequence[float | None]
) -> tuple[np.typing.NDArray[np.int64], Floats, Floats]:
    """Utilities, levels and targets, each [rows, 1]. A first step has no target yet."""
    utilities, levels, wanted = zip(*map(_row, objectives, targets), strict=True)
    numbers = np.array([levels, wanted], np.float32)[..., None]
    return np.array(utilities, np.int64)[:, None], numbers[0], numbers[1]


def given_target(objective: Objective) -> float | None:
    """A first target that the objective names itself. The plan chooses the others."""
    return min(max(objective.level, -FAR), FAR) if isinstance(objective, ChanceAbove) else None


def next_target(target: float, reward: float, discount: float, weight: float) -> float:
    """`weight` is the discount on all that is still to come."""
    ahead = (target - reward) / discount if weight > FADED else FAR
    return min(max(ahead, -FAR), FAR)


def _row(objective: Objective, target: float | None) -> tuple[Utility, float, float]:
    """A level above 0 asks the plan to choose the target."""
    objective = resolved(objective)
    level = min(max(objective.level, 1 / FAR), FAR) if target is None else 0.0
    match objective:
        case CVaR() if objective.level < 1:
            return Utility.SHORTFALL, level, target or 0.0
        case VaR():
            return Utility.MISS, level, target or 0.0
        case MeanVariance() if objective.level > 0:
            return Utility.SQUARE, level, target or 0.0
        case ChanceAbove():
            return Utility.MISS, 0.0, target or 0.0
    # The least shortfall from a target above every return is the best mean.
    return Utility.SHORTFALL, 0.0, FAR
