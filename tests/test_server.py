"""The wire contract, with plain stubs on a real socket."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from benchmarks.processes import serving
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tailwise import Client, NotFound, Unavailable
from tailwise.v1 import policy_pb2 as pb
from tailwise.v1.policy_pb2_grpc import PolicyServiceStub

INVALID = grpc.StatusCode.INVALID_ARGUMENT
NO_PLAN = grpc.StatusCode.FAILED_PRECONDITION


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return PolicyServiceStub(channel)


def request(**fields):
    return pb.ActRequest(**{"model": "table", "observation": [0, 0]} | fields)


def test_an_absent_objective_is_the_mean(stub):
    response = stub.Act(request())
    assert (response.action.discrete, response.score) == (2, 5)
    assert list(response.distribution.values) == [-10, 0, 1, 4, 20]
    assert not response.HasField("progress")


def test_action_zero_is_present(stub):
    assert stub.Act(request(objective={"cvar": {"worst": 0.1}})).action.HasField("discrete")


REFUSALS = [
    ({"observation": []}, INVALID, "observation: got 0 values, want 2"),
    ({"observation": [0, float("-inf")]}, INVALID, "observation[1]: got -inf"),
    ({"model": "dial", "observation": [-2]}, INVALID, "got -2, want a whole number from -1 to 2"),
    ({"objective": {}}, INVALID, "objective: got no known kind"),
    ({"objective": {"cvar": {}}}, INVALID, "objective.cvar.worst: got 0.0, want"),
    ({"objective": {"value_at_risk": {"worst": 1.5}}}, INVALID, "value_at_risk.worst: got 1.5"),
    ({"objective": {"upper_cvar": {"worst": 1}}}, INVALID, "upper_cvar.worst: got 1.0"),
    ({"objective": {"mean_variance": {"risk_aversion": -1}}}, INVALID, "risk_aversion: got -1"),
    ({"objective": {"chance_above": {"value": float("nan")}}}, INVALID, "value: got nan"),
    ({"action_mask": [False] * 3}, INVALID, "action_mask: got all false"),
    ({"model": ""}, INVALID, "model: got none, want one of those served: dial, table"),
    ({"model": "chair"}, grpc.StatusCode.NOT_FOUND, "dial, table, dial/1, table/10, table/2"),
    ({"model": "é" * 50_000}, grpc.StatusCode.NOT_FOUND, "dial, table"),
    ({"episode": {}}, NO_PLAN, "without --no-episode-risk"),
]


@pytest.mark.parametrize(("fields", "code", "message"), REFUSALS)
def test_a_bad_request_gets_its_status(stub, fields, code, message):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Act(request(**fields))
    assert caught.value.code() == code
    assert message in caught.value.details()


def test_a_stream_answers_in_order_and_goes_on_after_errors(stub):
    requests = []
    for index, (fields, _, _) in enumerate(REFUSALS):
        requests += [request(**fields), request(observation=[index, 0])]
    responses = list(stub.ActStream(iter(requests)))
    assert [response.score for response in responses[1::2]] == [5 + i for i in range(len(REFUSALS))]
    for response, (_, code, message) in zip(responses[::2], REFUSALS, strict=True):
        assert [field.name for field, _ in response.ListFields()] == ["error"]
        assert response.error.code == code.value[0]
        assert message in response.error.message


def test_an_array_that_all_rows_share_is_sent_once(stub):
    objectives = [{"mean": {}}, {"cvar": {"worst": 0.1}}]
    shared = stub.ActBatch(
        pb.ActBatchRequest(model="table", observations=[0] * 4, objectives=objectives)
    )
    assert (shared.atoms, len(shared.values), len(shared.probabilities)) == (5, 5, 10)
    assert (list(shared.discrete_actions), list(shared.scores)) == ([2, 0], [5, 1])
    apart = stub.ActBatch(pb.ActBatchRequest(model="table", observations=[0, 0, 1, 0, 0, 0]))
    assert (len(apart.values), len(apart.probabilities)) == (15, 5)


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"observations": [0] * 3}, INVALID, "got 3 values, want one or more whole rows of 2"),
        ({"observations": []}, INVALID, "got 0 values"),
        ({"observations": [0] * 3001 + [float("nan")]}, INVALID, "row 1500, value 1: got nan"),
        ({"objectives": [{"mean": {}}, {}]}, INVALID, "objectives, row 1"),
        ({"objectives": [{"mean": {}}] * 3}, INVALID, "objectives: got 3"),
        ({"action_masks": [True] * 3}, INVALID, "action_masks: got 3 flags, want 6"),
        ({"action_masks": [True] * 3 + [False] * 3}, INVALID, "action_masks, row 1"),
        ({"episodes": [{}, {}]}, NO_PLAN, "has no plan"),
        ({"episodes": [{}]}, INVALID, "episodes: got 1, want none, or one per row"),
        ({"observations": [0] * 200_002}, grpc.StatusCode.RESOURCE_EXHAUSTED, "100,001 rows"),
    ],
)
def test_a_bad_row_fails_the_batch(stub, fields, code, message):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ActBatch(pb.ActBatchRequest(**{"model": "table", "observations": [0] * 4} | fields))
    assert caught.value.code() == code
    assert message in caught.value.details()


def test_models_are_listed_and_reached_by_version(client):
    listed = [(model.name, model.version) for model in client.models()]
    assert listed == [("dial", "1"), ("table", "10"), ("table", "2")]
    assert client.policy("table/2").act([0, 0]).version == "2"
    with pytest.raises(NotFound, match="table@champion"):
        client.policy("table@champion").act([0, 0])


def test_threads_that_share_a_client_get_their_own_answers(client):
    policy = client.policy("table")
    with ThreadPoolExecutor(8) as pool:
        scores = list(pool.map(lambda shift: policy.act([shift / 32, 0]).score, range(200)))
    assert scores == [5 + shift / 32 for shift in range(200)]


@pytest.mark.parametrize("service", ["", "tailwise.v1.PolicyService"])
def test_health(channel, service):
    reply = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection_needs_no_proto_file(channel):
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    methods = pool.FindServiceByName("tailwise.v1.PolicyService").methods_by_name
    assert set(methods) == {"Act", "ActStream", "ActBatch", "ListModels", "DescribeModel"}


def test_it_listens_on_loopback(server):
    assert server.address.startswith("127.0.0.1:")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_it_loads_no_torch(server):
    libraries = Path(f"/proc/{server.workers()[0].pid}/maps").read_text()
    assert "onnxruntime" in libraries
    assert "libtorch" not in libraries


def test_a_busy_port_is_an_error(server, models, command):
    result = command("serve", models, "--port", server.address.split(":")[1])
    assert result.returncode == 1
    assert "the port is in use" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_one_model_needs_no_name_and_a_signal_ends_it_cleanly(models, number):
    environment = os.environ | {"TAILWISE_MODELS": str(models / "table")}
    with serving(env=environment) as running, Client(running.address) as client:
        assert client.policy().act([0, 0]).version == "10"
        running.process.send_signal(number)
        assert running.process.wait(10) == 0


def test_no_server_is_explained():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with Client(address) as client, pytest.raises(Unavailable, match="Start `tailwise serve`"):
            client.models()
