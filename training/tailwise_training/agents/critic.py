"""The distributional critic that both agents learn, on atoms that follow the returns."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from tailwise_training.agents.optimiser import Optimiser, follow
from tailwise_training.distributions import categorical
from tailwise_training.distributions.level import Level, candidate_levels
from tailwise_training.distributions.limits import Limits
from tailwise_training.distributions.support import (
    Extent,
    Range,
    Returns,
    Support,
    better_support,
    possible_returns,
)
from tailwise_training.replay import Replay, Transitions
from tailwise_training.settings import Settings

FEATURES = 64
DISTANCE_WEIGHT = 45.0
RECENT_POLYAK = 0.2
SLOWEST_POLYAK = 0.02
REVIEW_ROWS = 2048
EXTREME_ROWS = 8
REFIT_UPDATES = 150

# Observations to the actions that the delayed networks would serve there, for the mean.
NextActions = Callable[[Tensor], Tensor]


class Critic(nn.Module):
    """`body` maps observations and actions to [members, rows, actions, FEATURES]."""

    def __init__(self, body: nn.Module, atoms: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(FEATURES, atoms)
        self.support = Support(Level.flat(torch.device("cpu")), torch.linspace(-1, 1, atoms))

    def forward(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        """Each member's logits, [members, rows, actions, atoms]."""
        logits: Tensor = self.head(self.body(observations, actions))
        return logits

    def probabilities(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        """The members' mixture, [rows, actions, atoms]."""
        members: Tensor = self(observations, actions).softmax(-1)
        return members[0] if len(members) == 1 else members.mean(0)

    def best_for_mean(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        """The index of each row's best action."""
        return (self.probabilities(observations, actions) @ self.support.offsets).argmax(1)

    def taken(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The probabilities of one action a row, [rows, atoms]."""
        return self.probabilities(observations, actions[:, None])[:, 0]

    def loss(self, batch: Transitions, returns: Returns) -> Tensor:
        logits = self(batch.observation, batch.action[:, None])[:, :, 0]
        return categorical.loss(logits, self.support.project(returns), DISTANCE_WEIGHT)


class CriticLearner(nn.Module):
    """A critic, its two lagging copies, and the Bellman backup between them."""

    def __init__(self, critic: Critic, next_actions: NextActions, settings: Settings) -> None:
        super().__init__()
        self.online = critic
        self._copy()
        # Steps until the return is over, by discount or by termination.
        self.horizon = 1.0
        self.limits: Limits | None = None
        self._next_actions = next_actions
        self._settings = settings
        self._optimiser = Optimiser(critic, settings.learning_rate)

    @property
    def polyak(self) -> float:
        """A steady policy gives better tails, but over a long horizon it improves too late."""
        by_horizon = SLOWEST_POLYAK * max(self.horizon / 10, 1) ** 2
        return self._settings.polyak or min(by_horizon, RECENT_POLYAK)

    def start(self, walks: Transitions, replay: Replay) -> None:
        """Place the first atoms, from walks: transitions that run on to where an episode stops."""
        self._find_limits(replay)
        states, _, rewards, discounts, ends = walks
        extents = []
        for level in candidate_levels(states):
            level.fit(states, rewards, discounts, ends)
            values = rewards[:, None] + discounts[:, None] * level(ends)
            returns = Returns(states, values, torch.ones_like(values))
            extents.append((Extent.measure(level, returns), returns))
        extent, returns = min(extents, key=lambda pair: pair[0].cost)
        self.online.support = extent.place(self._settings.atoms, self._possible(replay))
        self._refit(walks, returns)

    def update(self, batch: Transitions, progress: float) -> Tensor:
        loss = self._optimiser.step(self.online.loss(batch, self._backup(batch)), progress)
        follow(self.delayed, self.online, self.polyak)
        follow(self.recent, self.online, RECENT_POLYAK)
        return loss

    def review(self, replay: Replay, settling: bool) -> None:
        """Move the atoms if returns have outgrown them or, unless settling, shrunk to a few."""
        self._find_limits(replay)
        self.horizon = (1 / (1 - replay.contents().discount.mean())).item()
        rows = torch.cat([replay.draw_rows(REVIEW_ROWS), self._extreme_rows(replay.contents())])
        targets = self._in_parts(self._backup, replay.contents().select(rows))
        support = better_support(self.online.support, targets, self._possible(replay), settling)
        if support is None:
            return
        batch = replay.sample(min(8 * REVIEW_ROWS, len(replay)))
        believed = self.believed(batch)
        self._move_atoms(support, batch.observation)
        self._refit(batch, believed)

    def believed(self, batch: Transitions) -> Returns:
        """What the critic expects of these observations and actions."""
        return self._in_parts(self._believed, batch)

    def _find_limits(self, replay: Replay) -> None:
        if horizon := self._settings.horizon:
            least, most = (bound.item() for bound in replay.contents().reward.aminmax())
            self.limits = Limits(least, most, self._settings.gamma, horizon)

    def _possible(self, replay: Replay) -> Range:
        return possible_returns(replay.contents().reward, self._settings.gamma)

    def _in_parts(self, method: Callable[[Transitions], Returns], batch: Transitions) -> Returns:
        """With many actions, more rows at once than an update takes would not fit in memory."""
        parts = map(method, batch.split(self._settings.batch_size))
        return Returns(*map(torch.cat, zip(*parts, strict=True)))

    @torch.no_grad()
    def _backup(self, batch: Transitions) -> Returns:
        """r + γ·Z(next state, the action for the mean), before any projection.

        The delayed copy picks the action, so that noise does not keep changing the policy whose
        returns are being learnt. The recent copy values it, so that returns travel back fast:
        at γ = 0.99 that takes hundreds of backups. With no lag at all, they stall.
        """
        after = batch.next_observation
        later = self.online.support(after)
        if self.limits:
            later = later.clamp(*self.limits.at(after))
        values = torch.addcmul(batch.reward[:, None], batch.discount[:, None], later)
        probabilities = self.recent.taken(after, self._next_actions(after))
        return Returns(batch.observation, values, probabilities)

    @torch.no_grad()
    def _believed(self, batch: Transitions) -> Returns:
        probabilities = self.online.taken(batch.observation, batch.action)
        values = self.online.support(batch.observation).expand_as(probabilities)
        return Returns(batch.observation, values, probabilities)

    def _extreme_rows(self, held: Transitions) -> Tensor:
        """The transitions that jump furthest. A sample would miss a rare disaster."""
        level = self.online.support.level
        chunks = held.split(8192)
        jumps = torch.cat([r + d * level(s2)[:, 0] - level(s)[:, 0] for s, _, r, d, s2 in chunks])
        count = min(EXTREME_ROWS, len(jumps))
        return torch.cat([jumps.topk(count).indices, (-jumps).topk(count).indices])

    @torch.no_grad()
    def _move_atoms(self, support: Support, observations: Tensor) -> None:
        """Give each new atom the logit of the old atoms around it, as a start for the refit."""
        old, head = self.online.support, self.online.head
        drift = (support.level(observations) - old.level(observations)).mean()
        below, share = categorical.bracket(support.offsets + drift, old.offsets)
        head.weight.copy_(head.weight[below].lerp(head.weight[below + 1], share[:, None]))
        head.bias.copy_(head.bias[below].lerp(head.bias[below + 1], share))
        self.online.support = support

    def _refit(self, batch: Transitions, returns: Returns) -> None:
        """Teach the critic these returns on its new atoms, and start the copies from it."""
        optimiser = Optimiser(self.online, self._settings.learning_rate)
        for update in range(REFIT_UPDATES):
            rows = torch.randint(len(batch.reward), (256,), device=batch.reward.device)
            part = Returns(*(column[rows] for column in returns))
            optimiser.step(self.online.loss(batch.select(rows), part), update / REFIT_UPDATES)
        self._copy()

    def _copy(self) -> None:
        self.delayed = deepcopy(self.online).requires_grad_(False)
        self.recent = deepcopy(self.delayed)
