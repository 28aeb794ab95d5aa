"""Between the wire contract's messages and Python's values, in both directions."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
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
from tailwise.errors import FailedPrecondition, InvalidArgument
from tailwise.framing import field, packed
from tailwise.inputs import checked_episode
from tailwise.objectives import KINDS, Objective
from tailwise.recipes import Recipe
from tailwise.spaces import ActionSpace, Box, Composite, Discrete, Leaf, MultiDiscrete, Space
from tailwise.v1 import policy_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["PolicyService"].full_name

_KINDS = {kind.wire_field: kind for kind in KINDS}
_FEW = 64
_SPACES = "observation_space", "action_space"
_LEAVES: dict[str, type[Leaf]] = {"discrete": Discrete, "multi_discrete": MultiDiscrete, "box": Box}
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
        extrapolated=decision.extrapolated,
    )
    others = (
        field(_Response.ALTERNATIVES_FIELD_NUMBER, _with_option(pb.Alternative(), alternative))
        for alternative in decision.alternatives
    )
    return b"".join([_with_option(response, decision), *others])


def decode_decision(response: pb.ActResponse, actions: ActionSpace) -> Decision:
    return Decision(
        *_option(response, actions),
        response.model,
        response.version,
        response.discount,
        tuple(Alternative(*_option(other, actions)) for other in response.alternatives),
        _decode_progress(response.progress) if response.HasField("progress") else None,
        response.extrapolated,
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
        extrapolated=decisions.extrapolated.tolist() if decisions.extrapolated.any() else None,
        discrete_actions=decisions.actions.ravel().tolist() if discrete else None,
    )
    parts = [
        response.SerializeToString(),
        b"" if discrete else packed(_Batch.CONTINUOUS_ACTIONS_FIELD_NUMBER, decisions.actions),
        packed(_Batch.VALUES_FIELD_NUMBER, _once_if_shared(decisions.values)),
        packed(_Batch.PROBABILITIES_FIELD_NUMBER, _once_if_shared(decisions.probabilities)),
        packed(_Batch.SCORES_FIELD_NUMBER, decisions.scores, "<f8"),
    ]
    return b"".join(parts)


def decode_decisions(response: pb.ActBatchResponse, actions: ActionSpace) -> Decisions:
    shape = len(response.scores), response.atoms
    return Decisions(
        _actions(response.discrete_actions, response.continuous_actions, actions, shape[0]),
        _all_rows(floats(response.values), shape),
        _all_rows(floats(response.probabilities), shape),
        np.array(response.scores, np.float64),
        response.model,
        response.version,
        response.discount,
        np.array(response.extrapolated or np.zeros(shape[0]), np.bool_),
        tuple(map(_decode_progress, response.progress)),
        tuple(response.versions),
    )


def encode_description(description: Description) -> pb.ModelDescription:
    fields = description.model_dump(exclude=set(_SPACES))
    fields |= {role: _encode_space(getattr(description, role)) for role in _SPACES}
    fields["recipe"] = description.recipe.model_dump_json()
    return pb.ModelDescription(**fields)


def decode_description(message: pb.ModelDescription) -> Description:
    fields = {name: getattr(message, name) for name in Description.model_fields}
    fields |= {role: _decode_space(fields[role]) for role in _SPACES}
    fields["horizon"] = message.horizon or None
    fields["evaluation"] = _as_dict(message.evaluation) if message.HasField("evaluation") else None
    fields["recipe"] = Recipe.model_validate_json(message.recipe or "{}")
    return Description(**fields)


def _encode_space(space: Space) -> pb.Space:
    fields = space.model_dump(exclude={"kind", "parts"})
    if isinstance(space, Composite):
        fields["parts"] = map(_encode_space, space.parts)
    of_kind: dict[str, Any] = {space.kind: fields}
    return pb.Space(**of_kind)


def _decode_space(message: pb.Space) -> Space:
    if (kind := message.WhichOneof("kind")) is None:
        raise FailedPrecondition(
            "the model has a space that this client does not know. Upgrade it."
        )
    if kind == "composite":
        parts = tuple(map(_decode_space, message.composite.parts))
        return Composite(parts=parts, keys=tuple(message.composite.keys))
    return _LEAVES[kind].model_validate(getattr(message, kind), from_attributes=True)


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
    elif option.action.dtype.kind == "i":
        message.action.multi_discrete.extend(option.action.ravel().tolist())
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
    message: pb.ActResponse | pb.Alternative, actions: ActionSpace
) -> tuple[Action, Distribution, float]:
    taken, given = message.action, message.distribution
    action: Action = (
        taken.discrete
        if isinstance(actions, Discrete) and taken.HasField("discrete")
        else _actions(taken.multi_discrete, taken.continuous, actions, 1)[0, ...]
    )
    return action, Distribution(floats(given.values), floats(given.probabilities)), message.score


def _actions(
    whole: Sequence[int], continuous: Sequence[float], space: ActionSpace, rows: int
) -> NDArray[Any]:
    numbers = floats(continuous) if isinstance(space, Box) else np.array(whole, np.int64)
    if numbers.size != rows * space.size:
        raise FailedPrecondition(
            "the server has restarted with a model whose actions differ. Get a new client.policy()."
        )
    return numbers.reshape(rows, *space.shape)


def _all_rows(flat: Floats, shape: tuple[int, int]) -> Floats:
    return np.tile(flat, (shape[0], 1)) if flat.size == shape[1] else flat.reshape(shape)
