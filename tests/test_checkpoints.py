"""A run that is saved and restored goes on as if it had never stopped."""

import os
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from tailwise import TailwiseError
from tailwise_training import archive, loop
from tailwise_training.archive import Blobs
from tailwise_training.checkpoints import (
    FORMAT_VERSION,
    Checkpoint,
    Header,
    resumed_settings,
    unfinished,
)
from tailwise_training.settings import GreedySettings
from tests.environments import Depot, Ledger
from tests.training import opened

SMALL = {"steps": 600, "envs": 4, "warmup": 100, "batch_size": 16, "hidden": 16, "atoms": 11}
STORED = Path(__file__).parent / "stored" / "checkpoint-1"
MISREAD = STORED.with_name("checkpoint-1-misread")


def flat(state):
    if isinstance(state, dict | list | tuple):
        return [
            x for part in (state.values() if isinstance(state, dict) else state) for x in flat(part)
        ]
    return [state.tolist() if isinstance(state, torch.Tensor | np.ndarray) else state]


@pytest.mark.parametrize(
    ("agent", "env_id", "more"),
    [
        ("c51", "Taxi-v4", {"horizon": 40}),
        ("c51", "tests.environments:Locked-v0", {"gamma": 1}),
        ("c51", "tests.environments:Depot-v0", {"episode_risk": False}),
        ("c51", "tests.environments:Careless-v0", {"episode_risk": False, "steps": 200}),
        ("dpo", "Pendulum-v1", {"steps": 300, "evaluations": 0}),
    ],
)
def test_a_resumed_run_ends_exactly_where_an_unbroken_one_does(tmp_path, agent, env_id, more):
    given = SMALL | {"episode_risk": True, "evaluations": 2, "evaluation_episodes": 2} | more
    with opened(agent, env_id, **given) as unbroken:
        for _ in unbroken.rounds():
            if unbroken.loop.done == int(0.65 * unbroken.loop.rounds):
                archive.write(tmp_path / "saved.zip", unbroken.state())
        wanted = unbroken.state()
    with opened(agent, env_id, **given) as resumed:
        resumed.restore(archive.read(tmp_path / "saved.zip"))
        list(resumed.rounds())
        found = resumed.state()
    assert flat(found) == flat(wanted)


def test_where_an_episode_cannot_be_played_again_a_new_one_begins(tmp_path):
    with opened("c51", "CartPole-v1", vector="native", **SMALL) as first:
        list(islice(first.rounds(), 50))
        archive.write(tmp_path / "saved.zip", first.state())
    with opened("c51", "CartPole-v1", vector="native", **SMALL) as resumed:
        resumed.restore(archive.read(tmp_path / "saved.zip"))
        assert (resumed.collector.steps, resumed.collector.ages.max()) == (first.collector.steps, 0)
        list(resumed.rounds())
    held = resumed.loop.replay.contents()
    moved = held.next_observation[:, 0] - held.observation[:, 0]
    torch.testing.assert_close(moved, 0.02 * held.observation[:, 1])
    with (
        opened("c51", "Acrobot-v1", **SMALL) as other,
        pytest.raises(TailwiseError, match="changed its spaces"),
    ):
        other.restore(archive.read(tmp_path / "saved.zip"))


def checkpoint(folder, run_id, **given):
    settings = GreedySettings(**given).model_dump(mode="json")
    header = Header(run_id=run_id, agent="c51", environment="Env-v0", settings=settings)
    (saved := Checkpoint(folder / f"{run_id}.zip", header)).save({"numbers": torch.ones(999)})
    return saved


def test_a_failed_write_leaves_the_last_checkpoint_and_ends_nothing(tmp_path, monkeypatch, caplog):
    saved = checkpoint(tmp_path, "a")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert not saved.save({"frames": Blobs([b"new"])})
    assert "No space left" in caplog.text
    assert list(saved.load()) == ["numbers"]
    assert list(tmp_path.iterdir()) == [saved.path]


def test_damage_and_a_later_format_are_named(tmp_path):
    saved = checkpoint(tmp_path, "a")
    content = saved.path.read_bytes()
    for damaged in content[:-30], content[:900] + b"\x01" + content[901:]:
        saved.path.write_bytes(damaged)
        with pytest.raises(TailwiseError, match="cannot be read"):
            Checkpoint.open(saved.path).load()
    archive.write(saved.path, {"format_version": FORMAT_VERSION + 1})
    with pytest.raises(TailwiseError, match="Upgrade Tailwise"):
        Checkpoint.open(saved.path)


def test_resume_finds_the_run_of_its_command(tmp_path):
    for run_id, given in (
        ("a1", {}),
        ("b1", {"seed": 1, "steps": 9}),
        ("b2", {"seed": 2, "steps": 9}),
    ):
        checkpoint(tmp_path, run_id, **given)

    def found(run="", **given):
        return unfinished(tmp_path, "c51", "Env-v0", given, run).header.run_id

    assert [found(), found(seed=1), found(threads=2), found("b2")] == ["a1", "b1", "a1", "b2"]
    with pytest.raises(TailwiseError, match=r"Add --run with one of b. \(at step 0"):
        found(steps=9)
    with pytest.raises(TailwiseError, match=r"has --gamma 0\.99, not 0\.5"):
        found(gamma=0.5)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.zip")), ids=lambda path: path.stem)
def test_a_checkpoint_of_format_1_goes_on_to_its_end(path):
    saved = Checkpoint.open(path)
    header, progress = saved.header, saved.load()
    settings = resumed_settings(header, {})
    with opened(header.agent, header.environment, **dict(settings)) as training:
        training.restore(progress["training"])
        assert training.collector.steps == len(training.loop.replay) == progress["steps"]
        weights = progress["training"]["loop"]["agent"]["critic"]["weights"][0]
        torch.testing.assert_close(dict(training.agent.critic.online.state_dict()), weights)
        list(training.rounds())
    assert training.collector.steps == settings.steps


@contextmanager
def migrated(name, tmp_path, **changes):
    """As it is just after the migration. It is then saved and resumed in the present format."""
    saved = Checkpoint.open(MISREAD / f"{name}.zip")
    header, old = saved.header, saved.load()["training"]
    run = partial(
        opened, header.agent, header.environment, **dict(resumed_settings(header, changes))
    )
    with run() as training:
        training.restore(saved.load()["training"])
        assert training.loop.done == old["loop"]["done"]
        assert training.collector.steps == saved.steps()
        yield training, old["loop"]["replay"]
        next(training.rounds())
        archive.write(tmp_path / "saved.zip", training.state())
    with run() as again:
        again.restore(archive.read(tmp_path / "saved.zip"))
        assert flat(again.loop.replay.state()) == flat(training.loop.replay.state())
        list(again.rounds())
    assert again.loop.done == again.loop.rounds


def test_a_table_that_was_taken_for_an_image_is_learnt_again_from_all_of_replay(
    tmp_path, monkeypatch
):
    # Whole rows take more room than frames, and none may be lost for that.
    monkeypatch.setattr(loop, "REPLAY_BYTES", 500_000)
    with migrated("table", tmp_path, replay_size=None) as (training, old):
        held = training.loop.replay.contents()
        assert torch.equal(held.reward, old["columns"][2].roll(-old["added"]))
        assert torch.equal(held.reward > 0, held.action == (held.observation[:, -1] > 0.5))
        env = Ledger()
        tables, right = zip(*((env.reset(seed=s)[0], env.right) for s in range(40)), strict=True)
        chosen = training.agent.served().for_mean(torch.tensor(np.array(tables)).flatten(1))
        assert chosen.tolist() == list(right)


@pytest.mark.parametrize("name", ["mask-method", "mask-in-observation"])
def test_a_run_whose_masks_were_ignored_learns_again_under_them(tmp_path, name):
    with migrated(name, tmp_path) as (training, old):
        held, network = training.loop.replay.contents(), training.agent.served()
        assert flat(held.tensors()[:5]) == flat(old["columns"])
        assert torch.equal(held.mask, torch.arange(3) != held.observation[:, :1] % 3)
        values, chances = network(held.observation[held.observation[:, 0] == 0][:1])
        # Door 2, and then the best open one. With no masks it was 6.
        assert (values * chances).sum(-1)[0, 2].item() == pytest.approx(3 + 8 / 3, abs=0.15)
        assert (training.loop.planning is not None) == training.settings.episode_risk


def test_a_migration_keeps_true_images_and_a_present_checkpoint_is_never_migrated(tmp_path):
    def masked():
        (env := Depot()).action_masks = lambda: [0, 1, 1, 1, 1, 1, 1, 1, 1]
        return env

    with opened("c51", Depot, **SMALL) as first:
        list(islice(first.rounds(), 5))
        archive.write(tmp_path / "saved.zip", first.state())
    state = archive.read(tmp_path / "saved.zip")
    with opened("c51", masked, **SMALL) as resumed:
        with pytest.raises(TailwiseError, match="changed its spaces, masks"):
            resumed.restore(state)
        del state["format_version"]
        resumed.restore(state)
    held = resumed.loop.replay.contents()
    assert flat(held.tensors()[:5]) == flat(first.loop.replay.contents().tensors())
    assert (held.mask == (torch.arange(24) >= 8)).all()
