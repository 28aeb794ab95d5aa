"""When each copy of the environment acts at random, and how."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwise.spaces import ActionSpace, Box
from tailwise_training.archive import State
from tailwise_training.settings import Settings

# Random actions fall from all to `epsilon` over this share of the run.
EXPLORATION_SHARE = 0.4
# Before this step of an episode nothing is held, so short episodes try all sequences evenly.
HOLDING_STARTS = 16


class Wanderer:
    """It works on the host, where the environments are."""

    def __init__(self, actions: ActionSpace, settings: Settings) -> None:
        copies, self._actions = settings.copies, actions
        # The first copies end up greedy, so that the served policy's own failures are in the data.
        shares = np.linspace(0, 1, copies) ** 3 if copies > 1 else np.ones(1)
        self._final = np.minimum(settings.epsilon * shares / shares.mean(), 1)
        # Random actions that change at every step cancel out, and go nowhere new.
        self._holds = settings.hold * np.resize([0, 1, 1], copies)
        self._random = np.random.default_rng([settings.seed, 2])
        self._wandering = np.zeros(copies, np.bool_)
        self._drawn = self._draw(None)

    def epsilons(self, progress: float) -> NDArray[np.float64]:
        return np.asarray(np.maximum(self._final, 1 - progress / EXPLORATION_SHARE))

    def mix(
        self, own: Tensor | None, masks: Tensor | None, ages: NDArray[np.int64], progress: float
    ) -> Tensor:
        """`own`, with random actions in some copies; or in all, if there is none."""
        allowed = None if masks is None else masks.numpy()
        keep, wander = self._random.random((2, len(ages)))
        held = (keep < self._holds) & (ages >= HOLDING_STARTS)
        if allowed is not None:
            held &= allowed[np.arange(len(ages)), self._drawn]
        self._wandering = np.where(held, self._wandering, wander < self.epsilons(progress))
        self._drawn = np.where(held, self._drawn.T, self._draw(allowed).T).T
        mixed = (
            self._drawn
            if own is None
            else np.where(self._wandering, self._drawn.T, own.numpy().T).T
        )
        return torch.from_numpy(mixed.copy())

    def state(self) -> State:
        random = self._random.bit_generator.state
        return {"random": random, "wandering": self._wandering, "drawn": self._drawn}

    def restore(self, state: State) -> None:
        self._random.bit_generator.state = state["random"]
        self._wandering, self._drawn = state["wandering"].numpy(), state["drawn"].numpy()

    def _draw(self, allowed: NDArray[np.bool_] | None) -> NDArray[Any]:
        copies, space = len(self._final), self._actions
        if isinstance(space, Box):
            return 2 * self._random.random((copies, space.size), np.float32) - 1
        if allowed is None:
            return self._random.integers(space.count, size=copies)
        return np.asarray((allowed * (1 + self._random.random(allowed.shape))).argmax(1))
