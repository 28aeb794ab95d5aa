"""Whole runs of every agent on a pretend GPU, which refuses what CUDA refuses."""

import numpy as np
import pytest
import torch
from torch import nn

from tailwise.runtime import Runtime
from tailwise_training import archive, training, usual_masks
from tailwise_training.agents import critic_learner
from tailwise_training.agents.greedy import Greedy, ServedGreedy
from tailwise_training.distributions.support import Support
from tailwise_training.frames import Frames
from tailwise_training.kinds import KINDS
from tailwise_training.planning import learner
from tailwise_training.planning.explorer import Explorer
from tailwise_training.planning.served import ServedPlan
from tests.pretend_gpu import Recording, Refused, on_gpu, pretend_gpu
from tests.training import opened

TINY = {
    **{"device": "auto", "steps": 64, "envs": 4, "warmup": 16, "batch_size": 8, "walk": 4},
    **{"hidden": 8, "atoms": 11, "episode_risk": True, "evaluations": 2, "evaluation_episodes": 2},
}
MASKS = {"env": "tests.environments:Locked-v0", "gamma": 1}
IMAGES = {"env": "tests.environments:Depot-v0"}
HORIZON = {"env": "tests.environments:Casino-v0", "horizon": 4}
NUMBERS = {"env": "CartPole-v1"}
TRUNCATED = {"env": "tests.environments:ShortCasino-v0"}
BOX = {"env": "tests.environments:Aim-v0"}
BOX_HORIZON = {"env": "Pendulum-v1", "horizon": 4, "polyak": 0.5}
RUNS = [
    ("c51", MASKS),
    ("qr-dqn", IMAGES),
    ("iqn", HORIZON),
    ("fqf", NUMBERS),
    ("nc-qr-dqn", MASKS),
    ("ndqfn", TRUNCATED),
    ("spl-dqn", MASKS),
    ("wq-dqn", HORIZON),
    ("sdpg", MASKS),
    ("vdgl", HORIZON),
    ("dpo", BOX),
    ("d4pg", BOX_HORIZON),
    ("sdpg", BOX),
    ("vdgl", BOX),
]


@pytest.fixture(autouse=True)
def _short_fits(monkeypatch):
    """A fit repeats one step hundreds of times, and so does a review in batches this small."""
    for module in critic_learner, learner:
        monkeypatch.setattr(module, "REFIT_UPDATES", 2)
        monkeypatch.setattr(module, "REVIEW_ROWS", 32)
    monkeypatch.setattr(usual_masks, "FEWEST_UPDATES", 2)


def run_on_the_cpu(network, seen, spaces, discount, origin, plan, horizon, masks, *rest):
    """Stands in for the export, which takes seconds for each graph."""
    observations = seen[:2].cpu()
    outputs = [*network(observations), *(masks(observations) if masks else ())]
    outputs += plan(*plan.drawn_inputs(observations)) if plan else ()
    return [output.detach().numpy() for output in outputs]


def train_and_resume(folder, agent, given, export=run_on_the_cpu):
    """All that a run does with its device. It gives what `export` gives."""
    with pretend_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "export", export)
        with opened(agent, **TINY | given) as first:
            for _ in first.rounds():
                if first.loop.done == first.loop.rounds - 3:
                    review(first)
                    archive.write(folder / "saved.zip", first.state())
            wanted = first.agent.served().state_dict()
        with opened(agent, **TINY | given) as resumed:
            resumed.restore(archive.read(folder / "saved.zip"))
            list(resumed.rounds())
            found = resumed.agent.served().state_dict()
            assert all(map(torch.equal, found.values(), wanted.values())), "it resumed otherwise"
            check_placed(resumed)
            update_without_waiting(resumed)
            return resumed.bundle()


def review(run):
    """So short a run has no review of its own. Larger rewards make it move the atoms and grid."""
    for progress in 0.5, 0.8:
        run.loop.replay.rewards.mul_(10)
        run.loop._review(progress)


def check_placed(run):
    plans = [run.loop.planning.online] if run.settings.episode_risk else []
    networks = nn.ModuleList([*run.agent.networks, *plans])
    held = *networks.parameters(), *networks.buffers(), *run.loop.replay.contents().tensors()
    assert all(map(on_gpu, held)), "it trained on the CPU"


def update_without_waiting(run):
    batch = run.loop.replay.sample(8)
    torch.cuda.set_sync_debug_mode("error")
    with Recording():
        run.agent.update(batch)
    torch.cuda.set_sync_debug_mode("default")


def test_every_agent_is_run_for_each_sort_of_action_that_it_takes():
    on_box = {agent for agent, given in RUNS if given in (BOX, BOX_HORIZON)}
    on_choices = {agent for agent, given in RUNS if given not in (BOX, BOX_HORIZON)}
    assert on_box == {agent for agent, kind in KINDS.items() if kind.for_box}
    assert on_choices == {agent for agent, kind in KINDS.items() if kind.for_choices}


@pytest.mark.parametrize(("agent", "given"), RUNS)
def test_a_whole_run_keeps_the_rules_of_a_gpu(tmp_path, agent, given):
    outputs = train_and_resume(tmp_path, agent, given)
    assert all(np.isfinite(output).all() for output in outputs[:2])


@pytest.mark.parametrize(
    ("agent", "given"),
    [
        ("c51", HORIZON | {"episode_risk": False}),
        pytest.param("c51", MASKS, marks=pytest.mark.long),
        pytest.param("dpo", BOX, marks=pytest.mark.long),
    ],
)
def test_a_run_on_a_gpu_is_exported(tmp_path, agent, given):
    bundle = train_and_resume(tmp_path, agent, given, training.export)
    Runtime(bundle.graph).check(bundle.manifest)


def then(change):
    """A fault in what a function returns."""
    return lambda function: lambda *given, **named: change(function(*given, **named))


def given_the_cpu(function):
    return lambda *given: function(*given[:-1], torch.device("cpu"))


def masks_on_the_cpu(for_mean):
    return lambda network, observations, masks: for_mean(network, observations, masks.cpu())


def rows_to_numpy(get):
    return lambda frames, rows, *rest: get(frames, torch.from_numpy(rows.numpy()), *rest)


def read(losses):
    losses["critic_loss"].tolist()
    return losses


@pytest.mark.parametrize(
    ("owner", "name", "spoil", "given", "complaint"),
    [
        (training, "choose_device", then(lambda _: torch.device("cpu")), MASKS, "trained on"),
        (training, "assemble", given_the_cpu, MASKS, "mixes"),
        (Explorer, "__init__", given_the_cpu, MASKS, "mixes"),
        (ServedGreedy, "for_mean", masks_on_the_cpu, MASKS, "mixes"),
        (Frames, "get", rows_to_numpy, IMAGES, "numpy needs"),
        (Greedy, "update", then(read), MASKS, "synchronizes"),
        (Support, "restored", then(Support.cpu), MASKS, "mixes"),
        (training, "restore_globals", given_the_cpu, MASKS, "resumed otherwise"),
        (ServedPlan, "cpu", then(ServedPlan.cuda), MASKS, "mixes"),
    ],
)
def test_a_planted_fault_is_found(tmp_path, monkeypatch, owner, name, spoil, given, complaint):
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    with pytest.raises((Refused, AssertionError), match=complaint):
        train_and_resume(tmp_path, "c51", given)
