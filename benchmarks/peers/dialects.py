"""Each server's way to ask for the same decisions, and to read the reply."""

import json
from typing import NamedTuple, Protocol

import numpy as np

from benchmarks.peers.work import OUTPUTS, Arrays
from tailwise import CVaR, EpisodeStep, wire
from tailwise.decisions import Decisions, Floats
from tailwise.server import inference
from tailwise.spaces import Discrete
from tailwise.v1 import inference_pb2 as oip
from tailwise.v1 import policy_pb2 as pb

_DTYPES = {"INT64": "<i8", "FP64": "<f8", "FP32": "<f4"}


class Case(NamedTuple):
    """One request, with the answer that Tailwise gives to it in-process."""

    observations: Floats
    objective: CVaR
    answer: Decisions
    episode: EpisodeStep | None = None
    # What the episode's token and reward come to. The peers are spared that work.
    target: float = np.nan
    earned: float = 0

    @property
    def rows(self) -> Floats:
        extra = np.tile(
            [self.objective.level, self.target, self.earned], (len(self.observations), 1)
        )
        return np.hstack([self.observations, extra], dtype=np.float32)

    def check(self, got: Arrays) -> None:
        for name in OUTPUTS:
            wanted = getattr(self.answer, name)
            given = np.reshape(got[name], (-1, *wanted.shape[1:]))
            if not np.allclose(given, wanted, rtol=1e-4, atol=1e-4):
                raise RuntimeError(f"a reply has the wrong {name}")


class Dialect(Protocol):
    def path(self, case: Case, streamed: bool) -> str: ...

    def write(self, case: Case) -> bytes: ...

    def read(self, case: Case, reply: bytes, streamed: bool) -> Arrays: ...


class Native(Dialect):
    def path(self, case: Case, streamed: bool) -> str:
        single = "ActStream" if streamed else "Act"
        return f"/{wire.SERVICE}/{single if len(case.observations) == 1 else 'ActBatch'}"

    def write(self, case: Case) -> bytes:
        numbers, objective = case.observations.ravel(), wire.encode_objective(case.objective)
        if len(case.observations) > 1:
            return pb.ActBatchRequest(
                observations=numbers, objectives=[objective]
            ).SerializeToString()
        episode = wire.encode_episode(case.episode) if case.episode else None
        request = pb.ActRequest(observation=numbers, objective=objective, episode=episode)
        return request.SerializeToString()

    def read(self, case: Case, reply: bytes, streamed: bool) -> Arrays:
        if len(case.observations) > 1:
            batch = wire.decode_decisions(pb.ActBatchResponse.FromString(reply), Discrete(n=1))
            return {name: getattr(batch, name) for name in OUTPUTS}
        one = pb.ActResponse.FromString(reply)
        parts = (
            one.action.discrete,
            one.score,
            one.distribution.values,
            one.distribution.probabilities,
        )
        return dict(zip(OUTPUTS, map(np.array, parts), strict=True))


class Inference(Dialect):
    def __init__(self, model: str, wrapped: bool = True) -> None:
        """Triton wraps each reply on a stream, and MLServer does not."""
        self._model, self._wrapped = model, wrapped

    def path(self, case: Case, streamed: bool) -> str:
        return f"/{inference.SERVICE}/{'ModelStreamInfer' if streamed else 'ModelInfer'}"

    def write(self, case: Case) -> bytes:
        return self._request(case.rows).SerializeToString()

    def read(self, case: Case, reply: bytes, streamed: bool) -> Arrays:
        if streamed and self._wrapped:
            response = oip.StreamResponse.FromString(reply).infer_response
        else:
            response = oip.InferResponse.FromString(reply)
        pairs = zip(response.outputs, response.raw_output_contents, strict=True)
        return {each.name: np.frombuffer(raw, _DTYPES[each.datatype]) for each, raw in pairs}

    def _request(self, rows: Floats) -> oip.InferRequest:
        tensor = oip.Tensor(name="rows", datatype="FP32", shape=rows.shape)
        return oip.InferRequest(
            model_name=self._model, inputs=[tensor], raw_input_contents=[rows.tobytes()]
        )


class Adapter(Inference):
    """Tailwise's own side of that protocol, for single decisions."""

    def write(self, case: Case) -> bytes:
        request = self._request(case.observations)
        request.parameters["objective"].text = str(case.objective)
        return request.SerializeToString()


class Invocations(Dialect):
    """MLflow's, which is JSON over HTTP/1.1."""

    def path(self, case: Case, streamed: bool) -> str:
        return "/invocations"

    def write(self, case: Case) -> bytes:
        return json.dumps({"inputs": case.rows.tolist()}).encode()

    def read(self, case: Case, reply: bytes, streamed: bool) -> Arrays:
        return {name: np.array(given) for name, given in json.loads(reply)["predictions"].items()}
