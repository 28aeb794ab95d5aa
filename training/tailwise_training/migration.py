"""Resumes a run from checkpoint format 1, where that misread the environment.

Format 1 took every large Box with three or four axes for an image, and knew of masks only in
`info`. Such a run keeps its replay and its progress, and its networks learn again from that replay.
"""

import logging

import torch
from torch import Tensor

from tailwise.spaces import Box, Space, leaves
from tailwise_training.archive import State
from tailwise_training.collector import Collector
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
CPU = torch.device("cpu")


def was_misread(saved: State, envs: Copies) -> bool:
    """`saved` is the state of a loop."""
    space = envs.observation_space
    if _old_images(space) != images_in(space):
        return True
    masks = saved["collector"]["masks"]
    return envs.mask_columns is not None or (envs.masked and masks is None)


def migrate(saved: State, loop: Loop, collector: Collector, settings: Settings) -> None:
    logging.getLogger(__name__).warning(
        "An earlier release saved this run, and ignored its action masks or took a table for an "
        "image. Its networks now learn again from the saved replay."
    )
    envs, observed = collector.envs, collector.translator.observed
    held = _oldest_first(saved["replay"], observed)
    episodes = saved["collector"]
    if envs.masked and (envs.mask_columns or held.mask is None):
        held = _with_masks(held, envs, settings)
        # They may hold forbidden actions, so they are not played again.
        episodes = episodes | {"beginnings": [], "actions": torch.empty(0), "masks": None}
    replay = Replay(len(held.reward), held, CPU, images_in(observed))
    for part in held.split(envs.count if replay.images else len(held.reward)):
        replay.add(part)
    loop.relearn(saved | {"replay": replay.state(), "collector": episodes})


def _old_images(space: Space) -> list[Image]:
    return [
        Image(leaf, layout, columns)
        for _, leaf, columns in leaves(space)
        if isinstance(leaf, Box) and (layout := Layout.by_shape(leaf))
    ]


def _oldest_first(saved: State, observed: Space) -> Transitions:
    columns, whole = Transitions(*saved["columns"]), torch.empty(0, observed.size)
    count = len(columns.reward)
    like = columns._replace(observation=whole, next_observation=whole)
    (replay := Replay(count, like, CPU, _old_images(observed))).restore(saved)
    return replay.select((torch.arange(count) + saved["added"]) % count)


def _with_masks(held: Transitions, envs: Copies, settings: Settings) -> Transitions:
    sides, space = (held.observation, held.next_observation), envs.action_space
    assert not isinstance(space, Box)
    if envs.mask_columns:
        flags = (side[:, envs.mask_columns].numpy() > 0 for side in sides)
        masks = [torch.from_numpy(space.allowed_by(each)) for each in flags]
    else:
        masks = _estimated_masks(sides, envs, settings)
    if held.mask is not None and held.next_mask is not None:
        masks = [masks[0] & held.mask, masks[1] & held.next_mask]
    before, after = (mask | ~mask.any(1, keepdim=True) for mask in masks)
    return held._replace(mask=before, next_mask=after)


def _estimated_masks(sides: tuple[Tensor, ...], envs: Copies, settings: Settings) -> list[Tensor]:
    """What `action_masks()` gave was never stored, so it is learnt from fresh random play."""
    collector, wanderer = Collector(envs, settings), Wanderer(envs.action_space, settings)

    def step() -> Transitions:
        return collector.step(wanderer.mix(None, collector.masks, collector.ages, 0)).learnable()

    observed, steps = collector.translator.observed, min(PROBING_STEPS, len(sides[0]))
    fresh = Replay(steps, first := step(), CPU, images_in(observed))
    fresh.add(first)
    while collector.steps < steps:
        fresh.add(step())
    network = learn_usual_masks(observed, fresh, settings)
    assert network is not None
    with torch.no_grad():
        chances = (torch.cat([network(p)[0] for p in side.split(PART_ROWS)]) for side in sides)
        # Drawn, since the observation may not show what decides a mask.
        return [own > torch.rand_like(own).clamp(CERTAIN, 1 - CERTAIN) for own in chances]
