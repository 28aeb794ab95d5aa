"""Requests for decisions, checked and encoded. The wire's flat arrays no longer show shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tailwise import inputs, pixels, wire
from tailwise.decisions import Description, EpisodeStep, Floats
from tailwise.framing import packed
from tailwise.interface import GivenMask, Objectives, Observation
from tailwise.masks import Mask, checked_masks
from tailwise.objectives import Objective, as_objective
from tailwise.observations import many_observations, one_observation
from tailwise.spaces import Space
from tailwise.v1 import policy_pb2 as pb


class Ask(NamedTuple):
    """For one decision. Its arrays are copies, since it may wait while its caller moves on."""

    observation: Floats
    objective: Objective
    mask: Mask | None
    episode: EpisodeStep | None
    step: int | None
    with_alternatives: bool

    @property
    def form(self) -> tuple[bool, ...]:
        """Those of one form can be rows of one batch."""
        return self.mask is None, self.step is None, self.episode is None

    def encoded(self, model: str, space: Space) -> bytes:
        request = pb.ActRequest(
            model=model,
            objective=wire.encode_objective(self.objective),
            with_alternatives=self.with_alternatives,
            episode=wire.encode_episode(self.episode) if self.episode else None,
            step=self.step,
        )
        fields = request.OBSERVATION_FIELD_NUMBER, request.OBSERVATION_BYTES_FIELD_NUMBER
        numbers = pixels.split(self.observation[None], space, *fields)
        return (
            request.SerializeToString()
            + numbers
            + _flags(request.ACTION_MASK_FIELD_NUMBER, self.mask)
        )


def one(
    known: Description,
    observation: Observation,
    objective: Objective | str,
    mask: GivenMask,
    with_alternatives: bool,
    episode: EpisodeStep | None,
    step: int | None,
) -> Ask:
    counts = inputs.checked_steps(step, known.horizon, None, episode is not None)
    return Ask(
        one_observation(observation, known.observation_space)[0].copy(),
        as_objective(objective),
        checked_masks(mask, known.action_space),
        None if episode is None else EpisodeStep(*inputs.checked_episode(episode)),
        None if counts is None else int(counts.item()),
        with_alternatives,
    )


def batch(
    model: str,
    known: Description,
    observations: Observation,
    objectives: Objectives,
    masks: GivenMask,
    episodes: Sequence[EpisodeStep] | None,
    steps: ArrayLike | None,
) -> bytes:
    rows = many_observations(observations, known.observation_space)
    asked = map(wire.encode_objective, inputs.many_objectives(objectives, len(rows)))
    given = map(wire.encode_episode, inputs.many_episodes(episodes, len(rows)))
    request = pb.ActBatchRequest(
        model=model, objectives=asked, episodes=inputs.each_row("episodes", given)
    )
    counts = inputs.checked_steps(steps, known.horizon, len(rows), bool(episodes))
    if counts is not None:
        request.steps.extend(counts[:, 0].astype(int).tolist())
    allowed = checked_masks(masks, known.action_space, len(rows))
    fields = request.OBSERVATIONS_FIELD_NUMBER, request.OBSERVATION_BYTES_FIELD_NUMBER
    numbers = pixels.split(rows, known.observation_space, *fields)
    return (
        request.SerializeToString() + numbers + _flags(request.ACTION_MASKS_FIELD_NUMBER, allowed)
    )


def joined(model: str, known: Description, asks: Sequence[Ask]) -> bytes:
    return batch(
        model,
        known,
        np.array([ask.observation for ask in asks]),
        [ask.objective for ask in asks],
        [ask.mask[0] for ask in asks if ask.mask is not None] or None,
        [ask.episode for ask in asks if ask.episode],
        [ask.step for ask in asks if ask.step is not None] or None,
    )


def _flags(number: int, masks: Mask | None) -> bytes:
    return b"" if masks is None else packed(number, masks, "?")
