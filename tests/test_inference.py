"""The Open Inference Protocol, through Triton's own client."""

import queue
import random

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from benchmarks.processes import ROOT, serving
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.grpc.model_config_pb2 import DataType
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from tailwise import CVaR, EpisodeStep, load
from tailwise.spaces import Box
from tests.production.bundles import TABLE, amended
from tests.production.test_requests import Forger

TOKEN = "a-token-of-some-length"
HEADERS = {"authorization": f"Bearer {TOKEN}"}
ROWS = np.float32([[0, 0], [3, 5], [9, 1]])


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    (tokens := tmp_path_factory.mktemp("inference") / "tokens").write_text(TOKEN)
    screen = Box(shape=(2,), low=(0, 0), high=(255, 255), pixels=True)
    amended(TABLE, observation_space=screen).write(pixels := tokens.with_name("pixels"))
    folders = models, pixels, ROOT / "models/inventory", ROOT / "tests/stored/format-2"
    with serving(*folders, "--auth-token-file", tokens) as running:
        yield running


@pytest.fixture
def kserve(server):
    with triton.InferenceServerClient(server.address) as opened:
        yield opened


def tensors(**arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in arrays.items()
    ]


@pytest.fixture
def infer(kserve):
    def call(model, parameters=None, version="", outputs=None, **arrays):
        return kserve.infer(
            model, tensors(**arrays), version, outputs, parameters=parameters, headers=HEADERS
        )

    return call


def test_probes_need_no_token_and_all_else_does(kserve):
    assert kserve.is_server_live()
    assert kserve.is_server_ready()
    with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
        kserve.infer("table", tensors(observations=ROWS))
    asked = [("table", "2"), ("table", "3"), ("chair", "")]
    assert [kserve.is_model_ready(*each, headers=HEADERS) for each in asked] == [True, False, False]
    assert kserve.get_server_metadata(HEADERS).name == "tailwise"


def test_metadata_and_config_describe_what_inference_takes_and_gives(kserve, infer):
    about = kserve.get_model_metadata("dial", headers=HEADERS)
    config = kserve.get_model_config("dial", headers=HEADERS, as_json=True)["config"]
    assert config["input"] == [{"name": "observations", "data_type": "TYPE_FP32", "dims": ["1"]}]
    assert [(port["name"], port["data_type"]) for port in config["output"]] == [
        (port.name, f"TYPE_{port.datatype}") for port in about.outputs
    ]
    result = infer("dial", observations=np.int64([[1], [2]]))
    for port in about.outputs:
        given = result.get_output(port.name)
        assert given.datatype == port.datatype
        assert all(want in (-1, got) for want, got in zip(port.shape, given.shape, strict=True))
    assert result.as_numpy("actions").tolist() == [[[1], [2]], [[2], [2]]]


@pytest.mark.parametrize("model", ["inventory", "format-2", "pixels"])
def test_a_request_can_be_made_from_the_metadata_and_config_alone(kserve, infer, model):
    """As perf_analyzer makes one: it sends every input, with a batch before each one's dims."""
    about = kserve.get_model_metadata(model, headers=HEADERS)
    config = kserve.get_model_config(model, headers=HEADERS).config
    assert config.max_batch_size == 100_000
    for described, configured in (about.inputs, config.input), (about.outputs, config.output):
        assert [(port.name, f"TYPE_{port.datatype}", port.shape[1:]) for port in described] == [
            (port.name, DataType.Name(port.data_type), port.dims[:]) for port in configured
        ]
    zeros = {
        port.name: np.zeros([3, *port.shape[1:]], triton_to_np_dtype(port.datatype))
        for port in about.inputs
    }
    assert infer(model, **zeros).as_numpy("scores").shape == (3,)
    assert (zeros["observations"].dtype == np.uint8) == (model == "pixels")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int32, np.float16])
def test_it_answers_as_the_policy_does(infer, dtype):
    masks = np.arange(21).reshape(3, 7) % 2 == 0
    wanted = load("models/inventory").act_batch(ROWS, "var:0.2", action_masks=masks)
    got = infer(
        "inventory", {"objective": "var:0.2"}, observations=ROWS.astype(dtype), action_masks=masks
    )
    for name in "actions", "scores", "values", "probabilities":
        assert np.array_equal(got.as_numpy(name), getattr(wanted, name))
    assert got.get_response().parameters["objective"].string_param == "var:0.2"


def test_a_version_an_output_a_step_and_any_name_for_a_lone_input(infer):
    got = infer("table", None, "2", [triton.InferRequestedOutput("scores")], INPUT0=ROWS[1])
    assert (got.get_response().model_version, got.as_numpy("scores").tolist()) == ("2", [8])
    assert got.as_numpy("actions") is None
    wanted = load("tests/stored/format-2").act([1, 1], step=1).score
    assert infer("format-2", {"step": 1}, x=np.float32([[1, 1]])).as_numpy("scores") == wanted


def test_episodes_travel_as_tensors(infer):
    policy, asked = load("models/inventory"), {"objective": "cvar:0.1"}
    tokens = infer("inventory", asked | {"episode": True}, observations=ROWS).as_numpy("tokens")
    tokens[2], rewards = b"", np.array([4.0, 0, 0])
    got = infer("inventory", asked, observations=ROWS, tokens=tokens, rewards=rewards)
    steps = [*map(EpisodeStep, tokens[:2], rewards), EpisodeStep()]
    wanted = policy.act_batch(ROWS, CVaR(0.1), episodes=steps)
    assert got.as_numpy("tokens").tolist() == [progress.token for progress in wanted.progress]
    assert got.as_numpy("scores").tolist() == wanted.scores.tolist()
    assert got.as_numpy("earned").tolist() == [4, 0, 0]


@pytest.mark.parametrize(
    ("parameters", "arrays", "message"),
    [
        ({"objectve": "cvar:0.1"}, {"observations": ROWS}, "got 'objectve', want objective"),
        ({"objective": "cvar:0.95"}, {"observations": ROWS}, "ambiguous"),
        ({"objective": 3}, {"observations": ROWS}, "objective: got 3"),
        ({"episode": "yes"}, {"observations": ROWS}, "want true or false"),
        (None, {"observations": ROWS.T.copy()}, "got shape (2, 3)"),
        (None, {"observations": ROWS, "mask": ROWS}, "any others of"),
        (None, {"observations": ROWS, "tokens": np.array([b"x"], object)}, "one a row (3)"),
        (None, {"observations": ROWS, "rewards": np.ones(3)}, "a reward with no token"),
    ],
)
def test_a_mistake_is_named(infer, parameters, arrays, message):
    with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT") as caught:
        infer("inventory", parameters, **arrays)
    assert message in caught.value.message()


def test_what_is_asked_of_a_tensor_is_not_ignored(infer):
    with pytest.raises(InferenceServerException, match="'classification' on a tensor"):
        infer("table", None, "", [triton.InferRequestedOutput("scores", class_count=1)], x=ROWS)


def test_a_stream_answers_in_order_and_goes_on_after_an_error(kserve):
    replies = queue.SimpleQueue()
    kserve.start_stream(lambda result, error: replies.put(error or result), headers=HEADERS)
    for index, model in enumerate(["table", "chair", "table"]):
        kserve.async_stream_infer(model, tensors(observations=ROWS[index]), request_id=str(index))
    first, error, last = (replies.get(timeout=10) for _ in range(3))
    assert [each.get_response().id for each in (first, last)] == ["0", "2"]
    assert (first.as_numpy("scores"), last.as_numpy("scores")) == (5, 14)
    assert "NOT_FOUND" in error.message()


def test_typed_contents_work_and_damaged_requests_are_only_ever_refused(server):
    typed = {"name": "observations", "datatype": "FP32", "shape": [1, 2]}
    typed |= {"contents": {"fp32_contents": [1, 0]}}
    draws, metadata = random.Random(0), list(HEADERS.items())

    def tensor(name):
        shape = draws.choice([[1, 2], [1], [2], [], [-1, 2], [2**40, 2**40], [0], [1, 7], [1] * 70])
        kind = draws.choice(["FP32", "FP64", "BYTES", "BOOL", "INT64", "UINT64", "nothing"])
        field = draws.choice(
            ["fp64_contents", "uint64_contents", "bool_contents", "bytes_contents"]
        )
        given = [b"1" if field == "bytes_contents" else 1] * draws.choice([1, 2, 7])
        return {"name": name, "datatype": kind, "shape": shape, "contents": {field: given}}

    def request():
        names = draws.sample(["observations", "action_masks", "steps", "tokens", "rewards"], 2)
        inputs = [typed, *map(tensor, names[: draws.randrange(3)])][draws.random() < 0.3 :]
        raw = [draws.randbytes(draws.choice([0, 1, 4, 8])) for _ in inputs] * (draws.random() < 0.4)
        model = draws.choice(["inventory", "format-2", "dial"])
        message = service_pb2.ModelInferRequest(
            model_name=model, inputs=inputs, raw_input_contents=raw
        )
        data = message.SerializeToString()
        return forger.sometimes(data, lambda: forger.damaged(data))

    forger = Forger({})
    with grpc.insecure_channel(server.address) as channel:
        good = service_pb2.ModelInferRequest(model_name="table", inputs=[typed])
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(
            good, metadata=metadata
        )
        assert triton.InferResult(reply).as_numpy("scores") == 6
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        codes = {call.future(request(), metadata=metadata).code().name for _ in range(2000)}
    assert codes <= {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"}
    assert server.lines[1:] == []
