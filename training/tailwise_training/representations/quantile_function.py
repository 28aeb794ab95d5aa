"""What the representations that learn their values have in common."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from tailwise_training.distributions import categorical, quantiles
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.support import Support
from tailwise_training.representations import Representation

# On the logs of rises. Those must differ by a lot before a staircase of returns is sharp.
SHARPENING = 5.0


class QuantileFunction(Representation):
    """It gives quantiles in the support's units, at even positions: see `quantiles.fractions`."""

    # Whether a quantile can come out under the one before it.
    crosses: ClassVar[bool] = True
    # Whether it is defined between its atoms, and so is trained there too.
    continuous: ClassVar[bool] = True
    copying_effort = 3
    learns_values = True

    positions: Tensor
    probabilities: Tensor

    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        positions = (torch.arange(atoms) + 0.5) / atoms
        masses = quantiles.masses(positions, torch.tensor(1 / atoms))
        self.register_buffer("positions", positions, persistent=False)
        self.register_buffer("probabilities", masses, persistent=False)

    @abstractmethod
    def at(self, features: Tensor, positions: Tensor) -> Tensor:
        """[..., atoms], at the atoms' positions, which may all be shifted by under half a step."""

    def forward(self, features: Tensor, support: Support) -> Atoms:
        return Atoms(self.ascending(self.at(features, self.positions), support), self.probabilities)

    def target(self, returns: Atoms, support: Support) -> Tensor:
        parts = support.to_units(returns.values), returns.probabilities
        return torch.cat(torch.broadcast_tensors(*parts), -1)

    def loss(self, features: Tensor, target: Tensor) -> Tensor:
        positions = self.drawn_positions()
        return quantiles.loss(self.at(features, positions), positions, *target.chunk(2, -1))

    def copying_loss(self, features: Tensor, target: Tensor) -> Tensor:
        """A square, since the pinball loss takes long to bring an outer quantile back in."""
        values, masses = target.flatten(0, -2).chunk(2, -1)
        wanted = categorical.quantiles(values, masses, quantiles.fractions(self.positions))
        units = self.at(features, self.positions)
        return (units - wanted.view_as(target[..., : self.atoms])).square().mean()

    def drawn_positions(self) -> Tensor:
        """One in each atom's share. That is far steadier than independent draws."""
        if not self.continuous:
            return self.positions
        return self.positions + (torch.rand_like(self.positions[:1]) - 0.5) * (0.98 / self.atoms)

    def ascending(self, units: Tensor, support: Support) -> Tensor:
        values = support.from_units(units)
        if self.crosses:
            return values.sort(-1).values
        # Rounding can still put a value a hair under the one before it.
        exact = values.double()
        rises = (exact[..., 1:] - exact[..., :-1]).relu()
        return torch.cat([exact[..., :1], rises], -1).cumsum(-1).float()
