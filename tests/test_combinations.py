"""Masks, a horizon, a plan, each kind of space and each agent, together and through a server."""

from itertools import product
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from benchmarks.processes import serving
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from tailwise import Client, CVaR, EpisodeStep, load
from tailwise_training.kinds import KINDS
from tests.training import opened

STEPS = 3
TINY = {"steps": 800, "envs": 4, "warmup": 100, "hidden": 16, "atoms": 11, "batch_size": 32}
ACTIONS = {"Discrete": Discrete(3), "MultiDiscrete": MultiDiscrete([3, 2]), "Box": Box(0, 2, (1,))}


class Case(NamedTuple):
    agent: str
    actions: str
    observations: str
    masks: str | None
    horizon: bool
    plan: bool


class Doors(gymnasium.Env):
    """One of three doors is shut at each step. Under a horizon it never ends by itself."""

    def __init__(self, case):
        self.case, self.action_space = case, ACTIONS[case.actions]
        self.flags = 5 if case.actions == "MultiDiscrete" else 3
        parts = {"shut": Discrete(3), "noise": Box(0, 1, (2,))}
        if case.masks == "observation":
            parts["action_mask"] = Box(0, 1, (self.flags,), np.int8)
        self.observation_space = Dict(parts) if case.observations == "Dict" else Box(0, 2, (1,))
        if case.masks == "method":
            self.action_masks = self.allowed

    def allowed(self):
        return (np.arange(self.flags) != self.shut).astype(np.int8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw()

    def step(self, action):
        assert self.action_space.contains(action)
        door = np.ravel(action)[0]
        assert not self.case.masks or door != self.shut
        self.steps += 1
        observation, info = self.draw()
        over = self.steps == STEPS and not self.case.horizon
        return observation, float(door * self.np_random.integers(3)), over, False, info

    def draw(self):
        self.shut = int(self.np_random.integers(3))
        parts = {"shut": self.shut, "noise": self.np_random.random(2, np.float32)}
        if self.case.masks == "observation":
            parts["action_mask"] = self.allowed()
        observation = parts if self.case.observations == "Dict" else np.float32([self.shut])
        return observation, {"action_mask": self.allowed()} if self.case.masks == "info" else {}


QUICK = [
    Case("c51", "Discrete", "Box", "info", horizon=True, plan=True),
    Case("wq-dqn", "MultiDiscrete", "Dict", "observation", horizon=True, plan=True),
    Case("iqn", "Discrete", "Dict", "method", horizon=True, plan=False),
]


def every_case():
    """Each mix of masks, horizon, plan and spaces once, with the agents taken in turn."""
    yield Case("dpo", "Box", "Dict", None, horizon=True, plan=True)
    for actions in ACTIONS:
        box = actions == "Box"
        agents = [
            name for name, kind in KINDS.items() if (kind.for_box if box else kind.for_choices)
        ]
        masks = [None] if box else [None, "info", "method", "observation"]
        mixes = product(["Box", "Dict"], masks, [False, True], [False, True])
        possible = (mix for mix in mixes if mix[:2] != ("Box", "observation"))
        for turn, mix in enumerate(possible):
            yield Case(agents[(turn + turn // len(agents)) % len(agents)], actions, *mix)


CASES = QUICK + [pytest.param(case, marks=pytest.mark.long) for case in every_case()]


def play(policy, case, seed, in_episode, send_mask):
    """The scores. The environment itself refuses a forbidden action."""
    env, scores, token, reward = Doors(case), [], b"", None
    observation, _ = env.reset(seed=seed)
    for step in range(STEPS):
        mask = env.allowed() if send_mask else None
        at = EpisodeStep(token, reward) if in_episode else None
        count = None if in_episode else step
        one = policy.act(observation, CVaR(0.3), action_mask=mask, episode=at, step=count)
        batch = policy.act_batch(
            [observation] * 2,
            CVaR(0.3),
            action_masks=[mask] * 2 if send_mask else None,
            episodes=at and [at] * 2,
            steps=count,
        )
        assert batch.scores == pytest.approx([one.score] * 2, abs=1e-3)
        token = one.progress.token if in_episode else b""
        observation, reward, *_ = env.step(one.action)
        scores.append(one.score)
    return scores


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_features_work_together_through_a_server(case, tmp_path):
    given = TINY | {"gamma": 1, "horizon": STEPS if case.horizon else None}
    with opened(case.agent, lambda: Doors(case), episode_risk=case.plan, **given) as training:
        list(training.rounds())
        bundle = training.evaluated(training.bundle())
    bundle.write(tmp_path / "doors" / "1")
    with serving(tmp_path) as server, Client(server.address) as client:
        assert client.policy().describe().masked == bool(case.masks)
        ways = product(range(4), {False, case.plan}, {False, bool(case.masks)})
        for way in ways:
            served = play(client.policy(), case, *way)
            assert served == pytest.approx(play(load(tmp_path), case, *way), abs=1e-3)
