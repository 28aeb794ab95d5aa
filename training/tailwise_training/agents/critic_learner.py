"""The Bellman backup of the critic, on atoms that follow the returns."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tailwise_training.agents.critic import Critic, best_allowed
from tailwise_training.agents.optimiser import Lagging, Optimiser
from tailwise_training.archive import State
from tailwise_training.distributions.atoms import Atoms, one_each
from tailwise_training.distributions.level import candidate_levels
from tailwise_training.distributions.limits import Limits
from tailwise_training.distributions.support import (
    Extent,
    Range,
    Returns,
    Support,
    better_support,
    possible_returns,
    wider_support,
)
from tailwise_training.replay import Replay, Transitions
from tailwise_training.settings import Settings

RECENT_POLYAK = 0.2
SLOWEST_POLYAK = 0.02
REVIEW_ROWS = 2048
EXTREME_ROWS = 8
REFIT_UPDATES = 150
REFIT_ROWS = 256

# Observations to the Box actions that the delayed networks propose there. None means all actions.
Candidates = Callable[[Tensor], Tensor | None]


class CriticLearner:
    """A critic, its two lagging copies, and the Bellman backup between them."""

    def __init__(self, critic: Critic, candidates: Candidates, settings: Settings) -> None:
        self.online = critic
        self._copy()
        # Steps until the return is over, by discount or by termination.
        self.horizon = 1.0
        self.limits: Limits | None = None
        self.settling = False
        self._candidates = candidates
        self._settings = settings
        self.optimiser = Optimiser(critic, settings.learning_rate)

    @property
    def networks(self) -> list[nn.Module]:
        return [self.online, self.delayed.network, self.recent.network]

    @property
    def polyak(self) -> float:
        """A steady policy gives better tails, but over a long horizon it improves too late."""
        by_horizon = SLOWEST_POLYAK * max(self.horizon / 10, 1) ** 2
        return self._settings.polyak or min(by_horizon, RECENT_POLYAK)

    def start(self, walks: Transitions, replay: Replay) -> None:
        """Place the first atoms, from walks: transitions that run on to where an episode stops."""
        self._find_limits(replay)
        states, _, rewards, discounts, ends, *_ = walks
        extents = []
        for level in candidate_levels(states, len(replay)):
            level.fit(states, rewards, discounts, ends)
            values = rewards[:, None] + discounts[:, None] * level(ends)
            returns = Returns(states, values, torch.ones_like(values))
            extents.append((Extent.measure(level, returns), returns))
        extent, returns = min(extents, key=lambda pair: pair[0].cost)
        self.online.support = extent.place(self._settings.atoms, self._possible(replay))
        self._refit(walks, returns, copying=False)

    def update(self, batch: Transitions) -> Tensor:
        """One step for each `batch_size` rows. Their backups are cheaper together."""
        wanted = self.online.target(self._backup(batch))
        steps = max(len(wanted) // self._settings.batch_size, 1)
        for step in range(steps):
            rows = slice(step, None, steps)
            loss = self.online.loss(batch.observation[rows], batch.action[rows], wanted[rows])
            loss = self.optimiser.step(loss)
        self.delayed.follow(1 - (1 - self.polyak) ** steps)
        self.recent.follow(1 - (1 - RECENT_POLYAK) ** steps)
        return loss

    def review(self, replay: Replay, settling: bool, only_widen: bool = False) -> None:
        """Move the atoms if returns have outgrown them or, unless settling, shrunk to a few."""
        self._find_limits(replay)
        self.horizon, self.settling = (1 / (1 - replay.discounts.mean())).item(), settling
        rows = [replay.draw_rows(replay.affordable(REVIEW_ROWS)), self._extreme_rows(replay)]
        targets = self._in_parts(self._backup, replay.select(torch.cat(rows)))
        if only_widen:
            self._stretch(wider_support(self.online.support, targets, self._possible(replay)))
            return
        possible = self._possible(replay)
        support = better_support(self.online.support, targets, possible, len(replay), settling)
        if support is None:
            return
        if self.online.head.learns_values and self.online.support.can_stretch(support, settling):
            self._stretch(self.online.support.stretched_to(support))
            return
        batch = replay.sample(replay.affordable(min(8 * REVIEW_ROWS, len(replay))))
        believed = self.believed(batch)
        self._move_atoms(support, batch.observation)
        self._refit(batch, believed, copying=True)

    def believed(self, batch: Transitions) -> Returns:
        """What the critic expects of these observations and actions."""
        return self._in_parts(self._believed, batch)

    def state(self) -> State:
        return {
            "support": self.online.support.state(),
            "weights": [network.state_dict() for network in self.networks],
            "optimiser": self.optimiser.state(),
            "horizon": self.horizon,
            "limits": self.limits,
            "settling": self.settling,
        }

    def restore(self, state: State) -> None:
        self.online.support = self.online.support.restored(state["support"])
        self._copy()
        for network, weights in zip(self.networks, state["weights"], strict=True):
            network.load_state_dict(weights)
        self.optimiser.restore(state["optimiser"])
        self.horizon, self.settling = state["horizon"], state["settling"]
        self.limits = state["limits"] and Limits(*state["limits"])

    def _find_limits(self, replay: Replay) -> None:
        if horizon := self._settings.horizon:
            least, most = (bound.item() for bound in replay.rewards.aminmax())
            self.limits = Limits(least, most, self._settings.gamma, horizon)

    def _possible(self, replay: Replay) -> Range:
        return possible_returns(replay.rewards, self._settings.gamma)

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
        offsets, probabilities = self._next_atoms(after, batch.next_mask)
        later = self.online.support.level(after) + offsets
        if self.limits:
            later = later.clamp(*self.limits.at(after))
        values = torch.addcmul(batch.reward[:, None], batch.discount[:, None], later)
        return Returns(batch.observation, values, probabilities.expand_as(values))

    def _next_atoms(self, after: Tensor, masks: Tensor | None) -> Atoms:
        candidates, recent = self._candidates(after), self.recent.network
        if self.polyak < RECENT_POLYAK:
            best = best_allowed(self.delayed.network.expect(after, candidates).means(), masks)
            return recent.taken(after, best if candidates is None else one_each(candidates, best))
        members: Atoms = recent(after, candidates)
        if self.settling and len(means := members.means()) == 2:
            # Whoever picks an action overrates it. That helps to explore, and spoils a forecast.
            first, second = (best_allowed(own, masks) for own in means)
            return members.map(lambda two: (one_each(two[0], second) + one_each(two[1], first)) / 2)
        together = members.averaged()
        return together.of(best_allowed(together.means(), masks))

    @torch.no_grad()
    def _believed(self, batch: Transitions) -> Returns:
        offsets, probabilities = self.online.taken(batch.observation, batch.action)
        values = self.online.support.level(batch.observation) + offsets
        return Returns(batch.observation, *torch.broadcast_tensors(values, probabilities))

    def _extreme_rows(self, replay: Replay) -> Tensor:
        """The transitions that jump furthest. A sample would miss a rare disaster."""
        level = self.online.support.level
        if level.order == 0:
            jumps = replay.rewards + replay.discounts * level.constant
        else:
            parts = map(replay.select, torch.arange(len(replay), device=replay.device).split(8192))
            jumps = torch.cat(
                [r + d * level(s2)[:, 0] - level(s)[:, 0] for s, _, r, d, s2, *_ in parts]
            )
        count = min(EXTREME_ROWS, len(jumps))
        return torch.cat([jumps.topk(count).indices, (-jumps).topk(count).indices])

    def _stretch(self, support: Support) -> None:
        for critic in self.online, self.delayed.network, self.recent.network:
            critic.support = support

    @torch.no_grad()
    def _move_atoms(self, support: Support, observations: Tensor) -> None:
        old = self.online.support
        drift = (support.level(observations) - old.level(observations)).mean()
        self.online.head.move(old, support, drift)
        self.online.support = support

    def _refit(self, batch: Transitions, returns: Returns, copying: bool) -> None:
        """Teach the critic these returns on its new atoms, and start the copies from it."""
        effort = self.online.head.copying_effort if copying else 1
        optimiser = Optimiser(self.online, effort * self._settings.learning_rate)
        count = min(REFIT_ROWS, 2 * self._settings.batch_size)
        columns = batch.observation, batch.action, self.online.target(returns)
        for update in range(updates := effort * REFIT_UPDATES):
            rows = torch.randint(len(batch.reward), (count,), device=batch.reward.device)
            observations, actions, target = (column[rows] for column in columns)
            loss = self.online.loss(observations, actions, target, copying)
            optimiser.step(loss, update / updates)
        self._copy()

    def _copy(self) -> None:
        self.delayed, self.recent = Lagging(self.online), Lagging(self.online)
