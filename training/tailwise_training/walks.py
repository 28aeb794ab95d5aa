"""Walks: transitions joined over several steps, with their rewards and discounts combined."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tailwise_training.archive import State
from tailwise_training.collector import Round
from tailwise_training.replay import Replay, Transitions

# Older walks would show what an older policy earned.
RECENT_ROUNDS = 512


class RecentWalks:
    """The latest stretches of its own play, each from any action up to the next that strays.

    One step at a time, a failure far ahead fades on its way back, and the policy that heads for
    it goes on forecasting success.
    """

    def __init__(self, replay: Replay, longest: int) -> None:
        self.replay, self._longest = replay, longest
        self._history: list[Round] = []

    def add(self, latest: Round, strayed: Tensor) -> None:
        self.cut(strayed)
        self._history.append(latest)
        if len(self._history) == self._longest:
            self.replay.add(walks_to_end(self._history))
            self._history = []

    def cut(self, copies: Tensor) -> None:
        """Their walks end with the last round."""
        if self._history:
            transitions, ended, real = self._history[-1]
            self._history[-1] = Round(transitions, ended | copies, real)

    def state(self) -> State:
        return {"replay": self.replay.state(), "history": self._history}

    def restore(self, state: State) -> None:
        self.replay.restore(state["replay"])
        self._history = [Round(Transitions(*own), *rest) for own, *rest in state["history"]]


def walks_to_end(history: Sequence[Round]) -> Transitions:
    """Join each transition to those after it, up to one marked as an end, or to the last."""
    steps = Transitions.joined([each.transitions for each in history])
    ended = torch.stack([each.ended for each in history]).numpy()
    rewards, discounts = (c.numpy().reshape(ended.shape) for c in (steps.reward, steps.discount))
    last = torch.arange(ended.size).numpy().reshape(ended.shape)
    for step in reversed(range(len(history) - 1)):
        goes_on = ~ended[step]
        rewards[step] += goes_on * discounts[step] * rewards[step + 1]
        discounts[step, goes_on] *= discounts[step + 1, goes_on]
        last[step, goes_on] = last[step + 1, goes_on]
    ends = torch.from_numpy(last.ravel())
    masks = None if steps.next_mask is None else steps.next_mask[ends]
    walks = steps._replace(next_observation=steps.next_observation[ends], next_mask=masks)
    if all(each.real is None for each in history):
        return walks
    real = [torch.ones_like(each.ended) if each.real is None else each.real for each in history]
    return walks.select(torch.cat(real))
