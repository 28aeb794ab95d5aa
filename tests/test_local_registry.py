"""The default registry, `mlflow.db` and `mlartifacts/`: how it is made, and where it may go."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import mlflow.pyfunc
import pytest
from benchmarks.processes import TAILWISE
from mlflow import MlflowClient
from sqlalchemy import Engine, event
from sqlalchemy.exc import PendingRollbackError

from tailwise import FailedPrecondition, InvalidArgument, NotFound, Unavailable, load
from tailwise.pyfunc import add_flavour
from tailwise.registry import Registry
from tailwise_training.tracking import TrackedRun
from tests.production.bundles import TABLE, register

AWKWARD = "Zoë's runs 100%41 #1?"


def uri_in(folder):
    return f"sqlite:///{quote(str(folder / 'mlflow.db'))}"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def register_as_0_5_0(folder):
    client = MlflowClient(uri_in(folder), uri_in(folder))
    if not client.get_experiment_by_name("tailwise"):
        client.create_experiment("tailwise", (folder / "mlartifacts").as_uri())
        client.create_registered_model("table")
    run = client.create_run(client.get_experiment_by_name("tailwise").experiment_id).info
    with TemporaryDirectory() as scratch:
        TABLE.write(Path(scratch, "bundle"))
        add_flavour(Path(scratch, "bundle"))
        client.log_artifacts(run.run_id, scratch)
    client.create_model_version("table", f"{run.artifact_uri}/bundle", run.run_id)
    client.set_terminated(run.run_id)


@pytest.fixture
def project(empty_registry, tmp_path, monkeypatch):
    (folder := tmp_path / AWKWARD).mkdir()
    shutil.copy(empty_registry, folder)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("maker", ["now", "0.5.0", "0.5.0, renamed"])
def test_a_registry_goes_with_its_folder(project, tmp_path, monkeypatch, carry, maker):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ours" if maker != "0.5.0" else "")
    register(Registry(), "table", TABLE) if maker == "now" else register_as_0_5_0(project)
    if "renamed" in maker:
        MlflowClient(uri_in(project)).rename_experiment("1", "ours")
    monkeypatch.chdir(new := Path(carry(project, tmp_path / f"new {AWKWARD}")))
    for graph in project.rglob("model.onnx"):
        graph.write_text("only the original's")
    left = files(project)

    assert register(Registry(), "table", TABLE) == "2"
    assert [Registry().fetch("table", version) for version in "12"] == [TABLE, TABLE]
    assert files(project) == left
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri_in(new))
    # Loading in place, MLflow would decode this folder's %41 twice.
    model = mlflow.pyfunc.load_model("models:/table/1", dst_path=str(tmp_path))
    assert model.predict([[2, 0]], params={"objective": "cvar:0.5"})["score"].tolist() == [3]


def test_versions_that_0_5_0_wrote_under_the_old_path_are_gathered(project, tmp_path, monkeypatch):
    register_as_0_5_0(project)
    monkeypatch.chdir(new := project.rename(tmp_path / "new"))
    register_as_0_5_0(new)
    strays = files(project)
    assert len(strays) == 3
    # While the old path is out of reach, nothing about it is forgotten.
    away = project.rename(tmp_path / "away")
    with pytest.raises(Unavailable, match=r"cannot read the artifacts at .*Zo%C3%AB"):
        load("models:/table/2")
    away.rename(project)
    Registry()
    assert files(project) == strays
    shutil.rmtree(project)
    assert [Registry().fetch("table", version) for version in "12"] == [TABLE, TABLE]


def test_an_experiment_with_a_place_of_its_own_keeps_it(project, tmp_path, monkeypatch):
    Registry().client.create_experiment("shared", (shared := tmp_path / "mlartifacts").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "shared")
    TrackedRun.create(Registry(), "table", {}).end("FINISHED")
    monkeypatch.chdir(project.rename(tmp_path / "new"))
    register(Registry(), "table", TABLE)
    assert len(list(shared.iterdir())) == 2
    assert not Path("mlartifacts").exists()


def test_a_copy_that_is_read_only_opens(project, tmp_path):
    register_as_0_5_0(project)
    new = project.rename(tmp_path / "new")
    before = files(new)
    # Root would write there all the same.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    words = [*unprivileged, TAILWISE, "act", "models:/table/1", "--observation", "2,0"]
    subprocess.run(["chmod", "-R", "a-w", new], check=True)
    try:
        done = subprocess.run(words, cwd=new, capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", new], check=True)
    assert (done.stderr, done.stdout[:7]) == ("", "table/1")
    assert files(new) == before


@contextmanager
def interrupted(raised):
    """As by Ctrl-C, in the middle of an early migration."""

    def interrupt(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO _alembic_tmp_"):
            raise KeyboardInterrupt

    event.listen(Engine, "before_cursor_execute", interrupt)
    try:
        with pytest.raises(raised):
            yield
    finally:
        event.remove(Engine, "before_cursor_execute", interrupt)


def test_a_first_use_that_is_interrupted_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with interrupted(KeyboardInterrupt):
        Registry(create=True)
    assert list(tmp_path.iterdir()) == []


def test_what_0_5_0_left_half_made_is_mended_unless_it_holds_something(tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    with interrupted(PendingRollbackError):
        MlflowClient(uri_in(first))
    monkeypatch.chdir(shutil.copytree(first, tmp_path / "second"))
    with pytest.raises(NotFound, match="there is no registry"):
        Registry()
    with closing(sqlite3.connect("mlflow.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE notes AS SELECT 'mine'")
        database.execute("INSERT INTO params VALUES ('key', 'value', 'run')")
        before = list(database.iterdump())
        with pytest.raises(FailedPrecondition, match="its table params holds rows"):
            Registry(create=True)
        assert list(database.iterdump()) == before
        database.execute("DELETE FROM params")
        assert register(Registry(create=True), "table", TABLE) == "1"
        assert database.execute("SELECT * FROM notes").fetchall() == [("mine",)]


@pytest.mark.parametrize(
    ("content", "message"), [("", "there is no registry"), ("words " * 99, "database is damaged")]
)
def test_a_file_that_is_no_registry_is_named_and_left_alone(cli, content, message):
    Path("mlflow.db").write_text(content)
    assert message in cli("models").stderr
    assert Path("mlflow.db").read_text() == content


def first_uses(count, folder):
    """The exit statuses of processes that begin together, and each register a model."""
    script = (
        "import os; from tailwise.registry import Registry; print(flush=True); input();"
        "Registry(create=True).client.create_registered_model(str(os.getpid()))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with ExitStack() as stack:
        words = [sys.executable, "-c", script]
        started = [
            stack.enter_context(subprocess.Popen(words, cwd=folder, **pipes)) for _ in range(count)
        ]
        for process in started:
            process.stdout.readline()
        for process in started:
            process.stdin.write(b"\n")
        return [process.wait(120) for process in started]


@pytest.mark.parametrize("count", [2, pytest.param(6, marks=pytest.mark.long)])
def test_several_first_uses_at_once_all_succeed(tmp_path, monkeypatch, count):
    monkeypatch.chdir(tmp_path)
    assert first_uses(count, tmp_path) == [0] * count
    assert len(Registry().models()) == count


@pytest.mark.long
@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"])
def test_a_full_disk_or_a_kill_in_the_middle_of_the_commit_is_recovered_from(
    tmp_path, monkeypatch, action
):
    """A write past the limit on a file's size fails, or else kills the process outright."""
    script = (
        "import resource, signal, sys; from tailwise.registry import Registry\n"
        f"signal.signal(signal.SIGXFSZ, signal.{action})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "sys.addaudithook(lambda event, words: event == 'sqlite3.connect' and 'rwc' in words[0]"
        " and resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))\n"
        "Registry(create=True)"
    )
    monkeypatch.chdir(tmp_path)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if action == "SIG_DFL":
        assert (done.returncode < 0, Path("mlflow.db").stat().st_size) == (True, 200_000)
    else:
        assert "cannot use MLflow" in done.stderr
    assert register(Registry(create=True), "table", TABLE) == "1"


def experiment_of(run):
    client = Registry().client
    return client.get_experiment(client.get_run(run.id).info.experiment_id)


@pytest.mark.usefixtures("project")
def test_runs_go_to_the_experiment_that_mlflows_variables_name(monkeypatch):
    def new_run(**given):
        return TrackedRun.create(Registry(), "run", {}, **given)

    parent = new_run()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "risk desk's")
    named = experiment_of(new_run())
    assert named.name == "risk desk's"
    assert experiment_of(new_run(parent=parent.id)).name == "tailwise"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment_of(parent).experiment_id)
    with pytest.raises(InvalidArgument, match="Unset one of them"):
        new_run()
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", named.experiment_id)
    assert experiment_of(new_run()).name == "risk desk's"
    Registry().client.delete_experiment(named.experiment_id)
    with pytest.raises(FailedPrecondition, match="mlflow experiments restore"):
        new_run()
    for absent in "77", "desk":
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", absent)
        with pytest.raises(NotFound, match=f"has no experiment '{absent}'"):
            new_run()


def test_a_deleted_experiment_blocks_no_run_and_loses_no_version(project, tmp_path, monkeypatch):
    registry = Registry()
    for name in "tailwise", "tailwise-2", "tailwise-3":
        register(registry, "table", TABLE)
        found = experiment_of(run := TrackedRun.create(registry, "run", {}))
        assert found.name == name
        registry.client.delete_experiment(found.experiment_id)
    with pytest.raises(FailedPrecondition, match=f"restore --experiment-id {found.experiment_id}"):
        run.reopen()
    monkeypatch.chdir(project.rename(tmp_path / "new"))
    assert [Registry().fetch("table", version) for version in "123"] == [TABLE] * 3
