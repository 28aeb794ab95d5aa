"""Replay, grouped so that one update sees several outcomes of each state and action.

Plans for a tail differ by little, and single outcomes drown that in noise.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tailwise_training.archive import State
from tailwise_training.replay import Replay, Transitions

OUTCOMES = 8
# A pair is drawn in proportion to this power of its visits. An error on a rare action can make it
# look the best, so rare pairs need fitting nearly as well as common ones.
VISIT_POWER = 0.3
# With fewer visits than this to the average pair, grouping gains too little to pay for itself.
FEWEST_VISITS = 4
# Rows of more numbers seldom repeat, and are dear to compare.
WIDEST = 2048


class Outcomes(NamedTuple):
    """`results` holds the same number of consecutive rows for each observation and action."""

    observation: Tensor
    action: Tensor
    results: Transitions


class Pool:
    """Where states and actions seldom repeat, it draws single transitions from the live replay."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._sorted: Transitions | None = None
        if replay.images:
            return
        held = replay.contents()
        pairs = torch.cat([held.observation, held.action.reshape(len(replay), -1)], 1)
        _, places, visits = _keys(pairs).unique(return_inverse=True, return_counts=True)
        if len(replay) >= FEWEST_VISITS * len(visits):
            self._group(held.select(_order(held, places)), visits)

    def sample(self, count: int) -> Outcomes:
        """`count` single transitions, or half as many groups."""
        if self._sorted is None:
            batch = self._replay.sample(count)
            return Outcomes(batch.observation, batch.action, batch)
        device = self._odds.device
        draws, offsets = torch.rand(2, count // 2, 1, dtype=torch.float64, device=device)
        pairs = torch.searchsorted(self._odds, self._odds[-1] * draws)
        # Evenly spaced in order of reward, which is unbiased and far steadier than at random.
        shares = (torch.arange(OUTCOMES, device=device) + offsets) / OUTCOMES
        rows = self._starts[pairs] + (shares * self._visits[pairs]).long()
        results = self._sorted.select(rows.flatten())
        return Outcomes(results.observation[::OUTCOMES], results.action[::OUTCOMES], results)

    def state(self) -> State:
        if self._sorted is None:
            return {}
        return {"sorted": self._sorted.tensors(), "visits": self._visits}

    def restore(self, state: State) -> None:
        """Replay has moved on since the groups were made, so it cannot give them again."""
        self._sorted, device = None, self._replay.device
        if state:
            held = Transitions(*state["sorted"]).map(lambda column: column.to(device))
            self._group(held, state["visits"].to(device))

    def _group(self, held: Transitions, visits: Tensor) -> None:
        self._sorted, self._visits, self._starts = held, visits, visits.cumsum(0) - visits
        self._odds = (visits.double() ** VISIT_POWER).cumsum(0)


def distinct_rows(table: Tensor, masks: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The index of one row of each kind, and every row's place among those."""
    if table.shape[1] > WIDEST:
        return (rows := torch.arange(len(table), device=table.device)), rows
    table = table if masks is None else torch.cat([table, masks], 1)
    keys, places = _keys(table).unique(return_inverse=True)
    rows = torch.arange(len(places), device=places.device)
    return places.new_empty(len(keys)).scatter_(0, places, rows), places


def _order(held: Transitions, pairs: Tensor) -> Tensor:
    """By pair, then by reward, then by next state, in one sort."""
    rewards = held.reward.double() - held.reward.min()
    ranks = (rewards / rewards.max().clamp(min=1e-300) * (2**24 - 1)).long()
    return (pairs << 36 | ranks << 12 | _keys(held.next_observation) >> 52 & 0xFFF).argsort()


def _keys(rows: Tensor) -> Tensor:
    """A 64-bit hash of each float32 row. Sorting these is far quicker than unique(dim=0)."""
    generator = torch.Generator().manual_seed(0)
    factors = 2 * torch.randint(2**62, (rows.shape[1],), generator=generator, device="cpu") + 1
    words = rows.float().contiguous().view(torch.int32)
    return torch.cat([(part * factors.to(rows.device)).sum(1) for part in words.split(8192)])
