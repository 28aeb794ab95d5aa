"""Short training runs, with no plan unless one is asked for."""

from functools import cache

from tailwise.policy import LocalPolicy
from tailwise_training.environment import open_envs
from tailwise_training.settings import SETTINGS
from tailwise_training.training import Training

USUAL = {"device": "cpu", "steps": 6000, "envs": 16, "episode_risk": False}


@cache
def train(agent, env_id, **given):
    settings = SETTINGS[agent](**USUAL | given)
    with open_envs(env_id, settings.copies, settings.horizon) as envs:
        return Training(agent, env_id, envs, settings).run(lambda steps, metrics: None)


def learn(agent, env_id, **given):
    return LocalPolicy(train(agent, env_id, **given), "learnt", "1")
