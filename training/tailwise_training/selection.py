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

from tailwise.decisions import Doubles
from tailwise_training.agents import Served
from tailwise_training.collector import Collector
from tailwise_training.evaluation.play import Turn, play
from tailwise_training.settings import Settings

# Each copy plays one episode, and fewer than this prove nothing.
FEWEST_EPISODES = 16
MOST_STEPS = 1000


def kept_shares(copies: int) -> tuple[float, ...]:
    """The shares of a run at which a network is kept."""
    return (0.7, 0.76, 0.82, 0.88, 0.94, 1) if copies >= FEWEST_EPISODES else (1,)


def choose_network(
    networks: list[Served], envs: SyncVectorEnv, collector: Collector, settings: Settings
) -> int:
    if len(networks) == 1:
        return 0
    seeds = np.random.SeedSequence([settings.seed, 1]).generate_state(envs.num_envs).tolist()
    players = (partial(_for_mean, network, collector) for network in networks)
    games = (play(player, envs, seeds, settings.gamma, MOST_STEPS) for player in players)
    return latest_unbeaten([game.returns for game in games])


def latest_unbeaten(returns: list[Doubles]) -> int:
    """Later networks forecast better, so one gives way only to a gain that is sure and sizeable."""

    def beats(challenger: Doubles, holder: Doubles) -> bool:
        gains = challenger - holder
        doubt = 3 * gains.std(ddof=1) / math.sqrt(len(gains))
        return bool(gains.mean() > max(doubt, 0.25 * holder.std()))

    unbeaten = (not any(beats(other, own) for other in returns) for own in returns)
    return max(index for index, stands in enumerate(unbeaten) if stands)


@torch.no_grad()
def _for_mean(network: Served, collector: Collector, turn: Turn) -> NDArray[Any]:
    rows = collector.checked_observations(turn.observations, np.full(len(turn.rows), turn.step))
    device = network.critic.support.offsets.device
    return collector.for_envs(network.for_mean(rows.to(device)).cpu())
