"""Ours: QR-DQN's quantiles place the atoms, and their probabilities are learnt as C51's are.

Quantiles alone round a rare disaster's chance to one of their fractions. Fixed atoms alone leave a
trace of mass where no return can be.
"""

from torch import Tensor

from tailwise_training.distributions import quantiles
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.support import Support
from tailwise_training.layers import quiet_linear
from tailwise_training.representations.fixed_quantiles import FixedQuantiles


class WeighedQuantiles(FixedQuantiles):
    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        self.weighing = quiet_linear(width, atoms)

    def forward(self, features: Tensor, support: Support) -> Atoms:
        values, _ = super().forward(features, support)
        return Atoms(values, self._logits(features).softmax(-1))

    def loss(self, features: Tensor, target: Tensor) -> Tensor:
        units, returns = self.at(features, self.positions), target.chunk(2, -1)
        logs = self._logits(features).log_softmax(-1)
        weighing_loss = quantiles.cross_entropy(units, logs, *returns)
        return quantiles.loss(units, self.positions, *returns) + weighing_loss

    def _logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self.weighing(features) + self.probabilities.log()
        return logits
