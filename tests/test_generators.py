"""An evaluation is a fair sample and can be repeated, whatever the environment draws from."""

import random
from functools import partial
from types import ModuleType, SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode

from tailwise import Mean
from tailwise.policy import LocalPolicy
from tailwise_training.environments import Source, open_envs
from tailwise_training.evaluation.sampling import Sampler
from tailwise_training.replay import Transitions
from tailwise_training.seeding import global_state
from tests import known_models
from tests.environments import Unseeded
from tests.test_checkpoints import SMALL, flat
from tests.test_collecting import collected, vector_of
from tests.training import opened

SHARED = np.random.default_rng(42)
HELPERS = ModuleType("helpers")
HELPERS.generator = np.random.default_rng(42)


class Lottery(gymnasium.Env):
    """Two steps. The first pays by the seed of `reset`, and the second what `draw` gives."""

    observation_space, action_space = Box(0, 1, (2,)), Discrete(3)

    def __init__(self, make_draw, by_seed=0):
        self.market, self.by_seed = SimpleNamespace(feeds=[make_draw()]), by_seed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first = True
        return [0, 0], {}

    def step(self, action):
        first, self.first = self.first, False
        paid = self.by_seed * self.np_random.integers(1000) if first else self.market.feeds[0]()
        return [0, 0], float(paid), not first, False, {}


def from_torch():
    generator = torch.Generator().manual_seed(42)
    return lambda: torch.rand(1, generator=generator, dtype=torch.float64)


def drawn_when_made():
    scale = np.random.uniform(0.999, 1)  # noqa: NPY002
    return lambda: scale * random.random()


def made_in_a_step():
    held = {}
    return lambda: held.setdefault("generator", np.random.default_rng(42)).random()


DRAWS = {
    "own numpy": lambda: np.random.default_rng(42).random,
    "own legacy": lambda: np.random.RandomState(42).random,
    "own legacy of PCG": lambda: np.random.RandomState(np.random.PCG64(42)).random,
    "own python": lambda: random.Random(42).random,
    "own torch": from_torch,
    "module's": lambda: lambda: SHARED.random(),
    "another module's": lambda: lambda: HELPERS.generator.random(),
    "global numpy": lambda: np.random.random,
    "global python": lambda: random.random,
    "global torch": lambda: partial(torch.rand, 1, dtype=torch.float64),
    "when made": drawn_when_made,
    "made in a step": made_in_a_step,
}


@pytest.fixture(scope="module")
def policy():
    return LocalPolicy(known_models.table(), "table", "1")


def totals(policy, make, seeds=range(200), copies=50, vector="serial"):
    with open_envs(Source.given(make, {}, None), copies, vector=vector) as envs:
        return Sampler(policy, envs).sample(Mean(), "decision", seeds).totals


def callers_state():
    return flat([global_state(torch.device("cpu")), SHARED.bit_generator.state])


@pytest.mark.parametrize("name", DRAWS)
def test_each_episode_has_draws_of_its_own_which_the_seed_fixes(policy, name):
    make = partial(Lottery, DRAWS[name], by_seed=1)
    before, first = callers_state(), totals(policy, make)
    assert len(set((first % 1).round(10))) == 200
    assert callers_state() == before
    for draw in SHARED.random, np.random.random, random.random, partial(torch.rand, 1):
        draw()
    assert (totals(policy, make) == first).all()
    assert not set(totals(policy, make, range(200, 250))) & set(first)


def test_an_environment_that_seeds_np_random_once_follows_the_seed(policy):
    played = totals(policy, Unseeded, range(1000), copies=500)
    assert played.mean() == pytest.approx(5, abs=1.5)
    assert (totals(policy, Unseeded, range(100, 200), copies=7) == played[100:200]).all()


@pytest.mark.parametrize("name", ["own numpy", "module's"])
def test_training_sees_no_draw_twice(name):
    make = partial(Lottery, DRAWS[name])
    stacked = vector_of(make, AutoresetMode.SAME_STEP)
    for env, vector in (make, "serial"), (make, "processes"), (stacked, "serial"):
        with open_envs(Source.given(env, {}, None), 3, vector=vector) as envs:
            rewards = Transitions.joined([each.learnable() for each in collected(envs, 20)]).reward
        assert len(rewards[rewards > 0].unique()) == 30


@pytest.mark.parametrize("name", ["module's", "global numpy", "global torch", "when made"])
def test_the_periodic_evaluation_leaves_training_as_it_would_be(name):
    def state(evaluations):
        given = SMALL | {"steps": 200, "evaluations": evaluations, "evaluation_episodes": 2}
        with opened("c51", partial(Lottery, DRAWS[name]), **given) as training:
            list(training.rounds())
            return flat(training.loop.state())

    assert state(0) == state(3)


@pytest.mark.parametrize("episodes", [30, 200])
def test_copies_that_walk_through_one_data_set_are_played_one_at_a_time(policy, episodes):
    played = totals(policy, partial(Lottery, lambda: iter(range(999)).__next__), range(episodes))
    assert len(set(played)) == len(played) == episodes


class Rewinds(Lottery):
    def __init__(self, own):
        super().__init__(lambda: lambda: (self.own if own else np.random).random())
        self.has_own = own

    def reset(self, *, seed=None, options=None):
        if self.has_own:
            self.own = np.random.RandomState(7)
        else:
            np.random.seed(7)  # noqa: NPY002
        return super().reset(seed=seed)


@pytest.mark.parametrize("own", [True, False])
def test_a_constant_seed_at_each_reset_makes_an_environment_deterministic(policy, own):
    played = totals(policy, partial(Rewinds, own), range(60))
    assert played.tolist() == [np.random.RandomState(7).random()] * 60
