import pytest
from benchmarks.processes import MlflowServer

from tailwise.registry import Registry


@pytest.fixture
def size(request):
    """The quick size of a test, or with --soak its long one."""
    return lambda quick, long: long if request.config.getoption("--soak") else quick


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    server = MlflowServer(tmp_path_factory.mktemp("mlflow"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture
def registry(mlflow_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri)
    return Registry()


@pytest.fixture
def name(request):
    """A model's name that no other test has."""
    return "".join(filter(str.isalnum, request.node.name))[-60:]
