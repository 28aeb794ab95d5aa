"""An inference request, as it is put to a policy."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise import framing, inputs
from tailwise.bundle import Manifest
from tailwise.decisions import Decisions, EpisodeStep
from tailwise.errors import InvalidArgument
from tailwise.objectives import as_objective
from tailwise.observations import many_observations
from tailwise.policy import LocalPolicy
from tailwise.server.inference import tensors
from tailwise.server.questions import Answer, Question
from tailwise.spaces import Box, Composite
from tailwise.v1 import inference_pb2 as oip

Arrays = dict[str, NDArray[Any]]

OBSERVATIONS = "observations"
# What clients add of their own accord. Any other may be a misspelt objective, and is refused.
_HARMLESS = "binary_data", "content_type", "priority", "timeout", "triton_", "traceparent"


class Port(NamedTuple):
    datatype: str
    # Of one row.
    shape: tuple[int, ...] = ()


def input_ports(manifest: Manifest) -> dict[str, Port]:
    seen, actions = manifest.observation_space, manifest.action_space
    return {
        OBSERVATIONS: Port(
            "UINT8" if seen.columns.pixel_count == seen.size else "FP32",
            seen.shape if isinstance(seen, Box) else seen.shape or (1,),
        ),
        **({} if isinstance(actions, Box) else {"action_masks": Port("BOOL", (actions.flags,))}),
        "steps": Port("INT64"),
        "tokens": Port("BYTES"),
        "rewards": Port("FP64"),
    }


def output_ports(manifest: Manifest, in_episode: bool) -> dict[str, Port]:
    actions = manifest.action_space
    return {
        "actions": Port("FP32" if isinstance(actions, Box) else "INT64", actions.shape),
        "scores": Port("FP64"),
        "values": Port("FP32", (-1,)),
        "probabilities": Port("FP32", (-1,)),
        "extrapolated": Port("BOOL"),
        **(
            {"tokens": Port("BYTES"), "earned": Port("FP64"), "weights": Port("FP64")}
            if in_episode
            else {}
        ),
    }


class Inference(Question):
    def __init__(self, request: oip.InferRequest, manifest: Manifest) -> None:
        self._request, given = request, _parameters(request)
        self._asked = as_objective(given.get("objective", "mean"))
        self.objective = self._asked.name
        space, ports = manifest.observation_space, input_ports(manifest)
        keys = space.keys if isinstance(space, Composite) and len(space.keys) > 1 else ()
        self._arrays, named = _arrays(request, ports, keys)
        self._steps = self._arrays.get("steps", given.get("step"))
        if named:
            self.observations = many_observations(named, space)
        else:
            rows = self._arrays[OBSERVATIONS]
            unbatched = rows.shape in ((), (space.size,), ports[OBSERVATIONS].shape)
            self.observations = many_observations(rows[None] if unbatched else rows, space)
        self.rows = len(self.observations)
        self.episodes = self._episodes = self._episode_steps(given.get("episode", False))
        self._ports = output_ports(manifest, bool(self.episodes))
        self._wanted = list(dict.fromkeys(output.name for output in request.outputs) or self._ports)
        if unknown := set(self._wanted) - self._ports.keys():
            got = unknown.pop()[:60]
            raise InvalidArgument(f"outputs: got {got!r}, want some of {', '.join(self._ports)}")

    def ask(self, policy: LocalPolicy, before_part: Callable[[], None]) -> Answer:
        return policy.act_batch(
            self.observations,
            self._asked,
            action_masks=self._arrays.get("action_masks"),
            episodes=self._episodes,
            steps=self._steps,
            before_part=before_part,
        )

    def encode(self, answer: Answer) -> bytes:
        assert isinstance(answer, Decisions)
        progress = np.array(answer.progress, object).reshape(-1, 4).T
        columns = answer.actions, answer.scores, answer.values, answer.probabilities
        arrays = dict(zip(self._ports, (*columns, answer.extrapolated, *progress), strict=False))
        response = oip.InferResponse(
            model_name=answer.model, model_version=answer.version, id=self._request.id
        )
        response.parameters["objective"].text = str(self._asked)
        response.parameters["discount"].real = answer.discount
        if answer.versions:
            response.parameters["versions"].text = ",".join(answer.versions)
        contents: list[bytes | memoryview] = []
        for name in self._wanted:
            datatype = self._ports[name].datatype
            response.outputs.add(name=name, datatype=datatype, shape=arrays[name].shape)
            raw = tensors.encode(arrays[name], datatype)
            contents += framing.header(response.RAW_OUTPUT_CONTENTS_FIELD_NUMBER, len(raw)), raw
        return b"".join([response.SerializeToString(), *contents])

    def _episode_steps(self, begin: object) -> list[EpisodeStep]:
        if not isinstance(begin, bool):
            raise InvalidArgument(f"episode: got {begin!r:.60}, want true or false")
        if not (begin or self._arrays.keys() & {"tokens", "rewards"}):
            return []
        tokens = self._arrays.get("tokens", np.full(self.rows, b"", object)).ravel()
        rewards = self._arrays.get("rewards", np.full(self.rows, None)).ravel()
        if not len(tokens) == len(rewards) == self.rows or tokens.dtype != object:
            raise InvalidArgument(
                f"tokens and rewards: want BYTES and numbers, one a row ({self.rows})"
            )
        # A tensor has no gaps, so a first step's reward is given as 0.
        pairs = zip(tokens.tolist(), rewards.tolist(), strict=True)
        return [EpisodeStep(token, reward if token or reward else None) for token, reward in pairs]


def _parameters(request: oip.InferRequest) -> dict[str, Any]:
    parts: Iterable[oip.Tensor | oip.InferRequest.Wanted] = chain(request.inputs, request.outputs)
    tensor_level = (name for part in parts for name in part.parameters)
    if unknown := next((name for name in tensor_level if not name.startswith(_HARMLESS)), None):
        raise InvalidArgument(f"parameters: got {unknown[:60]!r} on a tensor, which takes none")
    given = {}
    for name, parameter in request.parameters.items():
        if name in ("objective", "episode", "step"):
            given[name] = getattr(parameter, parameter.WhichOneof("value") or "text")
        elif not name.startswith(_HARMLESS):
            raise InvalidArgument(f"parameters: got {name[:60]!r}, want objective, episode or step")
    return given


def _arrays(
    request: oip.InferRequest, ports: dict[str, Port], keys: tuple[str, ...]
) -> tuple[Arrays, Arrays]:
    """The inputs by their ports, and a Dict observation's parts if they come by their `keys`."""
    names = [tensor.name for tensor in request.inputs[: len(ports) + len(keys) + 1]]
    parts = set(keys) if set(keys) <= set(names) else set()
    # A lone input is the observations, whatever its caller names it, unless it names one part.
    names = [OBSERVATIONS] if len(names) == 1 and names[0] not in (*ports, *keys) else names
    known = ports.keys() - {OBSERVATIONS} | (parts or {OBSERVATIONS})
    if not (parts or OBSERVATIONS in names) or len(known.intersection(names)) < len(names):
        by_key = f" or each of {', '.join(keys):.200}" * bool(keys)
        raise InvalidArgument(
            f"inputs: got {names!r:.200}, want {OBSERVATIONS}{by_key}, "
            f"and any others of {', '.join(ports)}, once"
        )
    raws = request.raw_input_contents or [None] * len(names)
    if len(raws) != len(names):
        raise InvalidArgument(f"raw_input_contents: got {len(raws)}, want one for each input")
    given = zip(names, request.inputs, raws, strict=True)
    arrays = {name: tensors.decode(tensor, raw, inputs.MAX_ROWS) for name, tensor, raw in given}
    named = {key: arrays.pop(key) for key in parts}
    return arrays, named
