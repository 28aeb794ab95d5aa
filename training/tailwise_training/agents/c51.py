"""C51 (Bellemare, Dabney and Munos, 2017), for Discrete actions."""

import torch
from torch import Tensor, nn

from tailwise.spaces import Discrete
from tailwise_training.agents import Served
from tailwise_training.agents.bodies import make_body
from tailwise_training.agents.critic import FEATURES, Critic, CriticLearner
from tailwise_training.agents.encoder import Observed
from tailwise_training.replay import Transitions
from tailwise_training.settings import C51Settings


class ServedC51(Served):
    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.critic.support(observations)[:, None], self.critic.probabilities(observations)

    def for_mean(self, observations: Tensor) -> Tensor:
        return self.critic.best_for_mean(observations)


class C51:
    explores_greedily = True

    def __init__(
        self, observations: Observed, actions: Discrete, settings: C51Settings, device: torch.device
    ) -> None:
        body = make_body(observations, actions, settings.hidden, FEATURES)
        critic = Critic(body, settings.atoms).to(device)
        self.critic = CriticLearner(critic, self._next_actions, settings)
        self.networks: nn.Module = self.critic
        self._actions = actions.n
        self._device = device

    def random_actions(self, count: int) -> Tensor:
        return torch.randint(self._actions, (count,), device=self._device)

    @torch.no_grad()
    def explore(self, observations: Tensor) -> Tensor:
        return self.critic.online.best_for_mean(observations)

    def perturbed(self, actions: Tensor) -> Tensor:
        return actions

    def update(self, batch: Transitions, progress: float) -> dict[str, Tensor]:
        return {"critic_loss": self.critic.update(batch, progress)}

    def served(self) -> Served:
        return ServedC51(self.critic.online)

    def _next_actions(self, observations: Tensor) -> Tensor:
        return self.critic.delayed.best_for_mean(observations)
