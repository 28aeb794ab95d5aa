"""`--vector processes` where processes are not forked, from a user's script."""

import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, os, signal, sys
import gymnasium, numpy as np
from tailwise import TailwiseError
from tailwise_training.environments import Source, open_envs

class Pays(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def __init__(self, pay):
        self.pay = pay
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, self.pay + np.random.random(), True, False, {}

def play(env):
    with open_envs(Source.given(env, {}, None), 2, vector="processes") as envs:
        envs.reset([0])
        # As Ctrl-C does, to the whole group.
        signal.signal(signal.SIGINT, lambda *_: None)
        os.killpg(0, signal.SIGINT)
        rewards = envs.step(np.zeros(2, int), np.arange(2)).rewards
        print(*rewards.astype(int), len(set(rewards)))

multiprocessing.set_start_method(sys.argv[1], force=True)
if __name__ == "__main__" or sys.argv[2] == "unguarded":
    gymnasium.register("Class-v0", Pays, kwargs={"pay": 1})
    gymnasium.register("Text-v0", "__main__:Pays", kwargs={"pay": 2})
    envs = {
        "id": "Class-v0",
        "lambda": lambda: gymnasium.make("Text-v0"),
        "module": "nearby:Near-v0",
        "unguarded": "Class-v0",
    }
    try:
        play(envs[sys.argv[2]])
    except TailwiseError as error:
        sys.exit(str(error))
"""
NEARBY = """
import gymnasium
from __main__ import Pays
gymnasium.register("Near-v0", lambda: Pays(3))
"""


def run(folder, *words):
    (folder / "script.py").write_text(SCRIPT)
    (folder / "nearby.py").write_text(NEARBY)
    command = [sys.executable, "script.py", *words]
    # In a group of its own, which is all that its signal reaches.
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=120, start_new_session=True
    )


@pytest.mark.parametrize(
    ("method", "env", "pay"),
    [
        ("spawn", "id", 1),
        pytest.param("spawn", "lambda", 2, marks=pytest.mark.long),
        pytest.param("spawn", "module", 3, marks=pytest.mark.long),
        pytest.param("forkserver", "id", 1, marks=pytest.mark.long),
        pytest.param("forkserver", "lambda", 2, marks=pytest.mark.long),
        pytest.param("forkserver", "module", 3, marks=pytest.mark.long),
    ],
)
def test_workers_find_the_environment_draw_apart_and_outlive_ctrl_c(tmp_path, method, env, pay):
    done = run(tmp_path, method, env)
    assert (done.stdout, done.stderr) == (f"{pay} {pay} 2\n", "")


@pytest.mark.long
def test_a_script_with_no_main_guard_is_told_so(tmp_path):
    last_line = run(tmp_path, "spawn", "unguarded").stderr.splitlines()[-1]
    assert 'under `if __name__ == "__main__":`' in last_line
