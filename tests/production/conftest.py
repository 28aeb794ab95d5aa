import os
import secrets

import boto3
import pytest
from benchmarks.processes import MlflowServer

from tailwise.registry import Registry
from tests.production import stores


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


@pytest.fixture(scope="session")
def postgres_server():
    with stores.Postgres.running() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_uri(postgres_server):
    return postgres_server.new_database()


@pytest.fixture
def postgres(postgres_uri, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres_uri)
    return Registry(create=True)


@pytest.fixture(scope="session")
def s3_endpoint():
    with stores.s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """A new one's URI. The client is given everything, so that it looks for nothing elsewhere."""
    for variable in [each for each in os.environ if each.startswith(("AWS_", "MLFLOW_S3_"))]:
        monkeypatch.delenv(variable)
    for variable, value in stores.s3_variables(s3_endpoint).items():
        monkeypatch.setenv(variable, value)
    boto3.Session().client("s3").create_bucket(Bucket=(name := secrets.token_hex(8)))
    return f"s3://{name}"


@pytest.fixture
def name(request):
    """A model's name that no other test has."""
    return "".join(filter(str.isalnum, request.node.name))[-60:]
