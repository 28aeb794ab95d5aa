"""Which of a run's late networks to export.

Where many actions are nearly tied, a policy can drift into a failure that its own forecast does
not show, and whether the last network does is down to chance. Only playing it can tell.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv
from numpy.typing import NDArray
from torch import nn

from tailwise import risk
from tailwise.spaces import Discrete, Space
from tailwise_training.evaluation import play
from tailwise_training.tasks.solver import Doubles

# The shares of a run at which a network is kept. The end is added.
KEPT_AT = (0.7, 0.76, 0.82, 0.88, 0.94)
# Each copy plays one episode, and fewer than this prove nothing.
FEWEST_EPISODES = 16
MOST_STEPS = 1000


def choose_network(
    networks: list[nn.Module], envs: SyncVectorEnv, actions: Space, gamma: float, seed: int
) -> int:
    if envs.num_envs < FEWEST_EPISODES:
        return len(networks) - 1
    seeds = np.random.SeedSequence([seed, 1]).generate_state(envs.num_envs).tolist()
    players = (partial(_best_for_mean, network, actions) for network in networks)
    return latest_unbeaten([play(player, envs, seeds, gamma, MOST_STEPS) for player in players])


def latest_unbeaten(returns: list[Doubles]) -> int:
    """Later networks forecast better, so one gives way only to a gain that is sure and sizeable."""

    def beats(challenger: Doubles, holder: Doubles) -> bool:
        gains = challenger - holder
        doubt = 3 * gains.std(ddof=1) / math.sqrt(len(gains))
        return bool(gains.mean() > max(doubt, 0.25 * holder.std()))

    unbeaten = (not any(beats(other, own) for other in returns) for own in returns)
    return max(index for index, stands in enumerate(unbeaten) if stands)


@torch.no_grad()
def _best_for_mean(network: nn.Module, actions: Space, observations: list[Any]) -> NDArray[Any]:
    rows = torch.from_numpy(np.array(observations, np.float32).reshape(len(observations), -1))
    values, probabilities, *proposals = network(rows)
    best: NDArray[Any] = risk.mean(values.double(), probabilities.double()).argmax(1).numpy()
    if isinstance(actions, Discrete):
        return np.asarray(best + actions.start)
    return np.asarray(proposals[0][np.arange(len(best)), best].reshape(-1, *actions.shape))
