"""C51 (Bellemare, Dabney and Munos, 2017), for Discrete actions."""

import torch
from torch import Tensor, nn

from tailwise.spaces import Discrete, Space
from tailwise_training.agents.critic import FEATURES, Critic, CriticLearner
from tailwise_training.agents.encoder import make_encoder
from tailwise_training.replay import Transitions
from tailwise_training.settings import C51Settings


class ActionFeatures(nn.Module):
    """Features for each action. Sharing the layer from these to the atoms keeps actions cheap."""

    def __init__(self, observations: Space, actions: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            make_encoder(observations, hidden),
            nn.Linear(hidden, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(),
            nn.Linear(hidden, (actions + 1) * FEATURES),
            nn.Unflatten(1, (actions + 1, FEATURES)),
        )

    def forward(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        features = self.layers(observations)
        # What all actions have in common is learnt once, from all their transitions.
        common, own = features[:, :1], features[:, 1:]
        if actions is not None:
            own = own.gather(1, actions[..., None].expand(-1, -1, FEATURES))
        return torch.relu(common + own)[None]


class ServedC51(nn.Module):
    def __init__(self, critic: Critic) -> None:
        super().__init__()
        self.critic = critic

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.critic.support(observations)[:, None], self.critic.probabilities(observations)


class C51:
    explores_greedily = True

    def __init__(
        self, observations: Space, actions: Discrete, settings: C51Settings, device: torch.device
    ) -> None:
        body = ActionFeatures(observations, actions.n, settings.hidden)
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

    def update(self, batch: Transitions, progress: float) -> dict[str, Tensor]:
        return {"critic_loss": self.critic.update(batch, progress)}

    def served(self) -> nn.Module:
        return ServedC51(self.critic.online)

    def _next_actions(self, observations: Tensor) -> Tensor:
        return self.critic.delayed.best_for_mean(observations)
