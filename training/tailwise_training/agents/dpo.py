"""Distributional Policy Optimization (Tessler, Tennenholtz and Mannor, 2019), for Box actions.

The actor follows no gradient of the critic. It is fitted to the drawn actions that beat its own.
"""

import torch
from torch import Tensor

from tailwise.spaces import Space
from tailwise_training.agents.attitudes import ATTITUDES, attitude_scores
from tailwise_training.agents.proposer import Proposer
from tailwise_training.agents.proposing import Proposing
from tailwise_training.agents.weighting import improving_weights, thinned
from tailwise_training.settings import DPOSettings

PROPOSALS_PER_ATTITUDE = 3
MOST_FITTED = 16


class DPO(Proposing[Proposer, DPOSettings]):
    # It weighs 2K actions in each state.
    actor_share = 4

    def make_actor(self, observations: Space, dimensions: int) -> Proposer:
        sizes = self.settings.hidden, len(ATTITUDES), PROPOSALS_PER_ATTITUDE
        return Proposer(observations, dimensions, *sizes)

    def actor_loss(self, states: Tensor, attitudes: Tensor) -> Tensor:
        candidates, weights = self._improving_actions(states, attitudes)
        if candidates.shape[-1] > 1:
            # Each further dimension is a recurrent step for every candidate.
            candidates, weights = thinned(candidates, weights, MOST_FITTED)
        return self.actor.actor.loss(self.actor.context(states, attitudes), candidates, weights)

    @torch.no_grad()
    def _improving_actions(self, states: Tensor, attitudes: Tensor) -> tuple[Tensor, Tensor]:
        """K of the delayed actor's actions and K uniform ones, weighted by Q − V."""
        draws, critic = self.settings.samples, self.critic.delayed.network
        own = self.delayed.network.sample(states, attitudes, draws)
        candidates = torch.cat([own, 2 * torch.rand_like(own) - 1], 1)
        offsets = critic.support.offsets
        scores = attitude_scores(critic(states, candidates), offsets[-1] - offsets[0])
        baseline = scores[..., :draws].mean(-1, keepdim=True).amin(0)
        return candidates, improving_weights(scores.amin(0) - baseline, self.settings.weighting)
