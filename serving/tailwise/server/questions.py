"""A request for decisions, of one row or of many, as it is put to a policy."""

from collections.abc import Callable, Sequence

import numpy as np

from tailwise import inputs, wire
from tailwise.decisions import Decision, Decisions
from tailwise.errors import InvalidArgument
from tailwise.objectives import MEAN
from tailwise.policy import LocalPolicy
from tailwise.v1 import policy_pb2 as pb

Answer = Decision | Decisions


class Single:
    rows = 1
    # The kind of objective, once it has been read.
    objective = ""

    def __init__(self, request: pb.ActRequest) -> None:
        self._request = request
        self.observations = wire.floats(request.observation)
        self.episodes: Sequence[pb.Episode] = [request.episode] * request.HasField("episode")

    def ask(self, policy: LocalPolicy, before_part: Callable[[], None]) -> Answer:
        request = self._request
        given = request.HasField("objective")
        objective = wire.decode_objective(request.objective) if given else MEAN
        self.objective = objective.name
        return policy.act(
            self.observations,
            objective,
            action_mask=np.array(request.action_mask) if request.action_mask else None,
            with_alternatives=request.with_alternatives,
            episode=wire.decode_episode(request.episode) if self.episodes else None,
            step=request.step if request.HasField("step") else None,
        )


class Batch:
    objective = ""

    def __init__(self, request: pb.ActBatchRequest, size: int) -> None:
        self._request, count = request, len(request.observations)
        self.rows, extra = divmod(count, size)
        if extra or not self.rows:
            raise InvalidArgument(
                f"observations: got {count} values, want one or more whole rows of {size}"
            )
        inputs.check_episodes(len(request.episodes), self.rows)
        self.observations = wire.floats(request.observations).reshape(self.rows, size)
        self.episodes: Sequence[pb.Episode] = request.episodes

    def ask(self, policy: LocalPolicy, before_part: Callable[[], None]) -> Answer:
        request = self._request
        objectives = inputs.each_objective(request.objectives, self.rows, wire.decode_objective)
        kinds = {objective.name for objective in objectives}
        self.objective = kinds.pop() if len(kinds) == 1 else "mixed"
        return policy.act_batch(
            self.observations,
            objectives,
            action_masks=np.array(request.action_masks) if request.action_masks else None,
            episodes=list(map(wire.decode_episode, request.episodes)),
            steps=np.array(request.steps) if request.steps else None,
            before_part=before_part,
        )


Question = Single | Batch
