"""Tailwise's own network, for a peer to train."""

import math

import gymnasium
import torch
from torch import Tensor, nn

from tailwise_training.agents.bodies import make_body
from tailwise_training.agents.critic import FEATURES
from tailwise_training.agents.encoder import standardise_inputs
from tailwise_training.environments.spaces import action_space, observation_space
from tailwise_training.layers import Linear


class SameLayers(nn.Module):
    """From observations to logits, [rows, actions × atoms]."""

    def __init__(self, env_id: str, hidden: int, atoms: int) -> None:
        super().__init__()
        env = gymnasium.make(env_id)
        spaces = observation_space(env.observation_space), action_space(env.action_space)
        self.body = make_body(*spaces, hidden, FEATURES)
        self.head = Linear(FEATURES, atoms)
        # A peer takes its inputs as they come.
        plain = torch.tensor([[-1.0], [1.0]]).expand(2, math.prod(spaces[0].shape))
        standardise_inputs([self.body], plain, keep_outputs=False)

    def forward(self, observations: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(observations.flatten(1), None))
        return logits[0].flatten(1)
