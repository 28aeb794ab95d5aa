"""Between the wire contract's messages and Python's values, in both directions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue
from numpy.typing import NDArray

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
from tailwise.errors import InvalidArgument
from tailwise.inputs import checked_episode
from tailwise.objectives import KINDS, Objective
from tailwise.spaces import Box, Discrete, Space
from tailwise.v1 import policy_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["PolicyService"].full_name

_KINDS = {kind.wire_field: kind for kind in KINDS}
_LENGTH_DELIMITED = 2


def put_array(message: Message, field: str, array: NDArray[Any], dtype: str = "<f4") -> None:
    """Fill a repeated float, double or bool field, numbered under 16, with one copy.

    Packed, such a field is the same on the wire as `bytes`; `extend` is 100 times slower.
    """
    framed = BytesValue(value=array.astype(dtype, copy=False).tobytes()).SerializeToString()
    tag = message.DESCRIPTOR.fields_by_name[field].number << 3 | _LENGTH_DELIMITED
    message.MergeFromString(bytes([tag]) + framed[1:])


def floats(field: Iterable[float]) -> Floats:
    return np.array(field, np.float32)


def encode_objective(objective: Objective) -> pb.Objective:
    level = {objective.parameter: objective.level} if objective.parameter else {}
    fields: dict[str, Any] = {objective.wire_field: level}
    return pb.Objective(**fields)


def decode_objective(message: pb.Objective) -> Objective:
    field = message.WhichOneof("kind")
    if field is None:
        raise InvalidArgument(f"objective: got no known kind, want one of {', '.join(_KINDS)}")
    kind = _KINDS[field]
    return kind.explicit(getattr(getattr(message, field), kind.parameter, 0.0))


def encode_episode(episode: EpisodeStep) -> pb.Episode:
    token, reward = checked_episode(episode)
    return pb.Episode(token=token, reward=reward)


def decode_episode(message: pb.Episode) -> EpisodeStep:
    return EpisodeStep(message.token, message.reward if message.HasField("reward") else None)


def encode_decision(decision: Decision) -> pb.ActResponse:
    response = pb.ActResponse(
        model=decision.model, version=decision.version, discount=decision.discount
    )
    _put_option(response, decision)
    if decision.progress:
        response.progress.CopyFrom(_encode_progress(decision.progress))
    for alternative in decision.alternatives:
        _put_option(response.alternatives.add(), alternative)
    return response


def decode_decision(response: pb.ActResponse, actions: Space) -> Decision:
    return Decision(
        *_option(response, actions),
        response.model,
        response.version,
        response.discount,
        tuple(Alternative(*_option(other, actions)) for other in response.alternatives),
        _decode_progress(response.progress) if response.HasField("progress") else None,
    )


def encode_decisions(decisions: Decisions) -> pb.ActBatchResponse:
    response = pb.ActBatchResponse(
        atoms=decisions.values.shape[1],
        model=decisions.model,
        version=decisions.version,
        discount=decisions.discount,
        progress=map(_encode_progress, decisions.progress),
        versions=decisions.versions,
    )
    if decisions.actions.dtype.kind == "i":
        response.discrete_actions.extend(decisions.actions.tolist())
    else:
        put_array(response, "continuous_actions", decisions.actions)
    for field, rows in ("values", decisions.values), ("probabilities", decisions.probabilities):
        shared = (rows[-1] == rows[0]).all() and (rows == rows[0]).all()
        put_array(response, field, rows[0] if shared else rows)
    put_array(response, "scores", decisions.scores, "<f8")
    return response


def decode_decisions(response: pb.ActBatchResponse, actions: Space) -> Decisions:
    shape = len(response.scores), response.atoms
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


def _put_option(message: pb.ActResponse | pb.Alternative, option: Decision | Alternative) -> None:
    if isinstance(option.action, int):
        message.action.discrete = option.action
    else:
        put_array(message.action, "continuous", option.action)
    put_array(message.distribution, "values", option.distribution.values)
    put_array(message.distribution, "probabilities", option.distribution.probabilities)
    message.score = option.score


def _option(
    message: pb.ActResponse | pb.Alternative, actions: Space
) -> tuple[Action, Distribution, float]:
    action: Action = (
        message.action.discrete
        if isinstance(actions, Discrete)
        else floats(message.action.continuous).reshape(actions.shape)
    )
    given = message.distribution
    return action, Distribution(floats(given.values), floats(given.probabilities)), message.score


def _all_rows(flat: Floats, shape: tuple[int, int]) -> Floats:
    return np.tile(flat, (shape[0], 1)) if flat.size == shape[1] else flat.reshape(shape)
