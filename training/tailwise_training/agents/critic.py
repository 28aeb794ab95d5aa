"""The distributional critic that every agent learns."""

import torch
from torch import Tensor, nn

from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.support import Returns, Support
from tailwise_training.representations import Representation

FEATURES = 64


class Critic(nn.Module):
    """`body` maps observations and actions to [members, rows, actions, FEATURES].

    Its atoms are counted from the state's level.
    """

    def __init__(self, body: nn.Module, representation: type[Representation], atoms: int) -> None:
        super().__init__()
        self.body = body
        self.head = representation(FEATURES, atoms)
        self.support = Support(Level.flat(torch.device("cpu")), torch.linspace(-1, 1, atoms), 1.0)

    def forward(self, observations: Tensor, actions: Tensor | None = None) -> Atoms:
        """Each member's, [members, rows, actions, atoms]."""
        atoms: Atoms = self.head(self.body(observations, actions), self.support)
        return atoms

    def expect(self, observations: Tensor, actions: Tensor | None = None) -> Atoms:
        """The members' together, [rows, actions, atoms]."""
        members: Atoms = self(observations, actions)
        return members.averaged()

    def taken(self, observations: Tensor, actions: Tensor) -> Atoms:
        """Of one action a row, [rows, atoms]."""
        return self.expect(observations, actions[:, None]).map(lambda part: part[:, 0])

    def served(self, observations: Tensor, atoms: Atoms) -> tuple[Tensor, Tensor]:
        """What it expects there, as a bundle's values and probabilities."""
        values = self.support.level(observations)[:, None] + atoms.by_action()
        shared = atoms.probabilities.dim() == 1
        return values, atoms.probabilities.expand_as(values) if shared else atoms.probabilities

    def target(self, returns: Returns) -> Tensor:
        residuals = returns.values - self.support.level(returns.observations)
        return self.head.target(Atoms(residuals, returns.probabilities), self.support)

    def loss(
        self, observations: Tensor, actions: Tensor, target: Tensor, copying: bool = False
    ) -> Tensor:
        loss = self.head.copying_loss if copying else self.head.loss
        return loss(self.body(observations, actions[:, None]), target[:, None])


def best_allowed(scores: Tensor, masks: Tensor | None = None) -> Tensor:
    """Along the actions of [rows, actions, ...] scores."""
    if masks is not None:
        scores = torch.where(
            masks.view(*masks.shape, *[1] * (scores.dim() - 2)), scores, -torch.inf
        )
    return scores.argmax(1)
