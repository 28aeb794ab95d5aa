"""The actions that a plan chooses among, with what the critic expects of each."""

import torch
from torch import Tensor, nn

from tailwise.planning import Utility
from tailwise.spaces import ActionSpace, Box, Space
from tailwise_training.agents import Served
from tailwise_training.agents.proposer import Proposer
from tailwise_training.distributions.atoms import Atoms

PROPOSALS = 9
DRAWS = 12
# A target votes for a proposal only where that saves more cost than this.
WORTH_PROPOSING = 1e-3


class Candidates(nn.Module):
    """Every discrete action."""

    def __init__(self, agent: Served, count: int) -> None:
        super().__init__()
        self.agent, self.count = agent, count

    def forward(self, observations: Tensor) -> Tensor | None:
        return None

    def expect(self, observations: Tensor, actions: Tensor | None) -> tuple[Atoms, Tensor]:
        """The critic's distributions and their means, above its level."""
        atoms = self.agent.critic.expect(observations, actions)
        return atoms, atoms.means()


class Proposals(Candidates):
    """The Box action for the mean, and then quantiles of the best actions of all targets.

    The agent's own proposals assume bold play afterwards, so they are not careful enough.
    """

    def __init__(self, agent: Served, observations: Space, actions: Box, hidden: int) -> None:
        super().__init__(agent, 1 + PROPOSALS)
        self.proposer = Proposer(observations, actions.size, hidden, 1, PROPOSALS)

    def forward(self, observations: Tensor) -> Tensor:
        return torch.cat(
            [self.agent.for_mean(observations)[:, None], self.proposer(observations)], 1
        )

    def expect(self, observations: Tensor, actions: Tensor | None) -> tuple[Atoms, Tensor]:
        atoms, means = super().expect(observations, actions)
        # The critic learnt what follows the first, so no other may outrank it for the mean.
        return atoms, torch.minimum(means, means[:, :1])

    def trials(self, observations: Tensor) -> Tensor:
        """As in DPO, draws from the actor and as many uniform ones."""
        own = self.proposer.sample(observations, self._attitudes(observations), DRAWS)
        best = self.agent.for_mean(observations)[:, None]
        return torch.cat([best, own, 2 * torch.rand_like(own) - 1], 1)

    def loss(self, observations: Tensor, trials: Tensor, costs: list[Tensor]) -> Tensor:
        """Fit the trials that are best for some target. `costs` are as the plan ranks them."""
        tails = torch.cat([costs[Utility.SHORTFALL], costs[Utility.MISS]], -1)
        least = tails.amin(1, keepdim=True)
        votes = ((tails == least) & (tails[:, :1] - least > WORTH_PROPOSING)).sum(-1)
        weights = votes / votes.sum(1, keepdim=True).clamp(min=1)
        context = self.proposer.context(observations, self._attitudes(observations))
        return self.proposer.actor.loss(context, trials, weights)

    def _attitudes(self, observations: Tensor) -> Tensor:
        return observations.new_zeros(len(observations), dtype=torch.long)


def make_candidates(
    agent: Served, observations: Space, actions: ActionSpace, hidden: int
) -> Candidates:
    if isinstance(actions, Box):
        return Proposals(agent, observations, actions, hidden)
    return Candidates(agent, actions.count)
