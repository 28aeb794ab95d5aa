"""Walks: transitions joined over several steps, with their rewards and discounts combined."""

import torch
from torch import Tensor

from tailwise_training.replay import Replay, Transitions

LONGEST_WALK = 32
# Older walks would show what an older policy earned.
RECENT_ROUNDS = 512


class RecentWalks:
    """The latest stretches of greedy play, each from any action up to the next that strays.

    One step at a time, a failure far ahead fades on its way back, and the policy that heads for
    it goes on forecasting success.
    """

    def __init__(self, like: Transitions, rows: int, device: torch.device) -> None:
        self.replay = Replay(rows, like, device)
        self._history: list[tuple[Transitions, Tensor]] = []

    def add(self, transitions: Transitions, ended: Tensor, strayed: Tensor) -> None:
        if self._history:
            before, stopped = self._history[-1]
            self._history[-1] = before, stopped | strayed
        self._history.append((transitions, ended))
        if len(self._history) == LONGEST_WALK:
            self.replay.add(walks_to_end(self._history))
            self._history = []


def walks_to_end(history: list[tuple[Transitions, Tensor]]) -> Transitions:
    """Join each transition to those after it, up to one marked as an end, or to the last."""
    walks = [history[-1][0]]
    for step, ended in reversed(history[:-1]):
        rest = walks[-1]
        walks.append(
            step._replace(
                reward=step.reward + torch.where(ended, 0, step.discount * rest.reward),
                discount=torch.where(ended, step.discount, step.discount * rest.discount),
                next_observation=torch.where(
                    ended[:, None], step.next_observation, rest.next_observation
                ),
            )
        )
    return Transitions(*map(torch.cat, zip(*walks, strict=True)))
