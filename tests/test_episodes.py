"""The contract of episodes, on the shipped models, in-process and over a socket."""

import json
import math
import shutil
import struct
import zlib

import grpc
import numpy as np
import pytest
from benchmarks.processes import ROOT, serving

from tailwise import (
    ChanceAbove,
    Client,
    CVaR,
    EpisodeStep,
    FailedPrecondition,
    InvalidArgument,
    Mean,
    MeanVariance,
    UpperCVaR,
    VaR,
    load,
    wire,
)
from tailwise.tokens import Standing, Tokens
from tailwise.units import Units
from tailwise.v1 import policy_pb2 as pb
from tailwise.v1.policy_pb2_grpc import PolicyServiceStub
from tailwise_training.tasks.solver import episode_returns
from tailwise_training.tasks.tabular import TABULAR_TASKS

TAIL = CVaR(0.1)
OBJECTIVES = [Mean(), TAIL, VaR(0.2), MeanVariance(0.05), ChanceAbove(30)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = shutil.copytree(ROOT / "models", tmp_path_factory.mktemp("episodes") / "models")
    shutil.copytree(ROOT / "tests/stored/format-1", folder / "plain" / "1")
    shutil.copytree(ROOT / "tests/stored/format-2", folder / "timed" / "1")
    return folder


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield PolicyServiceStub(channel)


@pytest.fixture
def policy(open_policy):
    return open_policy("inventory")


def first_token(policy, objective=TAIL):
    return policy.episode(objective).act([0, 0]).progress.token


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_a_score_is_of_all_that_was_earned_and_all_that_will_be(policy, objective):
    episode = policy.episode(objective)
    assert episode.act([0, 0]).progress[1:] == (0, 1, 0)
    episode.act([1, 2], 5)
    decision = episode.act([2, 0], np.float32([-1.5]), with_alternatives=True)
    assert decision.progress[1:] == (3.5, 1, 2)
    assert [other.action for other in decision.alternatives] == list(range(7))
    for option in decision, *decision.alternatives:
        values, probabilities = option.distribution.values, option.distribution.probabilities
        assert (np.diff(values) > 0).all()
        assert probabilities.sum() == pytest.approx(1, abs=1e-5)
        whole = 3.5 + values.astype(float), probabilities.astype(float)
        assert option.score == pytest.approx(objective.score(*whole))


@pytest.mark.parametrize("objective", [Mean(), CVaR(1), MeanVariance(0), MeanVariance(1e-300)])
def test_an_objective_that_is_the_mean_acts_as_a_single_decision_does(policy, objective):
    states = [[step, stock] for step in range(10) for stock in range(0, 11, 2)]
    planned = policy.act_batch(states, objective, episodes=[EpisodeStep()] * len(states))
    plain = policy.act_batch(states)
    assert planned.actions.tolist() == plain.actions.tolist()
    assert planned.scores == pytest.approx(plain.scores, abs=1e-3)


@pytest.mark.parametrize(
    "objective",
    [CVaR(5e-324), VaR(5e-324), VaR(1), MeanVariance(1e200), *map(ChanceAbove, (-1e308, 1e308))],
    ids=str,
)
@pytest.mark.parametrize("reward", [3e38, -3e38, 0])
def test_the_most_extreme_levels_and_rewards_give_finite_answers(policy, objective, reward):
    episode = policy.episode(objective)
    scores = [episode.act([0, 0]).score, *(episode.act([s, 0], reward).score for s in (1, 2, 3))]
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("reward", [-1e6, 1e6])
@pytest.mark.parametrize("objective", OBJECTIVES[1:], ids=str)
def test_a_target_far_off_the_grid_leaves_the_policy_earning(policy, objective, reward):
    step = EpisodeStep(first_token(policy, objective), reward)
    states = [[1, stock] for stock in range(11)]
    planned = policy.act_batch(states, objective, episodes=[step] * 11)
    assert planned.actions.tolist() == policy.act_batch(states).actions.tolist()


def test_a_batch_mixes_objectives_and_steps_and_answers_as_single_calls_do(policy):
    rng, rows = np.random.default_rng(0), 200
    asked = [OBJECTIVES[row % 5] for row in range(rows)]
    tokens = {objective: first_token(policy, objective) for objective in OBJECTIVES}
    steps = [
        EpisodeStep(tokens[objective], int(rng.integers(-9, 9))) if row % 3 else EpisodeStep()
        for row, objective in enumerate(asked)
    ]
    states, masks = rng.integers(0, 6, (rows, 2)), rng.random((rows, 7)) < 0.5
    masks[:, 3] = True
    batch = policy.act_batch(states, asked, episodes=steps, action_masks=masks)
    assert masks[np.arange(rows), batch.actions].all()
    for row in range(rows):
        alone = policy.act(states[row], asked[row], episode=steps[row], action_mask=masks[row])
        assert (alone.action, alone.progress[1:]) == (batch[row].action, batch[row].progress[1:])
        assert alone.score == pytest.approx(batch[row].score, abs=1e-3)


def test_a_first_step_sets_its_target_for_the_actions_that_are_allowed(open_policy):
    """Road 2 loses 18 one time in ten, and a third of those episodes must end under −48."""
    route = open_policy("route")
    free, forced = (route.episode(VaR(0.02)) for _ in range(2))
    assert free.act([0, 0]).score >= -48
    decision = forced.act([0, 0], action_mask=[0, 0, 1], with_alternatives=True)
    assert [other.action for other in decision.alternatives] == [decision.action] == [2]
    assert decision.score < -48
    assert forced.token != free.token


@pytest.mark.parametrize("objective", [CVaR(1e-4), VaR(1e-4), VaR(0.003), CVaR(0.01)], ids=str)
def test_the_smallest_tails_take_the_sure_road(models, objective):
    returns, _ = episode_returns(TABULAR_TASKS["Route"], load(models / "route"), objective)
    assert returns.min() == -48


@pytest.mark.parametrize("kind", [CVaR, VaR])
@pytest.mark.parametrize("level", [1e-4, 1e-5, 1e-9, 5e-324])
def test_a_tail_too_fine_to_learn_gets_the_most_careful_policy_that_was(models, kind, level):
    for name in "Inventory", "Route":
        task, policy = TABULAR_TASKS[name], load(models / name.lower())
        finest, asked = (episode_returns(task, policy, o) for o in (CVaR(0.005), kind(level)))
        assert np.array_equal(asked, finest)


def test_a_single_decision_that_ties_on_the_lowest_atom_is_not_left_to_the_mean(open_policy):
    route, asked = open_policy("route"), [CVaR(1e-12), VaR(1e-12), CVaR(0.005), Mean()]
    assert route.act_batch([[0, 0]] * 4, asked).actions.tolist() == [0, 0, 0, 2]
    assert route.act([0, 0], CVaR(1e-12)).action == 0


def test_a_threshold_just_under_a_return_counts_that_return(open_policy):
    """Eight sure steps of −6 make exactly −48."""
    route = open_policy("route")
    assert route.episode(ChanceAbove(-48.001)).act([0, 0]).score > 0.99
    last_step = [route.episode(ChanceAbove(z)).act([7, 0]).action for z in (-6.001, -6)]
    assert last_step == [0, 2]


def test_a_plan_that_promises_plainly_less_than_the_mean_gives_way_to_it(models, monkeypatch):
    policy = load(models / "route")
    run, asked = policy.runtime.run, [TAIL, MeanVariance(0.2), ChanceAbove(-48.5)]

    def opening_actions(critics_lead):
        monkeypatch.setattr(policy.runtime, "run", lambda x: [run(x)[0] + critics_lead, run(x)[1]])
        return policy.act_batch([[0, 0]] * 3, asked, episodes=[EpisodeStep()] * 3).actions.tolist()

    # The plan's CVaR leads by 12.5, and its mean-variance by 23. Only the mean takes road 2.
    assert [[a == 2 for a in opening_actions(lead)] for lead in (13, 18, 40)] == [
        [False, False, False],
        [True, False, False],
        [True, True, False],
    ]


def test_box_actions_are_planned_too(open_policy):
    peaks = open_policy("two-peaks")
    bold, careful = (peaks.episode(o).act([0, 0]) for o in (Mean(), CVaR(0.25)))
    assert [*bold.action, *careful.action] == pytest.approx([0.6, -0.6], abs=0.1)
    assert careful.score == pytest.approx(1, abs=0.15)


def test_a_token_works_on_another_server_and_on_another_version(client, tmp_path):
    token = first_token(client.policy("inventory"))
    wanted = client.policy("inventory").episode(TAIL, token=token).act([1, 2], 4)
    shutil.copytree(ROOT / "models/inventory/1", tmp_path / "inventory/1")
    # Other networks on another grid altogether.
    shutil.copytree(ROOT / "models/route/1", tmp_path / "inventory/2")
    with serving(tmp_path) as replica, Client(replica.address) as other:
        again, later = (
            other.policy(f"inventory/{version}").episode(TAIL, token=token).act([1, 2], 4)
            for version in (1, 2)
        )
    assert (again.action, again.score) == (wanted.action, wanted.score)
    assert again.progress == later.progress == wanted.progress


def test_every_damaged_token_is_refused(models):
    policy = load(models / "inventory")
    token = first_token(policy)
    number, size = int.from_bytes(token), len(token)
    flipped = [(number ^ 1 << bit).to_bytes(size) for bit in range(8 * size)]
    for damaged in *flipped, *(token[:n] for n in range(1, size)), token + b"\0", token * 1000:
        with pytest.raises(InvalidArgument, match="damaged"):
            policy.act([1, 0], TAIL, episode=EpisodeStep(damaged, 0))


@pytest.mark.parametrize("field", [1, 2, 3])
def test_a_token_with_a_right_checksum_and_impossible_contents_is_refused(policy, field):
    body = bytearray(first_token(policy)[:-4])
    struct.pack_into("<d", body, len(body) - 8 * field, math.nan)
    with pytest.raises(InvalidArgument, match="damaged"):
        policy.episode(TAIL, token=bytes(body) + struct.pack("<I", zlib.crc32(body))).act([1, 0], 0)


def test_a_token_belongs_to_one_model_objective_and_kind_of_return(policy, open_policy):
    step = EpisodeStep(first_token(policy), 0)
    with pytest.raises(InvalidArgument, match="not from route"):
        open_policy("route").act([1, 0], TAIL, episode=step)
    for other in CVaR(0.2), VaR(0.1), Mean():
        with pytest.raises(InvalidArgument, match=f"began with cvar:0.1, and this step .* {other}"):
            policy.act([1, 0], other, episode=step)
    for discount, horizon in (0.9, None), (1.0, 10):
        tokens = Tokens("inventory", discount, horizon, Units(b"", 1))
        token = tokens.issue(TAIL, Standing(target=0.0)).token
        with pytest.raises(InvalidArgument, match="Finish it on its own version"):
            policy.episode(TAIL, token=token).act([1, 0], 0)


@pytest.mark.parametrize("reward", [None, math.nan, math.inf, 1e39, "much", [1, 2], 10**400])
def test_a_bad_reward_is_refused_and_the_episode_goes_on(policy, reward):
    episode = policy.episode(TAIL)
    episode.act([0, 0])
    with pytest.raises(InvalidArgument, match=r"episode\.reward: got"):
        episode.act([1, 0], reward)
    assert episode.act([1, 0], 0).progress.step == 1


def test_other_mistakes_name_their_fix(policy, open_policy):
    with pytest.raises(InvalidArgument, match="a reward with no token"):
        policy.episode(TAIL).act([0, 0], 0)
    with pytest.raises(InvalidArgument, match="no expected utility"):
        policy.episode(UpperCVaR(0.9))
    with pytest.raises(InvalidArgument, match="episodes, row 1: objective: upper-cvar"):
        policy.act_batch([[0, 0]] * 2, [TAIL, UpperCVaR(0.9)], episodes=[EpisodeStep()] * 2)
    with pytest.raises(InvalidArgument, match="want a list of EpisodeStep"):
        policy.act_batch([[0, 0]] * 2, episodes=EpisodeStep())
    with pytest.raises(InvalidArgument, match="token of bytes"):
        policy.episode(TAIL, token="01ab").act([1, 0], 0)
    with pytest.raises(FailedPrecondition, match="without --no-episode-risk"):
        open_policy("plain").episode().act([0, 0])


def test_a_horizon_is_counted_by_an_episode_and_by_the_caller_otherwise(open_policy):
    timed = open_policy("timed")
    episode = timed.episode()
    first, second = episode.act([0, 0]), episode.act([1, 1], 0)
    with pytest.raises(InvalidArgument, match="all 2 steps of the model's horizon"):
        episode.act([2, 1], 0)
    alone = timed.act_batch([[0, 0], [1, 1]], steps=[0, 1])
    assert alone.scores == pytest.approx([first.score, second.score], abs=1e-3)
    assert timed.act([1, 1], step=1).score == pytest.approx(alone.scores[1])
    for step in None, -1, 2, 0.5:
        with pytest.raises(InvalidArgument, match=r"step: got .* from 0 to 1"):
            timed.act([0, 0], step=step)
    with pytest.raises(InvalidArgument, match="counts for itself"):
        timed.act([0, 0], episode=EpisodeStep(), step=0)


def test_a_description_holds_the_evaluation_that_ended_training(client, models):
    for name in "inventory", "timed", "plain":
        assert client.policy(name).describe() == load(models / name).describe()
    about = client.policy("inventory").describe()
    assert "upper-cvar" not in about.episode_objectives
    assert about.evaluation.trials[1].measures[0].gain.low > 0


def test_episodes_interleave_on_one_stream_and_a_bad_step_is_answered_in_place(stub):
    def request(**episode):
        asked = wire.encode_objective(TAIL)
        return pb.ActRequest(model="route", observation=[0, 0], objective=asked, episode=episode)

    first = stub.Act(request())
    token = first.progress.token
    steps = {"token": token, "reward": 0}, {"token": token}, {"reward": 0}, {}
    later, missing, stray, fresh = stub.ActStream(request(**step) for step in steps)
    assert (later.progress.step, later.progress.weight) == (1, 1)
    assert missing.error.code == stray.error.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]
    assert fresh == first


def test_the_command_line_steps_through_an_episode_and_describes_a_model(cli, models):
    words = "act", models / "route", "--objective", "cvar:0.1", "--observation"
    said = cli(*words, "0,0", "--episode").stdout
    assert "for cvar:0.1 over the episode" in said
    later = cli(*words, "1,0", "--reward", "-6", "--token", said.split()[-1], "--json")
    assert json.loads(later.stdout)["progress"]["earned"] == -6
    assert "want the hexadecimal token" in cli(*words, "1,0", "--token", "lost").stderr
    assert "cvar:0.1, whole episode" in cli("describe", models / "route").stdout
    assert "no evaluation" in cli("describe", models / "plain").stdout
