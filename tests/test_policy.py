"""Each of these holds for `load()` and for `Client` alike."""

import numpy as np
import pytest

from tailwise import ChanceAbove, CVaR, InvalidArgument, Mean, MeanVariance, UpperCVaR, VaR
from tailwise.errors import ResourceExhausted
from tailwise.inputs import MAX_ROWS
from tailwise.spaces import Box, Discrete

ANSWERS = [
    (Mean(), 2, 5),
    (CVaR(0.5), 0, 1),
    (CVaR(0.8), 1, 1.5),
    (CVaR(worst=0.95), 2, 4 / 0.95),
    (VaR(0.5), 0, 1),
    (VaR(0.51), 2, 20),
    (MeanVariance(0.1), 1, 1.6),
    (UpperCVaR(0.9), 2, 20),
    (ChanceAbove(0), 0, 1),
    ("cvar:0.1", 0, 1),
]


@pytest.mark.parametrize(("objective", "action", "score"), ANSWERS)
def test_the_objective_picks_the_action(open_policy, objective, action, score):
    decision = open_policy("table").act([0, 0], objective)
    assert (decision.action, decision.score) == (action, pytest.approx(score))
    assert decision.distribution.score(objective) == pytest.approx(score)
    assert (decision.model, decision.version, decision.discount) == ("table", "10", 1)
    assert decision.alternatives == ()


@pytest.mark.parametrize("threshold", [-99, 2, 99])
def test_ties_go_to_the_higher_mean(open_policy, threshold):
    assert open_policy("table").act([0, 0], ChanceAbove(threshold)).action == 2


def test_a_mask_holds_for_the_action_and_the_alternatives(open_policy):
    decision = open_policy("table").act([3, 0], action_mask=[1, 1, 0], with_alternatives=True)
    assert decision.action == 1
    assert [(other.action, other.score) for other in decision.alternatives] == [(0, 4), (1, 5)]
    assert decision.distribution.values.tolist() == [-7, 3, 4, 7, 23]
    assert decision.distribution.probabilities.tolist() == [0, 0.5, 0, 0.5, 0]


def test_continuous_actions_come_in_their_shape_and_once_each(open_policy):
    policy = open_policy("dial")
    decision = policy.act(-1, CVaR(0.1), with_alternatives=True)
    assert decision.action.tolist() == [[-1], [0]]
    assert [other.score for other in decision.alternatives] == [1, 0, -10]
    batch = policy.act_batch([2, 1], [Mean(), MeanVariance(0.1)])
    assert batch.actions.tolist() == [[[2], [2]], [[1], [1]]]
    assert batch.values.shape == batch.probabilities.shape == (2, 5)


def test_a_batch_of_many_parts_agrees_with_single_calls(open_policy):
    rng, policy, rows = np.random.default_rng(0), open_policy("table"), 15_000
    observations = rng.integers(-5, 5, (rows, 2))
    objectives = [ANSWERS[index][0] for index in rng.integers(len(ANSWERS), size=rows)]
    masks = rng.random((rows, 3)) < 0.5
    masks[np.arange(rows), rng.integers(3, size=rows)] = True
    batch = policy.act_batch(observations, objectives, action_masks=masks)
    assert len(batch) == rows
    for row in range(0, rows, 97):
        single = policy.act(observations[row], objectives[row], action_mask=masks[row])
        assert (batch[row].action, batch[row].score) == (single.action, pytest.approx(single.score))
        assert (batch[row].distribution.values == single.distribution.values).all()
        assert (batch[row].distribution.probabilities == single.distribution.probabilities).all()


def test_describe(open_policy):
    table, dial = open_policy("table").describe(), open_policy("dial").describe()
    assert table.observation_space == Box(shape=(2,), low=(0, 0), high=(9, 9))
    assert (table.action_space, table.atoms) == (Discrete(n=3), 5)
    assert (dial.observation_space, dial.discount) == (Discrete(n=4, start=-1), 0.9)
    assert "chance-above" in dial.objectives


@pytest.mark.parametrize(
    ("model", "observation", "mask", "message"),
    [
        ("table", [0], None, "observation: got 1 values, want 2"),
        ("table", [[0], [0]], None, r"observation: got shape \(2, 1\), want 2"),
        ("table", [0, np.nan], None, r"observation\[1\]: got nan, want a finite"),
        ("table", {"a": 1}, None, "observation: got {'a': 1}, want numbers"),
        ("dial", 3, None, "got 3, want a whole number from -1 to 2"),
        ("dial", 0.5, None, "got 0.5, want a whole number"),
        ("table", [0, 0], [0, 0, 0], "action_mask: got all false"),
        ("table", [0, 0], [1, 1], "action_mask: got 2 flags, want 3"),
        ("table", [0, 0], [0, 1, 2], "action_mask: got 2, want true or false"),
        ("dial", 0, [1], "action_mask: got 1 flags, want none"),
    ],
)
def test_bad_input_is_named(open_policy, model, observation, mask, message):
    with pytest.raises(InvalidArgument, match=message):
        open_policy(model).act(observation, action_mask=mask)


@pytest.mark.parametrize(
    ("observations", "objectives", "masks", "message"),
    [
        (np.zeros((2, 3)), "mean", None, r"got shape \(2, 3\), want .* rows of 2"),
        ([], "mean", None, "one or more rows"),
        ([[0, 0], [np.inf, 0]], "mean", None, "row 1, value 0: got inf"),
        (np.zeros((3, 2)), ["mean"] * 2, None, "objectives: got 2, want"),
        (np.zeros((2, 2)), ["mean", "cvar:7"], None, "objectives, row 1"),
        (np.zeros((2, 2)), "mean", [[1, 0, 0], [0, 0, 0]], "action_masks, row 1"),
        (np.zeros((2, 2)), "mean", np.ones((3, 2)), r"action_masks: got shape \(3, 2\)"),
    ],
)
def test_a_bad_batch_is_named(open_policy, observations, objectives, masks, message):
    with pytest.raises(InvalidArgument, match=message):
        open_policy("table").act_batch(observations, objectives, action_masks=masks)


def test_the_row_limit_is_usable_and_enforced(open_policy):
    assert len(open_policy("table").act_batch(np.zeros((MAX_ROWS, 2)))) == MAX_ROWS
    with pytest.raises(ResourceExhausted, match="100,001 rows"):
        open_policy("table").act_batch(np.zeros((MAX_ROWS + 1, 2)))
