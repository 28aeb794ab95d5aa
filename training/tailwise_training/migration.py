"""Resumes a run from checkpoint format 1, where that misread the environment.

Format 1 took every large Box with three or four axes for an image, and knew of masks only in
`info`. Such a run keeps its replay and its progress, and its networks learn again from that replay.
"""

import logging
from collections.abc import Callable, Iterator
from itertools import chain

import torch
from torch import Tensor

from tailwise.spaces import Box, Space, leaves
from tailwise_training.archive import State
from tailwise_training.collector import Collector
from tailwise_training.devices import CPU
from tailwise_training.environments import Copies
from tailwise_training.exploration import Wanderer
from tailwise_training.images import Image, Layout, images_in
from tailwise_training.loop import Loop
from tailwise_training.replay import Replay, Transitions
from tailwise_training.settings import Settings
from tailwise_training.usual_masks import learn_usual_masks

# Fresh steps, to see which actions are allowed where. A shorter run takes as many as it has.
PROBING_STEPS = 50_000
# An estimated chance that is this near to 0 or to 1 is taken for certain.
CERTAIN = 0.05
PART_ROWS = 1024

# From observations to [rows, actions].
MasksOf = Callable[[Tensor], Tensor]


def was_misread(saved: State, envs: Copies) -> bool:
    """`saved` is the state of a loop."""
    space = envs.observation_space
    return _old_images(space) != images_in(space) or _lacks_masks(saved, envs)


def migrate(saved: State, loop: Loop, collector: Collector, settings: Settings) -> None:
    logging.getLogger(__name__).warning(
        "An earlier release saved this run, and ignored its action masks or took a table for an "
        "image. Its networks now learn again from the saved replay."
    )
    envs, observed = collector.envs, collector.translator.observed
    episodes, count = saved["collector"], len(saved["replay"]["columns"][0])
    parts = _oldest_first(saved["replay"], observed)
    if _lacks_masks(saved, envs):
        masks_of = _mask_reader(envs) if envs.mask_columns else _mask_guesser(envs, settings, count)
        parts = (_with_masks(part, masks_of) for part in parts)
        # They may hold forbidden actions, so they are not played again.
        episodes = episodes | {"beginnings": [], "actions": torch.empty(0), "masks": None}
    replay = Replay(count, first := next(parts), CPU, images_in(observed))
    for part in chain([first], parts):
        replay.add(part)
    loop.relearn(saved | {"replay": replay.state(), "collector": episodes})


def _lacks_masks(saved: State, envs: Copies) -> bool:
    return envs.mask_columns is not None or (envs.masked and saved["collector"]["masks"] is None)


def _old_images(space: Space) -> list[Image]:
    return [
        Image(leaf, layout, columns)
        for _, leaf, columns in leaves(space)
        if isinstance(leaf, Box) and (layout := Layout.by_shape(leaf))
    ]


def _oldest_first(saved: State, observed: Space) -> Iterator[Transitions]:
    """In parts, since images take many times their stored room as floats."""
    columns, whole = Transitions(*saved["columns"]), torch.empty(0, observed.size)
    count = len(columns.reward)
    like = columns._replace(observation=whole, next_observation=whole)
    (replay := Replay(count, like, CPU, _old_images(observed))).restore(saved)
    return map(replay.select, ((torch.arange(count) + saved["added"]) % count).split(PART_ROWS))


def _with_masks(part: Transitions, masks_of: MasksOf) -> Transitions:
    def narrowed(observations: Tensor, stored: Tensor | None) -> Tensor:
        masks = masks_of(observations) if stored is None else masks_of(observations) & stored
        return masks | ~masks.any(1, keepdim=True)

    after = narrowed(part.next_observation, part.next_mask)
    return part._replace(mask=narrowed(part.observation, part.mask), next_mask=after)


def _mask_reader(envs: Copies) -> MasksOf:
    space, columns = envs.action_space, envs.mask_columns
    assert not isinstance(space, Box)
    return lambda rows: torch.from_numpy(space.allowed_by(rows[:, columns].numpy() > 0))


def _mask_guesser(envs: Copies, settings: Settings, held: int) -> MasksOf:
    """What `action_masks()` gave was never stored, so it is learnt from fresh random play."""
    collector, wanderer = Collector(envs, settings), Wanderer(envs.action_space, settings)

    def step() -> Transitions:
        return collector.step(wanderer.mix(None, collector.masks, collector.ages, 0)).learnable()

    observed, steps = collector.translator.observed, min(PROBING_STEPS, held)
    fresh = Replay(steps, first := step(), CPU, images_in(observed))
    fresh.add(first)
    while collector.steps < steps:
        fresh.add(step())
    network = learn_usual_masks(observed, fresh, settings)
    assert network is not None

    @torch.no_grad()
    def guess(rows: Tensor) -> Tensor:
        chances: Tensor = network(rows)[0]
        # Drawn, since the observation may not show what decides a mask.
        return chances > torch.rand_like(chances).clamp(CERTAIN, 1 - CERTAIN)

    return guess
