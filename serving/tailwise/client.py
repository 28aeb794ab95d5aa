"""Calls a Tailwise server."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from numpy.typing import ArrayLike

from tailwise import inputs, wire
from tailwise.channel import open_channel
from tailwise.credentials import File, checked_token
from tailwise.decisions import Decision, Decisions, Description, EpisodeStep
from tailwise.errors import DeadlineExceeded, TailwiseError, Unavailable
from tailwise.interface import Objectives, Policy
from tailwise.objectives import MEAN, Objective, as_objective
from tailwise.v1 import policy_pb2 as pb
from tailwise.v1.policy_pb2_grpc import PolicyServiceStub

RETRY_SECONDS = 0.01
_ERRORS = {kind.code: kind for kind in TailwiseError.__subclasses__()}
_ADVICE = {
    "UNAVAILABLE": (
        "no server answers at {address}. Start `tailwise serve`, or check the address, and that "
        "both sides agree on TLS and its certificates."
    ),
    "DEADLINE_EXCEEDED": "{address} did not answer within the timeout of {timeout:g} s.",
}


class Client:
    """A connection, safe to share between threads. `timeout` bounds each call, in seconds.

    `ca` signed the server's certificate; `cert` and `key` are this client's. All are PEM files.
    TLS is on with any of them, or with an `auth_token` beyond loopback, unless `tls` says.
    """

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        timeout: float = 30.0,
        auth_token: str | None = None,
        tls: bool | None = None,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
    ) -> None:
        self._address = address
        self._timeout = timeout
        self._metadata, self._was_served = None, False
        if auth_token is not None:
            self._metadata = [
                ("authorization", f"Bearer {checked_token(auth_token, 'auth_token')}")
            ]
        self._channel = open_channel(address, auth_token is not None, tls, ca, cert, key)
        self._stub = PolicyServiceStub(self._channel)

    def policy(self, model: str = "") -> Policy:
        """By NAME, NAME@ALIAS or NAME/VERSION. A server of one model needs no name."""
        return RemotePolicy(self, model)

    def models(self) -> list[Description]:
        listed = self._call(self._stub.ListModels, pb.ListModelsRequest())
        return [wire.decode_description(model) for model in listed.models]

    def check_health(self) -> None:
        """Raises Unavailable, unless a replica is ready."""
        check = HealthStub(self._channel).Check
        if (
            self._call(check, HealthCheckRequest(), patient=False).status
            != HealthCheckResponse.SERVING
        ):
            raise Unavailable(f"the server at {self._address} is shutting down")

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, method: Callable[..., Any], request: object, patient: bool = True) -> Any:
        """Once a server has answered, its absence is taken for a restart, and waited out."""
        deadline, failure = time.monotonic() + self._timeout, None
        while True:
            try:
                reply = method(
                    request,
                    timeout=deadline - time.monotonic(),
                    metadata=self._metadata,
                    wait_for_ready=failure is not None,
                )
            except grpc.RpcError as error:
                code = error.code().name
                if code != Unavailable.code or not (patient and self._was_served):
                    expired = failure if code == DeadlineExceeded.code else None
                    raise expired or self._explained(code, error.details()) from None
                failure = self._explained(code, error.details())
                time.sleep(RETRY_SECONDS)
            else:
                self._was_served = True
                return reply

    def _explained(self, code: str, message: str | None) -> TailwiseError:
        if code in _ADVICE:
            advice = _ADVICE[code].format(address=self._address, timeout=self._timeout)
            message = f"{advice} ({message})"
        return _ERRORS.get(code, TailwiseError)(message)


class RemotePolicy(Policy):
    """Checks shapes before it sends, since the wire's flat arrays no longer show them."""

    def __init__(self, client: Client, model: str) -> None:
        self._call = client._call
        self._stub = client._stub
        self._model = model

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
        observations, actions = self._known.observation_space, self._known.action_space
        request = pb.ActRequest(
            model=self._model,
            objective=wire.encode_objective(as_objective(objective)),
            with_alternatives=with_alternatives,
            episode=None if episode is None else wire.encode_episode(episode),
        )
        counts = inputs.checked_steps(step, self._known.horizon, None, episode is not None)
        if counts is not None:
            request.step = int(counts.item())
        wire.put_array(request, "observation", inputs.one_observation(observation, observations))
        if (mask := inputs.checked_masks(action_mask, actions)) is not None:
            wire.put_array(request, "action_mask", mask, "?")
        return wire.decode_decision(self._call(self._stub.Act, request), actions)

    def act_batch(
        self,
        observations: ArrayLike,
        objectives: Objectives = MEAN,
        *,
        action_masks: ArrayLike | None = None,
        episodes: Sequence[EpisodeStep] | None = None,
        steps: ArrayLike | None = None,
    ) -> Decisions:
        actions = self._known.action_space
        rows = inputs.many_observations(observations, self._known.observation_space)
        asked = map(wire.encode_objective, inputs.many_objectives(objectives, len(rows)))
        given = map(wire.encode_episode, inputs.many_episodes(episodes, len(rows)))
        request = pb.ActBatchRequest(
            model=self._model, objectives=asked, episodes=inputs.each_row("episodes", given)
        )
        counts = inputs.checked_steps(steps, self._known.horizon, len(rows), bool(episodes))
        if counts is not None:
            request.steps.extend(counts[:, 0].astype(int).tolist())
        wire.put_array(request, "observations", rows)
        if (masks := inputs.checked_masks(action_masks, actions, len(rows))) is not None:
            wire.put_array(request, "action_masks", masks, "?")
        return wire.decode_decisions(self._call(self._stub.ActBatch, request), actions)

    def describe(self) -> Description:
        request = pb.DescribeModelRequest(model=self._model)
        return wire.decode_description(self._call(self._stub.DescribeModel, request))

    @cached_property
    def _known(self) -> Description:
        return self.describe()
