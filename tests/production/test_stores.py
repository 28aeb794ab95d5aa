"""A registry with its rows in PostgreSQL and its artifacts in a bucket."""

import json
import sys

import pytest
from benchmarks.processes import free_port, serving
from mlflow.entities import ViewType
from mlflow.store.artifact.s3_artifact_repo import _cached_get_s3_client

from tailwise import Client, FailedPrecondition, NotFound, Unavailable, load
from tailwise.registry import Registry
from tailwise_training.job import Job
from tests.production.bundles import TABLE, register
from tests.test_local_registry import first_uses
from tests.test_training_command import TINY


@pytest.fixture
def untrainable(monkeypatch):
    monkeypatch.setattr(Job, "bundle", lambda _: pytest.fail("training began"))


def test_train_promote_and_serve_with_nothing_kept_on_this_machine(
    postgres, bucket, cli, name, monkeypatch, tmp_path
):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    monkeypatch.setenv("TAILWISE_ARTIFACT_ROOT", f"{bucket}/ours/")
    trained = json.loads(cli(*TINY, "--json").stdout)
    assert cli("promote", "tiny/1", "--force").exit_code == 0
    assert list(tmp_path.iterdir()) == []
    (version,) = postgres.versions("tiny")
    assert version.source == f"{bucket}/ours/tailwise/{trained['run_id']}/artifacts/bundle"
    with serving("models:/tiny@champion") as server, Client(server.address) as client:
        assert client.policy().act([0, 0]).score == load("models:/tiny/1").act([0, 0]).score


@pytest.mark.usefixtures("prepared", "untrainable")
def test_a_bucket_that_cannot_be_written_is_found_before_training(bucket, cli, monkeypatch):
    monkeypatch.setenv("TAILWISE_ARTIFACT_ROOT", f"{bucket}-absent")
    said = cli(*TINY).stderr
    assert f"cannot write the artifacts at {bucket}-absent/tailwise/" in said
    assert "NoSuchBucket" in said
    assert not Registry().client.search_runs(["1"], run_view_type=ViewType.ACTIVE_ONLY)


@pytest.mark.usefixtures("prepared", "cli")
def test_a_bucket_that_cannot_be_read_is_explained(bucket):
    (client := Registry().client).create_registered_model("lost")
    client.create_model_version("lost", f"{bucket}-absent/bundle")
    with pytest.raises(Unavailable, match=r"cannot read the artifacts at s3:.*does not exist"):
        load("models:/lost/1")


@pytest.mark.usefixtures("prepared", "untrainable")
def test_a_new_artifact_root_is_never_ignored_and_loses_no_version(bucket, cli, monkeypatch):
    register(Registry(), "table", TABLE)
    monkeypatch.setenv("TAILWISE_ARTIFACT_ROOT", bucket)
    assert "Set MLFLOW_EXPERIMENT_NAME to a new name" in cli(*TINY).stderr
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "in a bucket")
    register(Registry(), "table", TABLE)
    assert [found.source.split(":")[0] for found in Registry().versions("table")] == ["s3", "file"]
    assert [Registry().fetch("table", version) for version in "12"] == [TABLE, TABLE]


@pytest.mark.usefixtures("prepared", "untrainable", "bucket")
@pytest.mark.parametrize(
    ("root", "module", "extra"),
    [
        ("s3://absent", "boto3", "s3"),
        ("gs://absent", "google.cloud.storage", "gcs"),
        ("wasbs://absent@absent.blob.core.windows.net", "azure.storage.blob", "azure"),
        ("abfss://absent@absent.dfs.core.windows.net", "azure.storage.filedatalake", "azure"),
    ],
)
def test_a_store_with_no_driver_names_its_extra(cli, monkeypatch, root, module, extra):
    """With its module hidden, no client is made that could look for credentials."""
    _cached_get_s3_client.cache_clear()
    for hidden in module, "google.cloud", "azure.identity":
        monkeypatch.setitem(sys.modules, hidden, None)
    monkeypatch.setenv("TAILWISE_ARTIFACT_ROOT", root)
    (client := Registry().client).create_registered_model("far")
    client.create_model_version("far", f"{root}/bundle")
    advice = f'pip install ".[{extra}]"'
    assert advice in cli(*TINY).stderr
    assert advice in cli("promote", "far/1").stderr
    with pytest.raises(FailedPrecondition, match=f"The `{extra}` extra"):
        load("models:/far/1")


def test_a_server_with_no_driver_for_its_database_names_the_extra(command, monkeypatch, tmp_path):
    (tmp_path / "psycopg.py").write_text("raise ModuleNotFoundError(\"No module named 'psycopg'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x")
    said = command("serve", "models:/far/1", "--port", 0).stderr
    assert 'pip install ".[postgres]"' in said
    assert "hunter2" not in said
    assert "Traceback" not in said


def test_a_database_that_is_empty_or_refuses_the_password_is_named_at_once(
    postgres_server, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := postgres_server.new_database())
    with pytest.raises(NotFound, match=r"no registry at postgresql://\*\*\*@127"):
        Registry()
    wrong = uri.replace(postgres_server.password, "hunter2").replace("ql:", "ql+psycopg2:")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", wrong)
    with pytest.raises(Unavailable, match="password authentication failed") as refusal:
        Registry(create=True)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.long
def test_several_first_uses_of_one_postgres_all_succeed(postgres_server, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres_server.new_database())
    assert first_uses(4, tmp_path) == [0] * 4
    assert len(Registry().models()) == 4
