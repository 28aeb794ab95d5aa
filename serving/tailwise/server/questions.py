"""A request for decisions, of one row or of many, as it is put to a policy."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tailwise import inputs, pixels, wire
from tailwise.decisions import Decision, Decisions, EpisodeStep, Floats
from tailwise.errors import InvalidArgument
from tailwise.objectives import MEAN, Objective
from tailwise.policy import LocalPolicy
from tailwise.spaces import Space
from tailwise.v1 import policy_pb2 as pb

Answer = Decision | Decisions


class Question(Protocol):
    rows: int
    observations: Floats
    # None of them, or one for each row.
    episodes: Sequence[pb.Episode | EpisodeStep]
    # The kind of objective, once it has been read.
    objective: str = ""
    with_alternatives: bool = False

    def ask(self, policy: LocalPolicy, before_part: Callable[[], None]) -> Answer: ...

    def encode(self, answer: Answer) -> bytes:
        if isinstance(answer, Decision):
            return wire.encode_decision(answer)
        return wire.encode_decisions(answer)


class Single(Question):
    def __init__(self, request: pb.ActRequest, space: Space) -> None:
        self.rows, others = 1, wire.floats(request.observation)
        self.observations = pixels.merged(others, request.observation_bytes, space)
        given = request.HasField("objective")
        self.asked = wire.decode_objective(request.objective) if given else MEAN
        self.objective = self.asked.name
        self.mask = np.array(request.action_mask) if request.action_mask else None
        self.step = request.step if request.HasField("step") else None
        self.episode = wire.decode_episode(request.episode) if request.HasField("episode") else None
        self.episodes = [self.episode] if self.episode else []
        self.with_alternatives = request.with_alternatives

    @property
    def form(self) -> tuple[bool, ...]:
        """Those of one form can be rows of one batch."""
        return self.mask is None, self.step is None, self.episode is None

    def ask(self, policy: LocalPolicy, before_part: Callable[[], None]) -> Answer:
        return policy.act(
            self.observations,
            self.asked,
            action_mask=self.mask,
            with_alternatives=self.with_alternatives,
            episode=self.episode,
            step=self.step,
        )


class Joined(Question):
    """Single requests of one form, from any callers."""

    def __init__(self, singles: Sequence[Single]) -> None:
        self._singles, self.rows = singles, len(singles)
        self.observations = inputs.as_floats([s.observations for s in singles], "observations")
        self.episodes = self._episodes = [single.episode for single in singles if single.episode]
        self._objectives = [single.asked for single in singles]
        self.objective = kind_of(self._objectives)

    def ask(self, policy: LocalPolicy, before_part: Callable[[], None]) -> Answer:
        return policy.act_batch(
            self.observations,
            self._objectives,
            action_masks=[s.mask for s in self._singles if s.mask is not None] or None,
            episodes=self._episodes,
            steps=[single.step for single in self._singles if single.step is not None] or None,
        )


class Batch(Question):
    def __init__(self, request: pb.ActBatchRequest, space: Space) -> None:
        flat = pixels.merged(wire.floats(request.observations), request.observation_bytes, space)
        self._request, count, size = request, len(flat), space.size
        self.rows, extra = divmod(count, size)
        if extra or not self.rows:
            raise InvalidArgument(
                f"observations: got {count} values, want one or more whole rows of {size}"
            )
        inputs.check_episodes(len(request.episodes), self.rows)
        self.observations = flat.reshape(self.rows, size)
        self.episodes = request.episodes

    def ask(self, policy: LocalPolicy, before_part: Callable[[], None]) -> Answer:
        request = self._request
        objectives = inputs.each_objective(request.objectives, self.rows, wire.decode_objective)
        self.objective = kind_of(objectives)
        return policy.act_batch(
            self.observations,
            objectives,
            action_masks=np.array(request.action_masks) if request.action_masks else None,
            episodes=list(map(wire.decode_episode, request.episodes)),
            steps=np.array(request.steps) if request.steps else None,
            before_part=before_part,
        )


def kind_of(objectives: Sequence[Objective]) -> str:
    return objectives[0].name if len(set(map(type, objectives))) == 1 else "mixed"
