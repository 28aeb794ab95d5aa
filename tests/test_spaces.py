"""Users' spaces and masks, from the environment through training, export and the wire."""

import json

import grpc
import gymnasium
import numpy as np
import pandas
import pytest
import tritonclient.grpc as triton
from benchmarks.episodes import sample
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from tailwise import CVaR, InvalidArgument, Mean, load
from tailwise.masks import checked_masks
from tailwise.observations import many_observations, one_observation
from tailwise.pyfunc import Decider
from tailwise.v1 import policy_pb2 as pb
from tailwise.v1.policy_pb2_grpc import PolicyServiceStub
from tailwise_training.environments.spaces import action_space, observation_space
from tailwise_training.images import images_in, torso_text
from tests.environments import Depot
from tests.training import train

LOCKED = {"gamma": 1, "steps": 12_000, "episode_risk": True, "atoms": 51, "batch_size": 128}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spaces")
    depot = train("c51", "tests.environments:Depot-v0", steps=12_000, atoms=21, batch_size=64)
    depot.write(folder / "depot" / "1")
    train("c51", "tests.environments:Locked-v0", **LOCKED).write(folder / "locked" / "1")
    return folder


def puzzles(count):
    env = Depot()
    return zip(*((env.reset(seed=seed)[0], env.right) for seed in range(count)), strict=True)


def test_every_part_of_an_observation_reaches_the_model_as_the_environment_gives_it(open_policy):
    policy, (observations, answers) = open_policy("depot"), puzzles(40)
    for observation, right in zip(observations, answers, strict=True):
        action = policy.act(observation).action
        assert Depot.action_space.contains(action)
        assert (action == right).all()
    batch = policy.act_batch(list(observations))
    assert (batch.actions == answers).all()
    assert (batch[3].action == list(batch)[3].action).all()
    space = Depot.observation_space
    empty = gymnasium.vector.utils.create_empty_array(space, 40)
    stacked = gymnasium.vector.utils.concatenate(space, observations, empty)
    assert (policy.act_batch(stacked).actions == answers).all()


def test_each_number_of_an_action_has_its_own_mask(open_policy):
    policy, ((observation,), (right,)) = open_policy("depot"), puzzles(1)
    parts = (np.ones(3), np.arange(2) != right[0, 1], np.ones(2), np.ones(2))
    nested = (parts[:2], parts[2:])
    for mask in parts, nested, np.concatenate(parts):
        decision = policy.act(observation, action_mask=mask, with_alternatives=True)
        assert (decision.action != right).tolist() == [[False, True], [False, False]]
        assert len(decision.alternatives) == 12
    assert (policy.act_batch([observation], action_masks=[parts]).actions == decision.action).all()
    with pytest.raises(InvalidArgument, match="all false for one of its numbers"):
        policy.act(observation, action_mask=[1, 1, 1, 0, 0, 1, 1, 1, 1])
    with pytest.raises(InvalidArgument, match=r"want 9 flags: 3 \+ 2 \+ 2 \+ 2"):
        policy.act(observation, action_mask=[1] * 24)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bay": 4}, r"\['bay'\]\[0\]: got 4, want a whole number from 5 to 7"),
        ({"camera": np.full((8, 9, 2), 0.5)}, "from 0 to 255: pixels are not scaled"),
        ({"camera": np.zeros((2, 8, 9))}, r"\['camera'\]: got shape \(2, 8, 9\)"),
        ({"panel": ([0, 2], [1], [0.0])}, r"\['panel'\]\[0\]\[1\]: got 2"),
        ({"panel": ([0, 1], [1], [np.nan])}, r"\['panel'\]\[2\]\[0\]: got nan"),
        ({"shelfs": [0, 0]}, r"got keys .*'shelfs'.* want a dict of \['bay'"),
    ],
)
def test_a_bad_part_is_named(open_policy, change, message):
    (observation,), _ = puzzles(1)
    with pytest.raises(InvalidArgument, match=message):
        open_policy("depot").act(observation | change)


def test_other_clients_send_the_parts_in_order_with_pixels_as_bytes_or_floats(server, models, cli):
    (observation,), (right,) = puzzles(1)
    before, camera = [observation["bay"]], observation["camera"]
    after = np.hstack([*observation["panel"], observation["shelves"]]).tolist()
    with grpc.insecure_channel(server.address) as channel:
        stub = PolicyServiceStub(channel)
        for fields in (
            {"observation": before + after, "observation_bytes": camera.tobytes()},
            {"observation": before + camera.ravel().tolist() + after},
        ):
            reply = stub.Act(pb.ActRequest(model="depot", **fields))
            assert reply.action.multi_discrete == right.ravel().tolist()
        with pytest.raises(grpc.RpcError, match="want 144 bytes and 7 floats"):
            stub.Act(pb.ActRequest(model="depot", observation_bytes=camera.tobytes()))
        with pytest.raises(grpc.RpcError, match="takes no pixels"):
            stub.ActBatch(pb.ActBatchRequest(model="locked", observation_bytes=bytes(4)))
    tensor = triton.InferInput("observations", [1, 151], "FP32")
    tensor.set_data_from_numpy(np.float32([fields["observation"]]))
    with triton.InferenceServerClient(server.address) as kserve:
        assert (kserve.infer("depot", [tensor]).as_numpy("actions") == right).all()
    text = json.dumps(observation, default=lambda part: part.tolist())
    said = cli("act", "depot", "--server", server.address, "--observation", text, "--json").stdout
    assert json.loads(said)["action"] == right.tolist()
    assert (
        "pixels in shape (8, 9, 2)" in cli("describe", "depot", "--server", server.address).stdout
    )
    assert "convolutional for ['camera'], dense for" in cli("describe", models / "depot").stdout
    frame = pandas.DataFrame([observation])
    assert Decider(models / "depot").predict(frame)["action"][0] == right.tolist()


def test_a_description_crosses_the_wire_whole(client, models):
    for name in "depot", "locked":
        assert client.policy(name).describe() == load(models / name).describe()


def test_the_backup_counts_only_on_what_will_be_allowed(open_policy):
    """After 20, it is 10 half of the time, and otherwise the gamble."""
    first = open_policy("locked").act([0], action_mask=[0, 0, 0, 1]).distribution
    assert first.mean == pytest.approx(26, abs=0.4)
    assert first.score("chance-above:28") == pytest.approx(0.5, abs=0.05)
    assert first.score(CVaR(0.2)) == pytest.approx(18, abs=0.6)


def test_the_plan_counts_only_on_what_will_be_allowed(models):
    policy = load(models / "locked")
    promise = policy.episode(CVaR(0.25)).act([0], action_mask=[0, 0, 0, 1]).score
    assert promise == pytest.approx(21, abs=0.6)
    assert set(sample(policy, 200, CVaR(0.25), "episode").totals) == {21, 30}
    assert set(sample(policy, 200, Mean()).totals) == {18, 26, 30}


def test_with_no_mask_an_action_that_was_never_allowed_there_is_left_out(open_policy):
    policy = open_policy("locked")
    decisions = (policy.act([step], with_alternatives=True) for step in (0, 1))
    assert [[other.action for other in d.alternatives] for d in decisions] == [[3], [0, 1, 2]]
    assert policy.act_batch([0, 1], "upper-cvar:0.9").actions.tolist() == [3, 2]
    assert policy.episode(CVaR(0.5)).act([0]).action == 3


def test_a_tuple_of_rows_is_never_taken_for_a_tuple_of_parts():
    space = observation_space(Tuple([Discrete(9)] * 2))
    assert many_observations([(1, 2), (3, 4)], space).tolist() == [[1, 2], [3, 4]]
    assert many_observations(tuple(np.array([[1, 3], [2, 4]])), space).tolist() == [[1, 2], [3, 4]]
    assert one_observation((1, 2), space).tolist() == [[1, 2]]
    with pytest.raises(InvalidArgument, match="Give a list of observations"):
        many_observations(((1, 2), (3, 4)), space)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(0, 2**32))
def test_a_joint_action_is_allowed_exactly_when_each_of_its_numbers_is(sizes, seed):
    random = np.random.default_rng(seed)
    space = action_space(MultiDiscrete(sizes, start=random.integers(-3, 3, len(sizes))))
    parts = tuple((random.random(n) < 0.5) | (np.arange(n) == seed % n) for n in sizes)
    values = space.values_at(np.arange(space.count))
    wanted = [
        all(part[at] for part, at in zip(parts, v - space.start, strict=True)) for v in values
    ]
    assert len(np.unique(values, axis=0)) == np.prod(sizes)
    assert space.allowed_by(checked_masks(parts, space))[0].tolist() == wanted


@pytest.mark.parametrize(
    ("shape", "dtype", "planes"),
    [
        ((4, 84, 84), np.uint8, 4),
        ((210, 160, 3), np.uint8, 3),
        ((4, 96, 96, 3), np.uint8, 12),
        ((10, 10, 10), bool, 10),
        ((3, 20, 20), np.float32, 3),
        ((3, 40, 60), np.float32, 3),
        ((3, 20, 30), np.float32, None),
        ((3, 20, 30), np.uint8, 3),
        ((64, 64), np.uint8, 1),
        ((30, 12), np.float32, None),
        ((4, 128), np.uint8, None),
        ((128,), np.uint8, None),
    ],
)
def test_which_boxes_are_images(shape, dtype, planes):
    space = observation_space(Box(0, 1, shape, dtype))
    assert [image.layout.planes for image in images_in(space)] == [planes] * bool(planes)
    assert space.pixels == (bool(planes) and dtype != np.float32)


@pytest.mark.parametrize(
    ("low", "high", "torso"),
    [
        (-1, 1, "convolutional"),
        (0, 255, "convolutional"),
        (-np.inf, np.inf, "dense"),
        (0, 1000, "dense"),
        (0, np.resize(np.float32([1, 255]), (3, 8, 8)), "dense"),
    ],
)
def test_floats_are_an_image_only_within_an_images_bounds(low, high, torso):
    assert torso_text(observation_space(Box(low, high, (3, 8, 8)))) == torso


def test_the_torso_of_each_part_is_told():
    text = torso_text(observation_space(Depot.observation_space))
    assert text == "convolutional for ['camera'], dense for the rest"
