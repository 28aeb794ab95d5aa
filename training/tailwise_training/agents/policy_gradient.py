"""The deterministic policy gradient (Silver et al., 2014), as D4PG and SDPG use it."""

import torch
from torch import Tensor, nn

from tailwise.spaces import Space
from tailwise_training.agents.attitudes import ATTITUDES, attitude_scores
from tailwise_training.agents.encoder import Encoder
from tailwise_training.agents.proposing import Actor, Proposing
from tailwise_training.layers import Linear, quiet_linear
from tailwise_training.settings import ActorSettings

# A gradient climbs the nearest hill, so each attitude starts from both sides of the middle.
STARTS = -0.5, 0.5
# Beyond this the tanh is flat, and no gradient could bring an action back.
SATURATED = 2.5


class DeterministicActor(Actor):
    def __init__(self, observations: Space, dimensions: int, hidden: int) -> None:
        super().__init__()
        self.state = nn.Sequential(Encoder(observations, hidden), Linear(hidden, hidden))
        self.attitudes = nn.Parameter(0.5 * torch.randn(len(ATTITUDES), hidden))
        self.output = quiet_linear(hidden, len(STARTS) * dimensions)
        self.output.bias.data.copy_(torch.tensor(STARTS).repeat_interleave(dimensions))
        self._dimensions = dimensions

    def unbounded(self, observations: Tensor, attitudes: Tensor) -> Tensor:
        """For [rows or 1, n] attitudes: [rows, n·starts, dimensions], before the tanh."""
        features = (self.state(observations)[:, None] + self.attitudes[attitudes]).relu()
        outputs: Tensor = self.output(features)
        return outputs.reshape(-1, attitudes.shape[1] * len(STARTS), self._dimensions)

    def forward(self, observations: Tensor, first: int | None = None) -> Tensor:
        attitudes = torch.arange(first or len(ATTITUDES), device=observations.device)
        return self.unbounded(observations, attitudes[None]).tanh()

    def sample(self, observations: Tensor, attitudes: Tensor, draws: int) -> Tensor:
        actions = self.unbounded(observations, attitudes[:, None]).tanh()
        starts = torch.randint(len(STARTS), (len(actions), draws, 1), device=actions.device)
        return actions.gather(1, starts.expand(-1, -1, self._dimensions))


class PolicyGradient(Proposing[DeterministicActor, ActorSettings]):
    actor_share = 1

    def make_actor(self, observations: Space, dimensions: int) -> DeterministicActor:
        return DeterministicActor(observations, dimensions, self.settings.hidden)

    def actor_loss(self, states: Tensor, attitudes: Tensor) -> Tensor:
        """Less each attitude's score, from the lower critic."""
        critic = self.critic.recent.network
        unbounded = self.actor.unbounded(states, attitudes[:, None])
        scores = attitude_scores(critic(states, unbounded.tanh()), critic.support.scale).amin(0)
        return (unbounded.abs() - SATURATED).relu().square().mean() - scores.mean()
