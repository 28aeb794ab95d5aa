"""From copies of an environment, of every kind, to replay."""

import os
import signal
import tracemalloc
from dataclasses import replace
from functools import cache, partial

import gymnasium
import numpy as np
import pytest
import torch
from benchmarks.processes import ROOT
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, TimeLimit

import tailwise.spaces
from tailwise import load
from tailwise.errors import FailedPrecondition, InvalidArgument
from tailwise.policy import LocalPolicy
from tailwise.recipes import Wrapper
from tailwise_training.collector import Collector
from tailwise_training.environments import Source, open_envs
from tailwise_training.evaluation.play import play
from tailwise_training.exploration import Wanderer
from tailwise_training.images import images_in
from tailwise_training.replay import Replay, Transitions
from tailwise_training.settings import GreedySettings
from tailwise_training.walks import walks_to_end
from tests import environments
from tests.environments import Locked, Steady
from tests.training import opened


def vector_of(make, mode):
    return lambda: SyncVectorEnv([make] * 3, autoreset_mode=mode)


def kinds(make):
    yield Source.given(make, {}, None), "serial"
    yield Source.given(make, {}, None), "processes"
    for mode in AutoresetMode:
        yield Source.given(vector_of(make, mode), {}, None), "serial"


def collected(envs, rounds):
    settings = GreedySettings(envs=envs.count, gamma=0.5)
    collector, wanderer = Collector(envs, settings), Wanderer(envs.action_space, settings)
    return [
        collector.step(wanderer.mix(None, collector.masks, collector.ages, 0))
        for _ in range(rounds)
    ]


def kinds_of_rows(batch):
    columns = batch.observation[:, 0], batch.reward, batch.discount, batch.next_observation[:, 0]
    return set(map(tuple, torch.stack(columns, 1).tolist()))


@pytest.mark.parametrize(("source", "vector"), list(kinds(partial(Steady, "truncated"))))
def test_every_kind_of_copies_gives_only_true_transitions(source, vector):
    with open_envs(source, 3, vector=vector) as envs:
        rounds = collected(envs, 12)
    steps = Transitions.joined([each.learnable() for each in rounds])
    assert kinds_of_rows(steps) == {(0, 1, 0.5, 1), (1, 1, 0.5, 2), (2, 1, 0.5, 3)}
    assert kinds_of_rows(walks_to_end(rounds)) == {
        (0, 1.75, 0.125, 3),
        (1, 1.5, 0.25, 3),
        (2, 1, 0.5, 3),
    }


@pytest.mark.parametrize(("source", "vector"), list(kinds(Locked)))
def test_every_kind_of_copies_gives_each_states_own_mask_and_plays_by_it(source, vector):
    with open_envs(source, 3, vector=vector) as envs:
        steps = Transitions.joined([each.learnable() for each in collected(envs, 12)])
        games = play(lambda turn: turn.seen.masks.argmax(1), envs, [0, 1], 1)
    assert (steps.mask[:, 3] == (steps.observation[:, 0] == 0)).all()
    assert (steps.next_mask[:, 3] == (steps.discount == 0)).all()
    assert games.totals.tolist() == [21, 21]


@pytest.mark.parametrize("vector", ["native", "processes"])
def test_a_run_takes_gymnasiums_vector_environments(vector):
    given = {"steps": 400, "envs": 3, "batch_size": 16, "evaluations": 1, "evaluation_episodes": 4}
    with opened("c51", "CartPole-v1", vector=vector, **given) as training:
        list(training.rounds())
    held = training.loop.replay.contents()
    assert (held.reward == 1).all()
    moved = held.next_observation[:, 0] - held.observation[:, 0]
    torch.testing.assert_close(moved, 0.02 * held.observation[:, 1])


class Static(gymnasium.Env):
    action_space = Discrete(2)

    def __init__(self, shape):
        self.observation_space = Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        frame = self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
        return frame, 0, self.np_random.random() < 0.02, False, {}


@pytest.mark.parametrize("shape", [(60, 50), (40, 25, 3)])
def test_replay_gives_images_back_whole_and_holds_each_frame_once(shape):
    def make():
        return gymnasium.wrappers.FrameStackObservation(Static(shape), 4)

    with open_envs(Source.given(make, {}, None), 4) as envs:
        rounds = [each.transitions for each in collected(envs, 150)]
        replay = Replay(199, rounds[0], torch.device("cpu"), images_in(envs.observation_space))
    tracemalloc.start()
    held = []
    for transitions in rounds:
        replay.add(transitions)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # Whole observations, before and after, would take 8 times a frame.
    assert max(held) < 1.4 * 199 * 3000
    assert held[-1] < 1.05 * held[70]
    wanted = Transitions.joined(rounds).select(slice(-199, None))
    torch.testing.assert_close(
        replay.select(torch.arange(401, 600) % 199).tensors(), wanted.tensors()
    )


def test_held_random_actions_keep_epsilons_share_and_spare_short_episodes():
    settings = GreedySettings(envs=30, epsilon=0.2)
    wanderer, own = Wanderer(tailwise.spaces.Discrete(n=1000), settings), torch.full((30,), -1)
    for age, least, most in (100, 0.4, 0.8), (3, 0, 0.01):
        taken = np.array([wanderer.mix(own, None, np.full(30, age), 1) for _ in range(2000)])
        assert (taken >= 0).mean() == pytest.approx(0.2, abs=0.015)
        assert least <= (taken[1:] == taken[:-1])[taken[1:] >= 0].mean() <= most


def test_the_export_is_the_best_network_that_was_played_and_not_the_last():
    given = {"steps": 1600, "batch_size": 64, "evaluations": 2, "evaluation_episodes": 32}
    with opened("c51", "tests.environments:Match-v0", **given) as training:
        reports = []
        for _ in training.rounds(lambda steps, metrics, _: reports.append(metrics)):
            if training.loop.done == training.loop.rounds - 1:
                training.agent.critic.online.head.weight.data.neg_()
        bundle = training.bundle(lambda steps, metrics, _: reports.append(metrics))
    early, last = (each["evaluation_return"] for each in reports if "evaluation_return" in each)
    assert (early, reports[-1]) == (1, {"exported_step": 1200})
    assert last < 0.5
    assert LocalPolicy(bundle, "", "").act_batch([-1, 0, 1]).actions.tolist() == [9, 10, 11]


def test_copies_in_processes_draw_apart_and_outlive_a_signal_to_their_group():
    def noisy():
        return gymnasium.wrappers.TransformReward(Steady(), lambda _: np.random.normal())  # noqa: NPY002

    with open_envs(Source.given(noisy, {}, None), 3, vector="processes") as envs:
        envs.reset([5])
        for worker in envs.members[0].processes:
            os.kill(worker.pid, signal.SIGTERM)
        assert len(set(envs.step(np.zeros(3, int), np.arange(3)).rewards)) == 3


@pytest.mark.parametrize(
    ("make", "given", "message"),
    [
        (cache(vector_of(Steady, AutoresetMode.NEXT_STEP)), {"evaluations": 1}, "same environment"),
        (cache(Steady), {"evaluations": 1, "envs": 1}, "same environment"),
        (lambda: TimeLimit(gymnasium.make("Acrobot-v1"), 999), {"horizon": 501}, "episodes at 500"),
        (lambda: type("Own", (NormalizeObservation,), {})(Steady()), {}, "running statistics"),
        (lambda: TimeLimit(Steady(), 2), {"horizon": 3}, "cuts its episodes at 2"),
        (
            lambda: AsyncVectorEnv([lambda: NormalizeObservation(Steady())]),
            {},
            "running statistics",
        ),
    ],
)
def test_a_function_that_would_mislead_training_is_refused(make, given, message):
    with pytest.raises(InvalidArgument, match=message), opened("c51", make, **given):
        pass


def test_another_name_for_a_models_environment_keeps_its_arguments_and_imports_nothing_else():
    policy = load(ROOT / "models" / "route")

    def rebuilt(source, other):
        update = {"environment": source.id, "recipe": source.recipe}
        origin = policy.manifest.origin.model_copy(update=update)
        policy.manifest = policy.manifest.model_copy(update={"origin": origin})
        return Source.of(policy, other)

    bound = Source.given(partial(Steady, ending="never"), {}, None)
    assert (
        rebuilt(replace(bound, id="__main__:Steady"), "tests.environments:Steady").make().ending
        == "never"
    )
    assert Source.given(partial(Steady, ending=("never",)), {}, None).id.endswith("Steady(...)")
    lake = Source.given("FrozenLake-v1", {"map_name": "8x8"}, None)
    assert rebuilt(lake, "gymnasium:FrozenLake-v1").make().observation_space.n == 64
    for other in "CartPole-v1", "Acrobot-v1":
        with pytest.raises(FailedPrecondition, match="no module is imported"):
            rebuilt(Source.given("CartPole-v1", {}, (Wrapper(name="this:Zen"),)), other)


def test_a_users_class_is_not_taken_for_a_registered_one_of_its_name(monkeypatch):
    for name in "CartPole", "Inventory":
        monkeypatch.setattr(environments, name, Steady, raising=False)
        assert isinstance(Source.given(f"tests.environments:{name}", {}, None).make(), Steady)
    assert not Source.given("tests.environments:Steady", {}, None).recipe.factory
