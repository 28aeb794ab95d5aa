"""An observation beyond the trained range is marked, or refused if it is far out."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from benchmarks.processes import ROOT

from tailwise import AsyncClient, CVaR, EpisodeStep, InvalidArgument, load
from tailwise.bundle import Bounds
from tailwise.policy import LocalPolicy
from tailwise.pyfunc import Decider
from tailwise.spaces import Box, Composite, Discrete
from tests import known_models
from tests.environments import Steady
from tests.production.bundles import TABLE, amended
from tests.training import opened

FAR = r"got 500, which is too far out.*Training saw 0 to 10, and the environment declares 0 to 10"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return shutil.copytree(
        ROOT / "models/inventory", tmp_path_factory.mktemp("m") / "inventory"
    ).parent


@pytest.fixture
def policy(open_policy):
    return open_policy("inventory")


def test_a_decision_or_a_first_step_that_is_far_out_is_refused(policy):
    for ask in policy.act, policy.episode(CVaR(0.1)).act:
        with pytest.raises(InvalidArgument, match=rf"observation\[1\]: {FAR}"):
            ask([0, 500])
    for episodes in None, [EpisodeStep()] * 2:
        with pytest.raises(InvalidArgument, match=f"observations, row 1, value 1: {FAR}"):
            policy.act_batch([[0, 0], [0, 500]], episodes=episodes)


def test_any_other_excursion_is_marked(policy):
    assert [policy.act([0, stock]).extrapolated for stock in (10, 11, -1)] == [False, True, True]
    batch = policy.act_batch([[0, 10], [0, 11]])
    assert batch.extrapolated.tolist() == [each.extrapolated for each in batch] == [False, True]
    assert batch[1].extrapolated is True
    assert policy.act_batch([[0, 0]] * 2).extrapolated.tolist() == [False, False]


@pytest.mark.parametrize("stock", [500, -3e38, 3e38])
def test_an_episode_under_way_is_answered_however_far_out(policy, stock):
    episode = policy.episode(CVaR(0.1))
    assert not episode.act([0, 0]).extrapolated
    step = EpisodeStep(episode.token, 0)
    assert episode.act([1, stock], 0).extrapolated
    assert not episode.act([2, 0], 0).extrapolated
    mixed = policy.act_batch([[0, 0], [1, stock]], CVaR(0.1), episodes=[EpisodeStep(), step])
    assert mixed.extrapolated.tolist() == [False, True]


def test_callers_that_share_a_message_each_get_their_own_mark_or_refusal(client, server):
    def outcome(stock):
        try:
            return client.policy("inventory").act([0, stock]).extrapolated
        except InvalidArgument:
            return None

    async def awaited():
        async with AsyncClient(server.address) as shared:
            policy = shared.policy("inventory")
            return await asyncio.gather(*(policy.act([0, stock]) for stock in [3, 11] * 8))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(outcome, [3, 11, 500] * 20)) == [False, True, None] * 20
    assert [each.extrapolated for each in asyncio.run(awaited())] == [False, True] * 8


def test_the_other_interfaces_mark_and_refuse_too(cli, server, models):
    words = "act", "inventory", "--server", server.address, "--json", "--observation"
    near, far = cli(*words, "0,11"), cli(*words, "0,500")
    assert json.loads(near.stdout)["extrapolated"] is True
    assert "observation[1] is 11, and training saw only 0 to 10" in near.stderr
    assert (far.exit_code, "too far out" in far.stderr) == (1, True)
    rows = np.float32([[0, 10], [0, 11]])
    assert Decider(models / "inventory").predict(rows)["extrapolated"].tolist() == [False, True]
    tensor = triton.InferInput("observations", [2, 2], "FP32").set_data_from_numpy(rows)
    with triton.InferenceServerClient(server.address) as kserve:
        marks = kserve.infer("inventory", [tensor]).as_numpy("extrapolated")
    assert marks.tolist() == [False, True]


@pytest.mark.parametrize(
    ("trained", "declared", "answered", "refused"),
    [
        ((0, 1), None, [-100, 101], [-101, 102]),
        ((0, 1), (None, None), [-100, 101], [-101, 102]),
        ((0, 1), (-1e6, 1e6), [-100, 101], [-101, 102]),
        ((2, 4), (0, 10), [-10, 20], [-11, 21]),
        ((2, 4), (0, None), [-2, 204], [-3, 205]),
        # A constant has no width, even with rounding in it.
        ((5, 5), (None, None), [-1e9, 1e9], []),
        ((5, 5.000001), (0, None), [-1e9, 1e9], []),
        ((5, 5), (0, 10), [-10, 20], [-11, 21]),
        # The environment did not keep to its own bounds.
        ((0, 50), (0, 1), [-4000, 5000], [6000]),
    ],
)
def test_where_far_begins(trained, declared, answered, refused):
    space = Box(shape=(2,), low=(0, trained[0]), high=(9, trained[1]))
    bounds = declared and Bounds(low=(0, declared[0]), high=(9, declared[1]))
    policy = LocalPolicy(amended(TABLE, observation_space=space, declared_bounds=bounds), "m", "1")
    assert all(policy.act([0, value]).extrapolated for value in answered)
    for value in refused:
        with pytest.raises(InvalidArgument, match="too far out"):
            policy.act([0, value])


def test_an_export_records_declared_bounds_and_the_discrete_values_that_were_seen(tmp_path, cli):
    price = Box(shape=(1,), low=(0,), high=(np.inf,))
    space = Composite(parts=(price, Discrete(n=20, start=-3)), keys=("price", "shelf"))
    known_models.table(spaces=(space, Discrete(n=3))).write(tmp_path / "m")
    policy = load(tmp_path / "m")
    marks = policy.act_batch([[0, shelf] for shelf in range(-3, 17)]).extrapolated
    assert marks.tolist() == [not 0 <= shelf <= 9 for shelf in range(-3, 17)]
    assert "never saw" in cli("act", tmp_path / "m", "--observation", "0,12").stderr
    with pytest.raises(InvalidArgument, match=r"\['price'\]\[0\]: got -10.* declares 0 to inf"):
        policy.act([-10, 0])


def test_the_trained_range_holds_what_replay_has_since_dropped():
    class Calming(Steady):
        def step(self, action):
            _, *rest = super().step(action)
            return np.float32([500 if self.total_steps < 9 else 1]), *rest

    given = {"steps": 1600, "envs": 4, "replay_size": 1024, "hidden": 16, "atoms": 11}
    with opened("c51", Calming, **given) as training:
        list(training.rounds())
        assert training.loop.replay.contents().observation.max() == 1
        assert not LocalPolicy(training.bundle(), "m", "1").act([250]).extrapolated
