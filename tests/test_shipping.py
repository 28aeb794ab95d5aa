"""What users get without training: the wheel, and the shipped models."""

import os
import platform
import subprocess
import sys
import zipfile
from itertools import chain

import pytest
from benchmarks.episodes import tabular_episodes
from benchmarks.learning import tabular, two_peaks
from benchmarks.processes import ROOT, serving
from benchmarks.report import Figure
from benchmarks.variants import Variant

from tailwise import Client, load
from tailwise_training.tasks.tabular import TABULAR_TASKS


@pytest.fixture(scope="module")
def shipped():
    with serving(ROOT / "models") as server, Client(server.address) as client:
        yield client


@pytest.mark.parametrize("name", ["inventory", "route", "two-peaks"])
def test_a_shipped_model_meets_its_targets_and_its_command_is_given(shipped, name):
    policy, task = shipped.policy(name), Variant(TABULAR_TASKS.get(name.title()))
    exact = chain(tabular(task, policy), tabular_episodes(task, policy))
    for measure, value, target in exact if task.task else two_peaks(policy):
        assert Figure(name, measure, runs=[value], **target).met, (measure, value)
    command = load(ROOT / "models" / name).manifest.origin.command
    assert f"{command} --name {name} --out models" in (ROOT / "models" / "README.md").read_text()


def test_the_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    assert (tmp_path / "site/tailwise_training/evaluation/report.html").exists()
    assert (tmp_path / "site/tailwise_training/presets/choices/cartpole.yaml").exists()
    script = (
        "import sys, gymnasium, tailwise.client, tailwise_training.tasks.solver as solver;"
        "observation, _ = gymnasium.make('tailwise/Route-v0').reset();"
        "print(tailwise.load(sys.argv[1]).act(observation).action);"
        "print(tailwise.__file__, solver.__file__, sep='\\n')"
    )
    action, *files = subprocess.check_output(
        [sys.executable, "-c", script, ROOT / "models" / "route"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        text=True,
    ).splitlines()
    assert action == "2"
    assert [file.startswith(str(tmp_path)) for file in files] == [True, True]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_a_new_process_does_not_fault_its_memory_in_again_for_each_batch():
    script = (
        "import resource, sys, tailwise; policy = tailwise.load(sys.argv[1])\n"
        "for _ in range(5):\n"
        "    policy.act_batch([[0, 0]] * 256, 'cvar:0.1')\n"
        "    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)"
    )
    said = subprocess.check_output([sys.executable, "-c", script, ROOT / "models" / "two-peaks"])
    *_, before, after = map(int, said.split())
    assert after - before < 200
