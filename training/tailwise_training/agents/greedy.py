"""Chooses Discrete and MultiDiscrete actions, as DQN does: the critic weighs them all."""

import torch
from torch import Tensor, nn

from tailwise.spaces import Choices, Space
from tailwise_training.agents import Served
from tailwise_training.agents.bodies import make_body
from tailwise_training.agents.critic import FEATURES, Critic, best_allowed
from tailwise_training.agents.critic_learner import CriticLearner
from tailwise_training.archive import State
from tailwise_training.replay import Transitions
from tailwise_training.representations import Representation
from tailwise_training.settings import Settings


class ServedGreedy(Served):
    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.critic.served(observations, self.critic.expect(observations))

    def for_mean(self, observations: Tensor, masks: Tensor | None = None) -> Tensor:
        return best_allowed(self.critic.expect(observations).means(), masks)


class Greedy:
    explores_greedily = True

    def __init__(
        self,
        representation: type[Representation],
        observations: Space,
        actions: Choices,
        settings: Settings,
        device: torch.device,
    ) -> None:
        body = make_body(observations, actions, settings.hidden, FEATURES)
        critic = Critic(body, representation, settings.atoms).to(device)
        self.critic = CriticLearner(critic, lambda observations: None, settings)
        self._served = ServedGreedy(critic)

    @property
    def networks(self) -> list[nn.Module]:
        return self.critic.networks

    @torch.no_grad()
    def explore(self, observations: Tensor, masks: Tensor | None) -> Tensor:
        return self._served.for_mean(observations, masks)

    def perturbed(self, actions: Tensor) -> Tensor:
        return actions

    def anneal(self, progress: float) -> None:
        self.critic.optimiser.anneal(progress)

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        return {"critic_loss": self.critic.update(batch)}

    def served(self) -> Served:
        return self._served

    def state(self) -> State:
        return {"critic": self.critic.state()}

    def restore(self, state: State) -> None:
        self.critic.restore(state["critic"])
