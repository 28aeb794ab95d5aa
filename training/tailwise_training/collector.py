"""Steps the environments, and turns what they give into checked transitions."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwise.errors import InvalidArgument, TailwiseError
from tailwise_training.archive import State
from tailwise_training.environments import Copies, Seen, blame
from tailwise_training.environments.copies import Taken
from tailwise_training.planning.explorer import PLANNED
from tailwise_training.replay import Transitions
from tailwise_training.settings import Settings
from tailwise_training.translation import Translator

# A resumed run plays each open episode again, up to this many steps of it.
LONGEST_RETRACE = 2000


class Round(NamedTuple):
    """A row for each copy."""

    transitions: Transitions
    ended: Tensor
    # Which rows are transitions, unless all are. Some vector environments take a step to reset.
    real: Tensor | None = None

    def learnable(self) -> Transitions:
        return self.transitions if self.real is None else self.transitions.select(self.real)


class Collector:
    def __init__(self, envs: Copies, settings: Settings) -> None:
        self.envs, self.translator = envs, Translator(envs, settings.horizon)
        self.steps = self.episodes = self.longest_episode = 0
        self._gamma, self._seed = settings.gamma, settings.seed
        self._rows = np.arange(envs.count)
        # These explore least and act for the mean, so their returns are nearest to the served ones.
        self._reported = self._rows < envs.count / 3
        self._reported[PLANNED] = False
        self._finished: list[float] = []
        self._taken: deque[Taken] = deque(maxlen=LONGEST_RETRACE)
        self._real: NDArray[np.bool_] | None = None
        self._begin()

    def step(self, actions: Tensor) -> Round:
        for_envs, before, masks = self.translator.for_envs(actions), self.observations, self.masks
        self._taken.append((for_envs, self.seen.masks))
        with blame(self.envs.name):
            seen, rewards, terminated, truncated = self.envs.step(for_envs.copy(), self._rows)
        self.steps += len(rewards)
        self.ages += 1
        self._totals += rewards
        ended, real = terminated | truncated, self._real
        last = self.seen
        try:
            self._see(seen, ended)
        except TailwiseError:
            # No return depends on an observation after termination, so any valid one will do.
            self._see(seen.replaced(terminated, last.where(terminated)), ended)
        discounts = np.where(terminated, np.float32(0), np.float32(self._gamma))
        paid = self.translator.rewards(rewards, self.steps), torch.from_numpy(discounts)
        transitions = Transitions(before, actions, *paid, self.observations, masks, self.masks)
        self._real = None
        if real is not None:
            self.ages[~real] = self._totals[~real] = 0
        if ended.any():
            self._check_cut(truncated & ~terminated)
            self._restart(ended)
        if real is None:
            return Round(transitions, torch.from_numpy(ended))
        return Round(transitions, torch.from_numpy(ended | ~real), torch.from_numpy(real))

    def take_finished(self) -> list[float]:
        """The undiscounted returns of the copies that are reported, since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def state(self) -> State:
        recent = list(self._taken)[-max(int(self.ages.max()), 1) :]
        return {
            "counts": [self.steps, self.episodes, self.longest_episode],
            "ages": self.ages,
            "totals": self._totals,
            "observations": self.seen.observations,
            "beginnings": self.envs.beginnings(),
            "actions": np.array([actions for actions, _ in recent]),
            "masks": np.array([masks for _, masks in recent]) if self.envs.masked else None,
        }

    def restore(self, state: State) -> bool:
        """Whether the open episodes go on. Otherwise new ones begin, as after a truncation."""
        self.steps, self.episodes, self.longest_episode = state["counts"]
        self.ages, self._totals = state["ages"].numpy(), state["totals"].numpy()
        actions, masks = state["actions"].numpy(), state["masks"]
        self._taken.extend(
            (taken, None if masks is None else masks[step].numpy())
            for step, taken in enumerate(actions)
        )
        with blame(self.envs.name):
            found = [self._retraced(*pair) for pair in enumerate(state["beginnings"])]
        rows = [seen for seen in found if seen]
        observations = [seen.observations[0] for seen in rows]
        if not np.array_equal(observations, state["observations"].numpy()):
            self._begin()
            return False
        flags = (
            np.vstack([s.masks for s in rows if s.masks is not None]) if self.envs.masked else None
        )
        self._see(Seen(np.array(observations), flags))
        return True

    def _retraced(self, row: int, beginning: Any) -> Seen | None:
        if (age := self.ages[row]) > len(self._taken):
            return None
        recent, own = list(self._taken)[len(self._taken) - age :], slice(row, row + 1)
        steps = [(taken[own].copy(), None if m is None else m[own]) for taken, m in recent]
        return self.envs.retrace(row, beginning, steps)

    def _begin(self) -> None:
        # Steps into each copy's present episode.
        self.ages = np.zeros(self.envs.count, np.int64)
        self._totals = np.zeros(self.envs.count)
        self._real = None
        # Consecutive seeds would give neighbouring runs nearly the same environments.
        entropy = np.random.SeedSequence(self._seed, spawn_key=[self.steps] * bool(self.steps))
        with blame(self.envs.name):
            self._see(self.envs.reset(entropy.generate_state(self.envs.count).tolist()))

    def _see(self, seen: Seen, ended: NDArray[np.bool_] | None = None) -> None:
        self.seen = seen
        self.observations = self.translator.observations(seen.observations, self.ages, self.steps)
        self.masks = self.translator.masks(seen.masks, ended)

    def _restart(self, ended: NDArray[np.bool_]) -> None:
        self._finished += self._totals[ended & self._reported].tolist()
        self.episodes += int(ended.sum())
        self.longest_episode = max(self.longest_episode, int(self.ages[ended].max()))
        self.ages[ended] = self._totals[ended] = 0
        with blame(self.envs.name):
            first = self.envs.restart(self._rows[ended])
        if first is None:
            self._real = ~ended
            return
        self._see(self.seen.replaced(ended, first))

    def _check_cut(self, cut: NDArray[np.bool_]) -> None:
        if self._gamma == 1 and cut.any():
            raise InvalidArgument(
                f"{self.envs.name} truncated an episode, and with --gamma 1 the return beyond that "
                "point has no finite value. Use a discount such as --gamma 0.99; or, if the time "
                "limit is part of the task, end the return there with "
                f"--horizon {self.ages[cut].min()}."
            )
