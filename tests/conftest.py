import os
import shutil
import subprocess

import pytest
from benchmarks.processes import TAILWISE, serving
from click.testing import CliRunner
from hypothesis import settings

import tailwise
from tailwise.cli import main
from tailwise.registry import Registry
from tests import known_models

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

MLFLOW_PLACES = [
    f"MLFLOW_{name}"
    for name in ("TRACKING_URI", "REGISTRY_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID")
]
# The tests must never reach a developer's own registry or server.
for name in list(os.environ):
    if name.startswith("TAILWISE_") or name in MLFLOW_PLACES:
        del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="Run the production tests at length.")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["TAILWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder of models whose distributions are known exactly."""
    folder = tmp_path_factory.mktemp("models")
    table = known_models.table()
    table.write(folder / "table" / "2")
    table.write(folder / "table" / "10")
    known_models.dial().write(folder / "dial" / "1")
    return folder


@pytest.fixture(scope="module")
def server(models):
    with serving(models) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with tailwise.Client(server.address) as connected:
        yield connected


@pytest.fixture(params=["in-process", "remote"])
def open_policy(request, models):
    if request.param == "remote":
        return request.getfixturevalue("client").policy
    return lambda name: tailwise.load(models / name)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. An unexplained error is raised."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def command(tmp_path):
    """Runs the installed command."""
    return lambda *words: subprocess.run(
        [TAILWISE, *map(str, words)], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )


@pytest.fixture(scope="session")
def empty_registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return Registry(create=True).database


@pytest.fixture
def prepared(empty_registry, tmp_path):
    """Saves the seconds that MLflow takes to create its tables."""
    shutil.copy(empty_registry, tmp_path)
