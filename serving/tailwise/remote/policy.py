"""A policy on a server."""

import time
from collections.abc import Sequence
from threading import Lock

from numpy.typing import ArrayLike

from tailwise import wire
from tailwise.decisions import Decision, Decisions, Description, EpisodeStep
from tailwise.interface import Objectives, Policy
from tailwise.objectives import MEAN, Objective
from tailwise.remote import asking
from tailwise.remote.connection import Connection
from tailwise.remote.lane import Lane
from tailwise.v1 import policy_pb2 as pb


class RemotePolicy(Policy):
    def __init__(self, connection: Connection, model: str, timeout: float) -> None:
        self._connection, self._model, self._timeout = connection, model, timeout
        self.lane: Lane | None = None
        self._opening = Lock()

    def act(
        self,
        observation: ArrayLike,
        objective: Objective | str = MEAN,
        *,
        action_mask: ArrayLike | None = None,
        with_alternatives: bool = False,
        episode: EpisodeStep | None = None,
        step: int | None = None,
    ) -> Decision:
        lane = self.lane or self.open()
        given = observation, objective, action_mask, with_alternatives, episode, step
        return lane.decide(asking.one(lane.known, *given))

    def act_batch(
        self,
        observations: ArrayLike,
        objectives: Objectives = MEAN,
        *,
        action_masks: ArrayLike | None = None,
        episodes: Sequence[EpisodeStep] | None = None,
        steps: ArrayLike | None = None,
    ) -> Decisions:
        known = (self.lane or self.open()).known
        given = observations, objectives, action_masks, episodes, steps
        request = asking.batch(self._model, known, *given)
        reply = self._connection.call("ActBatch", request, pb.ActBatchResponse, self._deadline())
        return wire.decode_decisions(reply, known.action_space)

    def describe(self) -> Description:
        request = pb.DescribeModelRequest(model=self._model).SerializeToString()
        reply = self._connection.call(
            "DescribeModel", request, pb.ModelDescription, self._deadline()
        )
        return wire.decode_description(reply)

    def open(self) -> Lane:
        """The spaces are asked for once: a running server never changes them."""
        lane = Lane(self._connection, self._model, self.describe(), self._timeout)
        with self._opening:
            self.lane = self.lane or lane
            return self.lane

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout
