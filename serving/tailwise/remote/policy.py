"""A policy on a server."""

import time
from collections.abc import Sequence

from numpy.typing import ArrayLike

from tailwise import wire
from tailwise.compatibility import observed_form
from tailwise.decisions import Decision, Decisions, Description, EpisodeStep
from tailwise.interface import GivenMask, Objectives, Observation, Policy
from tailwise.objectives import MEAN, Objective
from tailwise.remote import asking
from tailwise.remote.connection import Connection
from tailwise.remote.lane import Lane
from tailwise.v1 import policy_pb2 as pb

# A caller may give each call a timeout of its own.
MOST_LANES = 256


class RemotePolicy(Policy):
    """It asks for the spaces once: a running server never changes them."""

    def __init__(
        self, connection: Connection, lanes: dict[object, Lane], model: str, timeout: float
    ) -> None:
        """Policies that agree on everything share one of the `lanes`, and so their messages."""
        self._connection, self._lanes, self._model, self.timeout = connection, lanes, model, timeout
        self.lane: Lane | None = None

    def act(
        self,
        observation: Observation,
        objective: Objective | str = MEAN,
        *,
        action_mask: GivenMask = None,
        with_alternatives: bool = False,
        episode: EpisodeStep | None = None,
        step: int | None = None,
    ) -> Decision:
        deadline = self.deadline()
        lane = self.lane or self.open(deadline)
        given = observation, objective, action_mask, with_alternatives, episode, step
        return lane.decide(asking.one(lane.known, *given), deadline)

    def act_batch(
        self,
        observations: Observation,
        objectives: Objectives = MEAN,
        *,
        action_masks: GivenMask = None,
        episodes: Sequence[EpisodeStep] | None = None,
        steps: ArrayLike | None = None,
    ) -> Decisions:
        deadline = self.deadline()
        known = (self.lane or self.open(deadline)).known
        given = observations, objectives, action_masks, episodes, steps
        request = asking.batch(self._model, known, *given)
        reply = self._connection.call("ActBatch", request, pb.ActBatchResponse, deadline)
        return wire.decode_decisions(reply, known.action_space)

    def describe(self) -> Description:
        return self._describe(self.deadline())

    def open(self, deadline: float) -> Lane:
        known = self._describe(deadline)
        terms = observed_form(known.observation_space), repr(known.action_space), known.horizon
        fresh = Lane(self._connection, self._model, known, self.timeout)
        if len(self._lanes) >= MOST_LANES:
            self._lanes.clear()
        self.lane = self._lanes.setdefault((self._model, self.timeout, terms), fresh)
        return self.lane

    def deadline(self) -> float:
        """For a call that begins now."""
        self._connection.check_process()
        return time.monotonic() + self.timeout

    def _describe(self, deadline: float) -> Description:
        request = pb.DescribeModelRequest(model=self._model).SerializeToString()
        reply = self._connection.call("DescribeModel", request, pb.ModelDescription, deadline)
        return wire.decode_description(reply)
