"""C51 (Bellemare, Dabney and Munos, 2017): learnt probabilities, on the support's own atoms."""

from torch import Tensor, nn

from tailwise_training.distributions import categorical
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.support import Support
from tailwise_training.layers import linear
from tailwise_training.representations import Representation

DISTANCE_WEIGHT = 45.0


class Categorical(Representation):
    def __init__(self, width: int, atoms: int) -> None:
        super().__init__(width, atoms)
        layer = nn.Linear(width, atoms)
        self.weight, self.bias = layer.weight, layer.bias

    def logits(self, features: Tensor) -> Tensor:
        return linear(features, self.weight, self.bias)

    def forward(self, features: Tensor, support: Support) -> Atoms:
        return Atoms(support.offsets, self.logits(features).softmax(-1))

    def target(self, returns: Atoms, support: Support) -> Tensor:
        return categorical.project(*returns, support.offsets)

    def loss(self, features: Tensor, target: Tensor) -> Tensor:
        return categorical.loss(self.logits(features), target, DISTANCE_WEIGHT)

    def move(self, old: Support, new: Support, drift: Tensor) -> None:
        """Each new atom takes the logit of the old atoms around it."""
        below, share = categorical.bracket(new.offsets + drift, old.offsets)
        self.weight.copy_(self.weight[below].lerp(self.weight[below + 1], share[:, None]))
        self.bias.copy_(self.bias[below].lerp(self.bias[below + 1], share))
