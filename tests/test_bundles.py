"""Export, and loading from folders."""

import json
import shutil
from pathlib import Path

import onnxruntime
import pytest
import torch
from benchmarks.processes import ROOT

from tailwise import CVaR, EpisodeStep, InvalidArgument, NotFound, TailwiseError, load
from tailwise.bundle import Bundle
from tailwise.errors import BadBundle
from tailwise.policy import LocalPolicy
from tailwise.runtime import Runtime
from tailwise.spaces import Discrete
from tailwise_training import export
from tests import known_models
from tests.environments import Depot


@pytest.fixture
def copy(models, tmp_path):
    return Path(shutil.copytree(models / "table" / "2", tmp_path / "table" / "2"))


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


WRONG_EXAMPLE = {"observation": [0, 0], "means": [1, 2, 6], "deviations": [0, 2, 15]}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.onnx").write_bytes(b"half"), "does not match its checksum"),
        (lambda f: (f / "model.onnx").unlink(), "cannot read model.onnx"),
        (lambda f: (f / "manifest.json").unlink(), "cannot read manifest.json"),
        (lambda f: (f / "manifest.json").write_text('{"format_v'), "manifest.json is damaged"),
        (lambda f: edit_manifest(f, discount=2), "discount"),
        (lambda f: edit_manifest(f, format_version=5, atoms=None), "format 5.*Upgrade"),
        (lambda f: edit_manifest(f, examples=[WRONG_EXAMPLE]), "misses a stored example by 1"),
        (lambda f: edit_manifest(f, atoms=6), "shape"),
        (lambda f: edit_manifest(f, action_space={"kind": "discrete", "n": 2}), "shape"),
        (lambda f: edit_manifest(f, observation_space={"kind": "discrete", "n": 2}), "example"),
    ],
)
def test_a_damaged_bundle_never_answers(copy, damage, message):
    damage(copy)
    with pytest.raises(BadBundle, match=f"cannot load .*table.*{message}"):
        load(copy.parent.parent)


def test_a_bundle_of_format_1_opens():
    policy = load(ROOT / "tests" / "stored" / "format-1")
    assert policy.manifest.format_version == 1
    assert [policy.act([2, 0], objective).score for objective in ("mean", CVaR(0.5))] == [7, 3]
    assert (policy.describe().episode_objectives, policy.describe().evaluation) == ((), None)


def test_a_bundle_of_format_3_opens():
    policy = load(ROOT / "tests" / "stored" / "format-3")
    about = policy.describe()
    assert (policy.manifest.format_version, about.masked) == (3, True)
    assert about.recipe.text("Env") == "Env(masked=true), in ClipReward(max_reward=9)"
    observation, _ = Depot(masked=True).reset(seed=0)
    decision = policy.act(observation, with_alternatives=True)
    assert (decision.action.tolist(), len(decision.alternatives)) == ([[-1, 0], [1, 8]], 12)
    assert decision.score == pytest.approx(2.0500, abs=1e-3)


def test_a_bundle_of_format_2_opens():
    policy = load(ROOT / "tests" / "stored" / "format-2")
    about = policy.describe()
    assert (policy.manifest.format_version, about.horizon) == (2, 2)
    assert about.evaluation.trials[1].label == "cvar:0.1, whole episode"
    tokens = [policy.episode(CVaR(0.5)).act([0, 0]).progress.token] * 2
    steps = list(map(EpisodeStep, tokens, [0, 4]))
    assert policy.act_batch([[1, 1]] * 2, CVaR(0.5), episodes=steps).actions.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "plan.onnx").unlink(), "cannot read plan.onnx"),
        (lambda f: (f / "plan.onnx").write_bytes(b""), "plan.onnx does not match its checksum"),
        (lambda f: edit_manifest(f, horizon=None), "fails on its stored examples"),
        (lambda f: edit_plan_example(f, costs=[1e6, 1e6]), "misses the costs"),
        (lambda f: edit_plan_example(f, means=[50, 50]), "misses a stored example"),
    ],
)
def test_a_damaged_plan_never_answers(tmp_path, damage, message):
    folder = Path(shutil.copytree(ROOT / "tests" / "stored" / "format-2", tmp_path / "copy"))
    damage(folder)
    with pytest.raises(BadBundle, match=message):
        load(folder)


def edit_plan_example(folder, **changes):
    plan = json.loads((folder / "manifest.json").read_text())["plan"]
    plan["examples"][0] |= changes
    edit_manifest(folder, plan=plan)


def test_folders_name_their_models(copy, tmp_path, monkeypatch):
    monkeypatch.chdir(copy)
    assert (load(".").name, load(".").version) == ("table", "2")
    renamed = load(shutil.copytree(copy, tmp_path / "mine"))
    assert (renamed.name, renamed.version) == ("mine", "0")


def test_a_wrong_folder_is_explained(models, tmp_path):
    with pytest.raises(InvalidArgument, match=r"several models \(dial, table\)"):
        load(models)
    with pytest.raises(NotFound, match="no model in"):
        load(tmp_path)
    with pytest.raises(NotFound, match="No such file"):
        load(tmp_path / "absent")


def test_a_stored_bundle_is_never_replaced(copy, models):
    with pytest.raises(OSError, match=r"not empty|exists"):
        Bundle.read(models / "dial" / "1").write(copy)
    assert load(copy).manifest.discount == 1
    assert [path.name for path in copy.parent.iterdir()] == ["2"]


def test_the_graph_holds_no_path_of_this_machine(models):
    graph = Bundle.read(models / "dial" / "1").graph
    assert b".py" not in graph
    assert str(ROOT).encode() not in graph


class DiffersInExport(known_models.Table):
    def forward(self, observations):
        values, probabilities = super().forward(observations)
        return values, probabilities.flip(1) if torch.compiler.is_exporting() else probabilities


class DiffersInBatchesOf(known_models.Table):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def forward(self, observations):
        values, probabilities = super().forward(observations)
        off = torch.ones_like(observations[:, 0]).sum() == self.rows
        return values + off * torch.compiler.is_exporting(), probabilities


class FailsInExport(known_models.Table):
    def forward(self, observations):
        assert not torch.compiler.is_exporting(), "no such operator"
        return super().forward(observations)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (DiffersInExport(), "probabilities differ"),
        (DiffersInBatchesOf(256), "values.*of 256"),
        (FailsInExport(), "cannot convert the network: no such operator"),
    ],
)
def test_an_export_that_differs_from_torch_is_refused(network, message):
    with pytest.raises(TailwiseError, match=f"refused.*{message}"):
        known_models.table(network)


def test_the_rows_that_a_plan_may_miss_do_not_excuse_every_lone_row():
    network, rows = DiffersInBatchesOf(1), [torch.rand(256, 2)]
    runtime = Runtime(export.to_onnx(network, rows, Runtime))
    with pytest.raises(TailwiseError, match="on a batch of 1\\."):
        export.check_against_torch(runtime, network, rows, Discrete(n=3), export.PLAN_ROWS_APART)


class FailsBelowZero(known_models.Table):
    def forward(self, observations):
        return super().forward(observations.sqrt())


def test_a_model_that_gives_nan_is_an_error_and_not_an_answer():
    spaces = known_models.TABLE_SPACES[0], Discrete(n=3, start=7)
    policy = LocalPolicy(known_models.table(FailsBelowZero(), spaces), "faulty", "1")
    assert policy.act([4, 0]).action == policy.act_batch([[4, 0]])[0].action == 9
    for observation in [-1, 0], [0, -1]:
        with pytest.raises(TailwiseError, match="not finite"):
            policy.act(observation, "chance-above:0")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("listed", [False, True])
def test_cuda_never_falls_back_to_the_cpu(copy, monkeypatch, listed):
    if listed:
        # As onnxruntime-gpu does on a machine with no GPU.
        monkeypatch.setattr(
            onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"]
        )
    with pytest.raises(TailwiseError, match="make install-gpu"):
        load(copy, device="cuda")
