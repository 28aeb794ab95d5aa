"""Whatever a caller sends, it gets its own answer or its own clear refusal."""

import math
import random
import struct
import zlib
from collections import Counter

import grpc
import numpy as np
import pytest
from benchmarks.processes import ROOT, serving

from tailwise import ChanceAbove, CVaR, EpisodeStep, Mean, MeanVariance, UpperCVaR, VaR
from tailwise.v1 import policy_pb2 as pb
from tests.production.traffic import connect, status_of, stub_for

NUMBERS = [
    0,
    1,
    2,
    -1,
    0.1,
    0.5,
    1e-320,
    1e-40,
    1e30,
    -3e38,
    3e38,
    1e199,
    1e308,
    math.inf,
    math.nan,
]
NAMES = [
    "",
    "../../etc/passwd",
    "inventory/../route",
    "inventory@",
    "inventory/1/",
    "\0",
    "é" * 999,
]
MODELS = ["inventory", "route", "two-peaks", "format-1", "format-2"]
LEVELS = {
    "cvar": "worst",
    "value_at_risk": "worst",
    "upper_cvar": "worst",
    "mean_variance": "risk_aversion",
    "chance_above": "value",
}


@pytest.fixture(scope="module")
def server():
    with serving(ROOT / "models", ROOT / "tests" / "stored", "--metrics-port", 0) as running:
        yield running


class Forger(random.Random):
    """Makes requests that are mostly right, so that each fault gets past the checks before it."""

    def __init__(self, tokens):
        super().__init__(0)
        self._tokens = tokens

    def sometimes(self, usual, odd, chance=0.15):
        return odd() if self.random() < chance else usual

    def number(self):
        return self.choice(NUMBERS)

    def objective(self):
        kind = self.choice(list(LEVELS))
        return self.choice([{}, {"mean": {}}, *[{kind: {LEVELS[kind]: self.number()}}] * 6])

    def damaged(self, data):
        at = self.randrange(len(data) + 1)
        noise = self.randbytes(self.randrange(1, 9))
        changed = data[:at] + noise + data[at + len(noise) :]
        return self.choice([data[:at], data + noise, changed, changed, noise])

    def token(self, model):
        token = self._tokens.get(model, b"")
        body = bytearray(self.sometimes(token[:-4], lambda: self.damaged(token[:-4]), 0.3))
        if len(body) == 62 and self.random() < 0.5:
            struct.pack_into("<d", body, self.choice([9, 22, 30, 38, 46, 54]), self.number())
        sealed = bytes(body) + zlib.crc32(body).to_bytes(4, "little")
        return self.sometimes(sealed, lambda: self.damaged(token))

    def episode(self, model):
        reward = self.choice([None, 1.0, self.number(), self.number()])
        return self.sometimes({"token": self.token(model), "reward": reward}, dict, 0.3)

    def fields(self, rows):
        model = self.choice(MODELS)
        count = self.sometimes(2 * rows, lambda: self.randrange(9), 0.05)
        whole = self.random() < 0.6
        return (
            self.sometimes(model, lambda: self.choice(NAMES), 0.05),
            [self.sometimes(0, self.number) for _ in range(count)],
            [self.sometimes({"cvar": {"worst": 0.1}}, self.objective, 0.4) for _ in range(rows)],
            [self.episode(model) for _ in range(rows * whole)],
            self.sometimes([], lambda: self.choices([True, False], k=rows * self.randrange(9))),
            self.sometimes([], lambda: self.choices([0, 1, 2, 2**32 - 1], k=rows), 0.3),
        )

    def request(self, method):
        if method == "ActBatch":
            names = "model", "observations", "objectives", "episodes", "action_masks", "steps"
            message = pb.ActBatchRequest(
                **dict(zip(names, self.fields(self.randint(1, 3)), strict=True))
            )
        else:
            model, observation, objectives, episodes, mask, steps = self.fields(1)
            message = pb.ActRequest(
                model=model,
                observation=observation,
                objective=objectives[0],
                episode=next(iter(episodes), None),
                action_mask=mask,
                step=next(iter(steps), None),
                with_alternatives=self.random() < 0.2,
            )
        data = message.SerializeToString()
        return self.sometimes(data, lambda: self.damaged(data))


def test_generated_malformed_requests_and_tokens_give_no_internal_no_unknown_and_no_crash(
    server, client, size
):
    planned = [model.name for model in client.models() if model.episode_objectives]
    forger = Forger(
        {n: client.policy(n).episode(CVaR(0.1)).act([0, 0]).progress.token for n in planned}
    )
    codes = {code.value[0]: code.name for code in grpc.StatusCode}
    statuses, path = Counter(), "/tailwise.v1.PolicyService/{}".format
    with connect(server.address) as channel:
        while statuses.total() - statuses["OK"] < size(10_000, 200_000):
            for method, count in {
                "Act": 50,
                "ActBatch": 130,
                "DescribeModel": 10,
                "ListModels": 10,
            }.items():
                call = channel.unary_unary(path(method))
                futures = [call.future(forger.request(method)) for _ in range(count)]
                statuses.update(future.code().name for future in futures)
            requests = [forger.request("Act") for _ in range(800)]
            stream = channel.stream_stream(path("ActStream"), None, pb.ActResponse.FromString)
            replies = list(stream(iter(requests)))
            assert len(replies) == len(requests)
            assert all(math.isfinite(reply.score) for reply in replies)
            statuses.update(codes[reply.error.code] for reply in replies)
        assert status_of(channel.stream_unary(path("Act")), iter([])) == "INVALID_ARGUMENT"
    print(f"\n{statuses}")
    assert set(statuses) == {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"}
    assert server.metric("worker_restarts_total") == 0
    assert server.lines[1:] == []
    assert len(server.scrape()) < 100_000


@pytest.mark.parametrize("model", ["inventory", "two-peaks"])
@pytest.mark.parametrize("whole", [False, True])
def test_mixed_objectives_and_levels_in_one_batch_equal_the_same_calls_made_alone(
    client, model, whole
):
    policy, draws = client.policy(model), np.random.default_rng(0)
    kinds = [lambda _: Mean(), CVaR, VaR, MeanVariance, ChanceAbove, *[UpperCVaR] * (not whole)]
    objectives = [kind(draws.uniform(0.01, 0.8)) for kind in kinds * 8]
    space = policy.describe().observation_space
    rows = draws.uniform(space.low, space.high, (len(objectives), 2)).round()
    episode = EpisodeStep() if whole else None
    together = policy.act_batch(rows, objectives, episodes=[episode] * len(rows) * whole)
    for row, objective, decision in zip(rows, objectives, together, strict=True):
        alone = policy.act(row, objective, episode=episode)
        assert decision.action == pytest.approx(alone.action, abs=1e-4)
        assert decision.score == pytest.approx(alone.score, abs=1e-3)
        wanted = pytest.approx(alone.distribution.probabilities, abs=1e-4)
        assert decision.distribution.probabilities == wanted


def test_one_bad_or_cancelled_call_harms_no_other(server):
    good = [pb.ActBatchRequest(model="format-1", observations=[i, 0] * 300) for i in range(60)]
    bad = pb.ActBatchRequest(model="format-1", observations=[0] * 599 + [math.nan])
    with stub_for(server.address) as stub:
        calls, refused = [], []
        for request in good:
            doomed = stub.ActBatch.future(request)
            calls.append(stub.ActBatch.future(request))
            refused.append(stub.ActBatch.future(bad))
            doomed.cancel()
        assert [set(call.result().scores) for call in calls] == [{5 + i} for i in range(60)]
        assert {call.code().name for call in refused} == {"INVALID_ARGUMENT"}
