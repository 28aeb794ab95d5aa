"""Short training runs, with no plan and no periodic evaluation unless asked for."""

from functools import cache

import pytest

from tailwise.policy import LocalPolicy
from tailwise_training.environments import Source
from tailwise_training.kinds import SETTINGS
from tailwise_training.training import open_training

USUAL = {"device": "cpu", "steps": 6000, "envs": 16, "episode_risk": False, "evaluations": 0}


def opened(agent, env, **given):
    settings = SETTINGS[agent](**USUAL | given)
    return open_training(agent, Source.given(env, settings.env_args, settings.wrappers), settings)


@cache
def train(agent, env, **given):
    with opened(agent, env, **given) as training:
        list(training.rounds())
        return training.bundle()


def learn(agent, env, **given):
    return LocalPolicy(train(agent, env, **given), "learnt", "1")


def mostly_long(names, quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.long) for name in names]
