"""Ordinary ways to write an environment, in every way of stepping its copies."""

from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit, TransformObservation

from tailwise import Mean, TailwiseError
from tailwise.errors import InvalidArgument
from tailwise.policy import LocalPolicy
from tailwise_training.environments import Source, open_envs
from tailwise_training.evaluation.play import play
from tailwise_training.evaluation.sampling import Sampler
from tailwise_training.replay import Transitions
from tests.environments import Ledger, Shutters, Steady
from tests.test_collecting import collected, kinds, kinds_of_rows
from tests.training import mostly_long, opened

QUICK = {"steps": 2400, "envs": 8, "batch_size": 32, "hidden": 16, "atoms": 21}
QUICK |= {"warmup": 100, "learning_rate": 0.01}


def steps_of(source, vector="serial", rounds=9):
    source = source if isinstance(source, Source) else Source.given(source, {}, None)
    with open_envs(source, 3, vector=vector) as envs:
        return Transitions.joined([each.learnable() for each in collected(envs, rounds)])


def in_own_processes(make, mode):
    def copying():
        """Gymnasium's worker would let a reset overwrite the final observation."""
        return TransformObservation(make(), deepcopy, None)

    return Source.given(
        lambda: AsyncVectorEnv([copying] * 2, autoreset_mode=mode), {}, None
    ), "serial"


def check_shutters(steps):
    """The state is the first number of an observation."""
    goes_on, doors = steps.discount > 0, torch.arange(3)
    assert (steps.mask == (doors != steps.observation[:, :1] % 3)).all()
    assert (steps.next_mask == (doors != steps.next_observation[:, :1] % 3))[goes_on].all()
    assert steps.mask.gather(1, steps.action[:, None]).all()


@pytest.mark.parametrize("ending", mostly_long(["terminated", "truncated"], ["truncated"]))
@pytest.mark.parametrize("told_by", ["method", "observation"])
def test_each_state_has_its_own_mask_however_it_is_told(told_by, ending):
    def make():
        return TimeLimit(Shutters([told_by], ending), 5)

    sources = [*kinds(make), *(in_own_processes(make, mode) for mode in AutoresetMode)]
    if (told_by, ending) == ("method", "truncated"):
        with pytest.raises(InvalidArgument, match="an autoreset mode other than SAME_STEP"):
            steps_of(*sources.pop(5 + list(AutoresetMode).index(AutoresetMode.SAME_STEP)))
    for source in sources:
        check_shutters(steps_of(*source))


class AllShutters(VectorWrapper):
    def action_masks(self):
        return np.array(self.env.get_attr("open"))


def test_a_vector_environment_may_give_all_its_masks_at_once():
    check_shutters(steps_of(lambda: AllShutters(SyncVectorEnv([partial(Shutters, [])] * 3))))


class ThreeRules(gymnasium.Env):
    observation_space, action_space = Dict(action_mask=Box(0, 1, (4,))), Discrete(4)

    def __init__(self, in_view=(0, 1, 1, 1)):
        self.seen = {"action_mask": np.float32(in_view)}

    def action_masks(self):
        return [True, False, True, True]

    def reset(self, *, seed=None, options=None):
        return self.seen, {"action_mask": np.int8([1, 1, 1, 0])}

    def step(self, action):
        return None, float(action), True, False, {}


def test_an_action_must_be_allowed_by_every_mask():
    for source in kinds(ThreeRules):
        assert steps_of(*source).mask.unique(dim=0).tolist() == [[False, False, True, False]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Steady(observations=Dict(action_mask=MultiBinary(3))), "must hold 2 flags"),
        (lambda: ThreeRules([0.5, 1, 1, 1]), r"gave observation\['action_mask'\] as"),
        (type("Short", (Steady,), {"action_masks": lambda _: [1]}), r"gave action_masks\(\) as"),
        (lambda: Steady(actions=Tuple([Discrete(2), Box(0, 1)])), "whole numbers only"),
        (lambda: Steady(actions=Box(-np.inf, np.inf, (1,), int)), "past the limit of 4,096"),
    ],
)
def test_a_wrong_mask_or_space_of_actions_is_named(make, message):
    with pytest.raises(InvalidArgument, match=message):
        steps_of(make)


@pytest.mark.parametrize("told_by", mostly_long(["method", "observation"], ["observation"]))
def test_a_forecast_and_an_evaluation_count_on_open_doors_only(told_by):
    with opened("c51", partial(Shutters, [told_by]), gamma=1, **QUICK) as training:
        list(training.rounds())
        policy = LocalPolicy(bundle := training.bundle(), "", "")
        played = Sampler(policy, training.collector.envs).sample(Mean(), "decision", range(400))
    assert played.forecast.mean == pytest.approx(16 / 3, abs=0.15)
    assert played.returns.mean() == pytest.approx(16 / 3, abs=0.1)
    assert (bundle.masks is None) == (told_by == "observation")
    if told_by == "method":
        assert policy.act(5).action == 1
    else:
        source = Source.given(lambda: TimeLimit(ShutsAll(["observation"]), 1), {}, None)
        with open_envs(source, 4) as envs:
            cut = Sampler(policy, envs).sample(Mean(), "decision", range(8))
        assert (cut.returns > cut.played).all()


class ShutsAll(Shutters):
    def step(self, action):
        stepped = super().step(action)
        self.open[:] = 0
        return stepped


@pytest.mark.parametrize("scaled", [False, True])
def test_a_table_with_three_axes_is_learnt(scaled, capsys):
    with opened("c51", partial(Ledger, scaled), **QUICK | {"steps": 1200}) as training:
        list(training.rounds())
        network = training.agent.served()

        def choose(turn):
            return network.for_mean(torch.tensor(turn.seen.observations).float()).numpy()

        games = [play(choose, training.collector.envs, range(s, s + 8), 1) for s in range(0, 80, 8)]
    assert np.mean([game.totals for game in games]) == 1
    assert "Torso: dense." in capsys.readouterr().err


class EndsBadly(Steady):
    def __init__(self, last, ending="terminated", observations=None):
        super().__init__(ending, observations=observations)
        self.last = last

    def reset(self, *, seed=None, options=None):
        return self.shown(super().reset(seed=seed)[0]), {}

    def step(self, action):
        observation, *rest = super().step(action)
        return self.last if self.steps == 3 else self.shown(observation), *rest

    def shown(self, observation):
        return int(observation[0]) if self.observation_space.shape == () else observation


@pytest.mark.parametrize(
    ("last", "space"),
    [([], None), (None, None), (np.float32([np.nan]), None), (None, Discrete(3)), (3, Discrete(3))],
)
def test_the_last_observation_may_be_anything_after_termination_but_not_at_a_cut(last, space):
    for source in kinds(partial(EndsBadly, last, observations=space)):
        steps = steps_of(*source)
        assert {row[:3] for row in kinds_of_rows(steps)} == {(0, 1, 0.5), (1, 1, 0.5), (2, 1, 0)}
        assert steps.next_observation.isfinite().all()
    with pytest.raises(TailwiseError, match="observation"):
        steps_of(partial(EndsBadly, last, "truncated", space))


class Dials(Steady):
    """Pays the sum of its action's numbers, in Gymnasium's order, each by its place."""

    def __init__(self, actions, mask=None):
        super().__init__(actions=actions)
        self.action_masks = lambda: mask

    def step(self, action):
        assert self.action_space.contains(action)
        observation, _, *rest = super().step(action)
        numbers = numbers_in(action)
        return observation, float(np.dot(numbers, 10 ** np.arange(len(numbers)))), *rest


def numbers_in(action):
    if isinstance(action, dict | tuple):
        parts = action.values() if isinstance(action, dict) else action
        return np.concatenate(list(map(numbers_in, parts)))
    return np.ravel(action)


@pytest.mark.filterwarnings("ignore:.*Casting input x")
@pytest.mark.parametrize(
    ("actions", "mask", "paid"),
    [
        (Box(-1, 1, (1,), np.int64), None, {-1, 0, 1}),
        (Box(2, 3, (), np.int8), None, {2, 3}),
        (Box(0, 1, (2, 1), bool), None, {0, 1, 10, 11}),
        (Tuple([Discrete(2), Discrete(2, start=4)]), None, {40, 41, 50, 51}),
        (
            Dict(a=Discrete(2), b=Tuple([MultiDiscrete([2, 3])])),
            {"b": ((np.int8([1, 1]), np.int8([0, 0, 1])),), "a": np.int8([0, 1])},
            {201, 211},
        ),
    ],
)
def test_whole_numbers_in_any_form_are_discrete_actions(actions, mask, paid):
    for source in list(kinds(partial(Dials, actions, mask)))[:3]:
        assert set(steps_of(*source, rounds=20).reward.tolist()) == paid


class Differentiable(Steady):
    def __init__(self):
        super().__init__(observations=Dict(level=Box(0, 3, (1,))))
        self.weight = torch.ones(1, requires_grad=True)

    def reset(self, *, seed=None, options=None):
        return {"level": self.weight * torch.from_numpy(super().reset(seed=seed)[0])}, {}

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return {"level": self.weight * torch.from_numpy(observation)}, self.weight * reward, *rest


def test_tensors_may_require_grad():
    for source in kinds(Differentiable):
        assert kinds_of_rows(steps_of(*source)) == {(0, 1, 0.5, 1), (1, 1, 0.5, 2), (2, 1, 0, 3)}


@pytest.mark.parametrize(("vector", "wrapped"), [("serial", False), ("processes", True)])
@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": lambda self, action: ([0], 0, False, {})}, "`step` returns four values"),
        ({"reset": lambda self: [0]}, "`reset` does not take `seed`"),
        ({"reset": lambda self, seed=None, options=None: [0]}, "`reset` returns no info"),
        ({"reset": lambda self, **_: np.zeros(2)}, "`reset` returns no info"),
    ],
)
def test_the_old_gym_api_is_named(methods, message, wrapped, vector, recwarn):
    def make():
        env = type("Old", (Steady,), methods)()
        return TransformObservation(TimeLimit(env, 9), np.abs, None) if wrapped else env

    with pytest.raises(InvalidArgument, match=f"old gym API: {message}"):
        steps_of(make, vector)
    assert not [warning for warning in recwarn if "Traceback" in str(warning.message)]


def test_a_class_of_the_old_gym_package_is_named():
    old = type("Own", (type("Env", (), {"__module__": "gym.core"}),), {})
    with pytest.raises(InvalidArgument, match=r"old gym API\. Make it a subclass"):
        steps_of(old, "serial")
