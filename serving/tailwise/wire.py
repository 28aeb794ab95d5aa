"""Between the wire contract's messages and Python's values, in both directions."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from tailwise.decisions import (
    Action,
    Alternative,
    Decision,
    Decisions,
    Description,
    Distribution,
    EpisodeStep,
    Floats,
    Progress,
)
from tailwise.errors import FailedPrecondition, InvalidArgument
from tailwise.framing import field, packed
from tailwise.inputs import checked_episode
from tailwise.objectives import KINDS, Objective
from tailwise.spaces import Box, Discrete, Space
from tailwise.v1 import policy_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["PolicyService"].full_name

_KINDS = {kind.wire_field: kind for kind in KINDS}
_FEW = 64
_Response, _Batch = pb.ActResponse, pb.ActBatchResponse


def floats(numbers: Sequence[float]) -> Floats:
    # protobuf's own conversion takes no time for each number, but is slow to begin.
    return np.array(numbers[:] if len(numbers) < _FEW else numbers, np.float32)


@lru_cache(4096)
def encode_objective(objective: Objective) -> pb.Objective:
    """The message is shared, so copy it and never change it."""
    level = {objective.parameter: objective.level} if objective.parameter else {}
    fields: dict[str, Any] = {objective.wire_field: level}
    return pb.Objective(**fields)


def decode_objective(message: pb.Objective) -> Objective:
    kind = message.WhichOneof("kind")
    if kind is None:
        raise InvalidArgument(f"objective: got no known kind, want one of {', '.join(_KINDS)}")
    return _objective(kind, getattr(getattr(message, kind), _KINDS[kind].parameter, 0.0))


@lru_cache(4096)
def _objective(kind: str, level: float) -> Objective:
    return _KINDS[kind].explicit(level)


def encode_episode(episode: EpisodeStep) -> pb.Episode:
    token, reward = checked_episode(episode)
    return pb.Episode(token=token, reward=reward)


def decode_episode(message: pb.Episode) -> EpisodeStep:
    return EpisodeStep(message.token, message.reward if message.HasField("reward") else None)


def encode_decision(decision: Decision) -> bytes:
    """An ActResponse."""
    response = pb.ActResponse(
        model=decision.model,
        version=decision.version,
        discount=decision.discount,
        progress=_encode_progress(decision.progress) if decision.progress else None,
    )
    others = (
        field(_Response.ALTERNATIVES_FIELD_NUMBER, _with_option(pb.Alternative(), alternative))
        for alternative in decision.alternatives
    )
    return b"".join([_with_option(response, decision), *others])


def decode_decision(response: pb.ActResponse, actions: Space) -> Decision:
    return Decision(
        *_option(response, actions),
        response.model,
        response.version,
        response.discount,
        tuple(Alternative(*_option(other, actions)) for other in response.alternatives),
        _decode_progress(response.progress) if response.HasField("progress") else None,
    )


def encode_decisions(decisions: Decisions) -> bytes:
    """An ActBatchResponse."""
    discrete = decisions.actions.dtype.kind == "i"
    response = pb.ActBatchResponse(
        atoms=decisions.values.shape[1],
        model=decisions.model,
        version=decisions.version,
        discount=decisions.discount,
        progress=map(_encode_progress, decisions.progress),
        versions=decisions.versions,
        discrete_actions=decisions.actions.tolist() if discrete else None,
    )
    parts = [
        response.SerializeToString(),
        b"" if discrete else packed(_Batch.CONTINUOUS_ACTIONS_FIELD_NUMBER, decisions.actions),
        packed(_Batch.VALUES_FIELD_NUMBER, _once_if_shared(decisions.values)),
        packed(_Batch.PROBABILITIES_FIELD_NUMBER, _once_if_shared(decisions.probabilities)),
        packed(_Batch.SCORES_FIELD_NUMBER, decisions.scores, "<f8"),
    ]
    return b"".join(parts)


def decode_decisions(response: pb.ActBatchResponse, actions: Space) -> Decisions:
    shape = len(response.scores), response.atoms
    _check_actions(len(response.continuous_actions) / shape[0], actions)
    return Decisions(
        np.array(response.discrete_actions, np.int64)
        if isinstance(actions, Discrete)
        else floats(response.continuous_actions).reshape(-1, *actions.shape),
        _all_rows(floats(response.values), shape),
        _all_rows(floats(response.probabilities), shape),
        np.array(response.scores, np.float64),
        response.model,
        response.version,
        response.discount,
        tuple(map(_decode_progress, response.progress)),
        tuple(response.versions),
    )


def encode_description(description: Description) -> pb.ModelDescription:
    fields = description.model_dump()
    for role in "observation_space", "action_space":
        kind = fields[role].pop("kind")
        fields[role] = {kind: fields[role]}
    return pb.ModelDescription(**fields)


def decode_description(message: pb.ModelDescription) -> Description:
    fields = {name: getattr(message, name) for name in Description.model_fields}
    for role in "observation_space", "action_space":
        kind = fields[role].WhichOneof("kind")
        space = Discrete if kind == "discrete" else Box
        fields[role] = space.model_validate(getattr(fields[role], kind), from_attributes=True)
    fields["horizon"] = message.horizon or None
    fields["evaluation"] = _as_dict(message.evaluation) if message.HasField("evaluation") else None
    return Description(**fields)


def _as_dict(message: Message) -> dict[str, Any]:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _encode_progress(progress: Progress) -> pb.Progress:
    token, earned, weight, step = progress
    return pb.Progress(token=token, earned=earned, weight=weight, step=step)


def _decode_progress(message: pb.Progress) -> Progress:
    return Progress(message.token, message.earned, message.weight, message.step)


def _with_option(message: pb.ActResponse | pb.Alternative, option: Decision | Alternative) -> bytes:
    message.score, action, given = option.score, b"", option.distribution
    if isinstance(option.action, int):
        message.action.discrete = option.action
    else:
        numbers = packed(pb.Action.CONTINUOUS_FIELD_NUMBER, option.action)
        action = field(message.ACTION_FIELD_NUMBER, numbers)
    values = packed(pb.Distribution.VALUES_FIELD_NUMBER, given.values)
    masses = packed(pb.Distribution.PROBABILITIES_FIELD_NUMBER, given.probabilities)
    distribution = field(message.DISTRIBUTION_FIELD_NUMBER, values + masses)
    return message.SerializeToString() + action + distribution


def _once_if_shared(rows: Floats) -> Floats:
    return rows[:1] if (rows[-1] == rows[0]).all() and (rows == rows[0]).all() else rows


def _option(
    message: pb.ActResponse | pb.Alternative, actions: Space
) -> tuple[Action, Distribution, float]:
    _check_actions(len(message.action.continuous), actions)
    action: Action = (
        message.action.discrete
        if isinstance(actions, Discrete)
        else floats(message.action.continuous).reshape(actions.shape)
    )
    given = message.distribution
    return action, Distribution(floats(given.values), floats(given.probabilities)), message.score


def _check_actions(numbers: float, actions: Space) -> None:
    if numbers != (0 if isinstance(actions, Discrete) else actions.size):
        raise FailedPrecondition(
            "the server has restarted with a model whose actions differ. Get a new client.policy()."
        )


def _all_rows(flat: Floats, shape: tuple[int, int]) -> Floats:
    return np.tile(flat, (shape[0], 1)) if flat.size == shape[1] else flat.reshape(shape)
