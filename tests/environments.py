"""Tiny environments with one quirk each, as `tests.environments:NAME-v0`."""

import os
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.wrappers import TransformObservation

from tailwise_training.tasks.staged import Outcome
from tailwise_training.tasks.tabular import TabularEnv, TabularTask, route


class Steady(gymnasium.Env):
    """Pays 1 at each step, observes the step, and ends after three as it is told."""

    def __init__(self, ending="terminated", spoil=None, observations=None, actions=None):
        self.observation_space = observations or Box(0, 3, (1,))
        self.action_space = actions or Discrete(2)
        self.ending, self.spoil, self.total_steps = ending, spoil, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.total_steps += 1
        observation, reward = np.full(1, self.steps, np.float32), 1.0
        if self.total_steps == 90 and self.spoil:
            observation, reward = self.spoil(observation, reward)
        over = self.steps == 3
        endings = (over and self.ending in (one, "both") for one in ("terminated", "truncated"))
        return observation, reward, *endings, {}


class Forgetful(Steady):
    """Observes nothing, so only the kind of ending decides the return."""

    def step(self, action):
        observation, *rest = super().step(action)
        return 0 * observation, *rest


class Careless(gymnasium.Env):
    """Pays 1, then −1 for ever, and is truncated. It has habits that real environments have.

    It reuses its observation array, gives an array as reward, draws from numpy's global generator
    for an `info` of changing shape, and fails to close.
    """

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self):
        self.state = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.state[:] = self.steps = 0
        return self.state, {}

    def step(self, action):
        reward = 1 - 2 * self.state + np.random.normal(0, 0.01)  # noqa: NPY002
        self.state[:] = 1
        self.steps += 1
        info = {"orders": np.zeros(np.random.randint(1, 4))}  # noqa: NPY002
        return self.state, reward, False, self.steps == 2, info

    def close(self):
        raise OSError("already closed")


class MayStay(Forgetful):
    """Action 0 ends the episode, and action 1 goes on earning."""

    def step(self, action):
        return np.zeros(1, np.float32), float(action), action == 0, False, {}


class Treadmill(gymnasium.Env):
    """Action 1 costs 1, and it never terminates. What it observes is noise."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        return self.np_random.random(1, np.float32), -float(action), False, False, {}


class Match(gymnasium.Env):
    """Pays 1 for the action that is 10 more than the observation. Neither space starts at 0."""

    observation_space, action_space = Discrete(3, start=-1), Discrete(3, start=9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(-1, 2))
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.state, float(action == self.state + 10), True, False, {}


class Aim(gymnasium.Env):
    """Pays for nearness to a point, within uneven bounds, from a float64 matrix of inputs."""

    observation_space = Box(-np.inf, np.inf, (2, 2), np.float64)
    action_space = Box(np.float32([[-1], [100]]), np.float32([[0.1], [300]]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.full((2, 2), 7e5), {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = abs(action[0, 0] + 0.7) + abs(action[1, 0] - 250) / 200
        return np.zeros((2, 2)), -miss, True, False, {}


def late_jackpot(step, state, action):
    """Pays only for five right actions in a row, so returns outgrow those of the first steps."""
    return [Outcome(1, 100 * (state + action == 5), state + action)]


def tiers(step, state, action):
    """A tier is drawn once and pays 1,000 times itself at each step, give or take 1."""
    tiers = range(3) if step == 0 else [state]
    chance = 0.5 / len(tiers)
    return [Outcome(chance, 1000 * state + noise, tier) for tier in tiers for noise in (-1, 1)]


def mixed_stakes(step, state, action):
    """State 0 offers a sure 1, or −2 and 6 evenly. State 1 pays thousands, either way."""
    if step == 0:
        return [Outcome(0.5, 0, 0), Outcome(0.5, 0, 1)]
    if state == 1:
        return [Outcome(1 / 40, 100 * k + 37) for k in range(-20, 20)]
    return [Outcome(0.5, -2), Outcome(0.5, 6)] if action else [Outcome(1, 1)]


def table_game(step, state, action, disaster=0.5):
    """What the known model `table` forecasts."""
    bold = [Outcome(disaster, -10), Outcome(1 - disaster, 20)]
    return [[Outcome(1, 1)], [Outcome(0.5, 0), Outcome(0.5, 4)], bold][action]


def twins(step, state, action):
    """Actions 1 and 2 pay alike. Their outcomes differ in order, so no seed pairs them."""
    chances = {-10: 0.08, 0: 0.22, 1: 0.2, 4: 0.2, 20: 0.3}
    orders = [[1], [-10, 0, 1, 4, 20], [4, 20, -10, 0, 1]]
    return [Outcome(chances[paid] if action else 1, paid) for paid in orders[action]]


def rare_loss(step, state, action):
    """No seed pairs action 1 with the others."""
    return [Outcome(0.001, -10), Outcome(0.999, 20)][:: -1 if action == 1 else 1]


def tolled_route(step, state, road):
    """Route, where the two careful roads cost 10 more than a model of it has learnt."""
    return [o._replace(reward=o.reward - 10 * (road < 2)) for o in route(step, state, road)]


class Unseeded(TabularEnv):
    """Seeds itself once, and ignores the seed of `reset`."""

    def __init__(self):
        super().__init__(TabularTask(1, 1, 3, table_game))
        super().reset(seed=42)

    def reset(self, *, seed=None, options=None):
        return super().reset()


def detour(step, state, action):
    """Action 1 takes a gamble that worsens with time. Action 0 at every step earns a sure 1."""
    if state == 1:
        return [Outcome(1, 0, 1)]
    gamble = [Outcome(0.5, -4 - step, 1), Outcome(0.5, 12 - step, 1)]
    return gamble if action else [Outcome(1, step == 7)]


class Casino(gymnasium.Env):
    """It never ends. Action 0 pays −1, action 1 pays 1, and action 2 pays −2 or 6, evenly."""

    observation_space, action_space = Discrete(1), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, [-1, 1, 8 * self.np_random.integers(2) - 2][action], False, False, {}


class Depot(gymnasium.Env):
    """Each number of the action must answer another part of the observation. One step."""

    observation_space = Dict(
        bay=Discrete(3, start=5),
        camera=Box(0, 255, (8, 9, 2), np.uint8),
        panel=Tuple([MultiBinary(2), Box(0, 1, (1,), bool), Box(-1, 1, (1,), float)]),
        shelves=MultiDiscrete([4, 3], start=[-2, 0]),
    )
    action_space = MultiDiscrete([[3, 2], [2, 2]], start=[[-1, 0], [0, 7]])

    def __init__(self, masked=False):
        self.info = {"action_mask": np.int8([1, 1, 1, 1, 1, 1, 1, 0, 1])} if masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.integers
        camera, channel = np.zeros((8, 9, 2), np.uint8), draw(2)
        camera[2 + draw(4), 2 + draw(5), channel] = 200
        panel = draw(2, size=2, dtype=np.int8), draw(2, size=1) > 0, draw(2, size=1) - 0.5
        seen = {
            "shelves": draw([-2, 0], [2, 3]),
            "panel": panel,
            "camera": camera,
            "bay": draw(5, 8),
        }
        lit = panel[0][1] if panel[1][0] else panel[2][0] > 0
        self.right = np.array([[seen["bay"] - 6, channel], [lit, 7 + (seen["shelves"][0] == -1)]])
        self.seen = seen
        return seen, self.info

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, (action == self.right).sum(), True, False, {}


class Locked(gymnasium.Env):
    """Two steps. At the second, the actions pay a sure 1; −2 or 6, evenly; and 10.

    The last is then allowed half of the time, which the observation does not show. Action 3 pays
    20 at the first step, where it alone is allowed.
    """

    observation_space, action_space = Box(0, 2, (1,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = np.int8([0, 0, 0, 1])
        return np.float32([0]), {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        coin, first = self.np_random.integers(2), action == 3
        self.mask = np.int8([1, 1, coin, 0]) * first
        reward = [1, 8 * coin - 2, 10, 20][action]
        return np.float32([2 - first]), reward, not first, False, {"action_mask": self.mask}


class Shutters(gymnasium.Env):
    """Two steps, at each of which one of three doors is shut. The doors pay 1, 2 and 3.

    It observes the shut door, plus 3 at the second step. The best return from a state is the best
    open door's pay, plus 8/3 on average at the first step. A shut door pays too, as if by mistake.
    """

    action_space = Discrete(3)

    def __init__(self, told_by=("method",), ending="terminated"):
        self.told_by, self.ending = told_by, ending
        self.open = np.ones(3, np.int8)
        self.observation_space = Discrete(9)
        if "observation" in told_by:
            self.observation_space = Dict(state=Discrete(9), action_mask=MultiBinary(3))
        if "method" in told_by:
            self.action_masks = lambda: self.open

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.shut_one()

    def step(self, action):
        self.steps += 1
        seen, info = self.shut_one()
        endings = (self.steps == 2 and self.ending == one for one in ("terminated", "truncated"))
        return seen, action + 1.0, *endings, info

    def shut_one(self):
        shut = self.np_random.integers(3)
        self.open[:] = np.arange(3) != shut
        seen = 3 * self.steps + shut
        if "observation" in self.told_by:
            seen = {"state": seen, "action_mask": self.open}
        return seen, {"action_mask": self.open} if "info" in self.told_by else {}


class Ledger(gymnasium.Env):
    """Accounts by days by columns. The last column hardly varies, and tells the right action."""

    action_space = Discrete(2)

    def __init__(self, scaled=False):
        self.unit = 1.0 if scaled else 1e6
        self.observation_space = Box(0, 1 if scaled else np.inf, (2, 7, 8))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = self.np_random.integers(2)
        self.table = np.full((2, 7, 8), 0.5, np.float32)
        self.table[:, :, 0] = self.unit * self.np_random.integers(20, size=(2, 1)) / 20
        self.table[:, :, -1] += self.right / 1000
        return self.table, {}

    def step(self, action):
        return self.table, float(action == self.right), True, False, {}


class Fatal(Steady):
    """The first copy of all to take 600 steps kills its process."""

    def __init__(self, marker):
        super().__init__()
        self.marker = Path(marker)

    def step(self, action):
        if self.total_steps == 600:
            with suppress(FileExistsError):
                self.marker.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


def _raise(observation, reward):
    raise KeyError("no such warehouse")


for name, make in {
    "Steady": Steady,
    "Truncated": lambda: Steady("truncated"),
    "Endless": lambda: Forgetful("never"),
    "BothEndings": lambda: Steady("both"),
    "ForgetfulTerminated": Forgetful,
    "ForgetfulTruncated": lambda: Forgetful("truncated"),
    "NanReward": lambda: Steady(spoil=lambda o, r: (o, np.nan)),
    "HugeReward": lambda: Steady(spoil=lambda o, r: (o, 1e300)),
    "NanObservation": lambda: Steady("truncated", spoil=lambda o, r: (o * np.nan, r)),
    "Raising": lambda: Steady(spoil=_raise),
    "TextObservations": lambda: Steady(observations=Dict(a=Text(5))),
    "TooManyActions": lambda: Steady(actions=MultiBinary(13)),
    "Timestamp": lambda: TransformObservation(
        Steady(), lambda o: 1.7e9 + o.astype(float), Box(0, 2e9, (1,), float)
    ),
    "Fatal": Fatal,
    "Depot": Depot,
    "Locked": Locked,
    "Shutters": Shutters,
    "ShuttersInView": lambda: Shutters(["observation"]),
    "Ledger": Ledger,
    "Unbounded": lambda: Steady(actions=Box(-np.inf, np.inf, (1,))),
    "Treadmill": Treadmill,
    "Careless": Careless,
    "MayStay": MayStay,
    "TwoRewards": lambda: Steady(spoil=lambda o, r: (o, [r, r])),
    "OutsideItsSpace": lambda: Steady(observations=Discrete(2)),
    "Tiers": lambda: TabularEnv(TabularTask(4, 3, 2, tiers)),
    "MixedStakes": lambda: TabularEnv(TabularTask(2, 2, 2, mixed_stakes)),
    "TableGame": lambda: TabularEnv(TabularTask(1, 1, 3, table_game)),
    "RiggedGame": lambda: TabularEnv(TabularTask(1, 1, 3, partial(table_game, disaster=0.7))),
    "Twins": lambda: TabularEnv(TabularTask(1, 1, 3, twins)),
    "RareLoss": lambda: TabularEnv(TabularTask(1, 1, 3, rare_loss)),
    "NanGame": lambda: TabularEnv(TabularTask(1, 1, 3, lambda *_: [Outcome(1, np.nan)])),
    "TolledRoute": lambda: TabularEnv(TabularTask(8, 1, 3, tolled_route)),
    "Unseeded": Unseeded,
    "Detour": lambda: TabularEnv(TabularTask(8, 2, 2, detour)),
    "Casino": Casino,
    "Match": Match,
    "Aim": Aim,
    "LateJackpot": lambda: TabularEnv(TabularTask(5, 6, 2, late_jackpot)),
}.items():
    gymnasium.register(f"{name}-v0", make)
gymnasium.register(
    "CutTableGame-v0", lambda: TabularEnv(TabularTask(2, 1, 3, table_game)), max_episode_steps=1
)
gymnasium.register("ShortCasino-v0", Casino, max_episode_steps=5)
