"""A PostgreSQL and an S3 server of the tests' own, on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
from benchmarks.processes import eventually, free_port
from moto.server import ThreadedMotoServer


class Postgres:
    def __init__(self):
        self.port, self.password = free_port(), secrets.token_hex(8)

    @classmethod
    @contextmanager
    def running(cls):
        # Debian keeps the server's programs off the path.
        places = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
        if not (initdb := shutil.which("initdb", path=os.pathsep.join(places))):
            pytest.skip("needs PostgreSQL's server, such as Debian's `postgresql`")
        server = cls()
        with TemporaryDirectory() as folder:
            # It refuses to run as root.
            owner = {"user": "nobody"} if os.geteuid() == 0 else {}
            if owner:
                shutil.chown(folder, **owner)
            Path(folder, "password").write_text(server.password)
            options = {"cwd": folder, "stdout": subprocess.DEVNULL, **owner}
            flags = "-D data -U tests --auth scram-sha-256 --pwfile password --no-sync --no-locale"
            subprocess.run([initdb, *flags.split(), "-E", "UTF8"], check=True, **options)
            flags = f"-D data -F -h 127.0.0.1 -p {server.port} -c unix_socket_directories="
            words = [Path(initdb).with_name("postgres"), *flags.split()]
            with subprocess.Popen(words, stderr=subprocess.DEVNULL, **options) as process:
                try:
                    eventually(server._answers, 60)
                    yield server
                finally:
                    process.send_signal(signal.SIGINT)

    def uri(self, database):
        return f"postgresql://tests:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        with psycopg.connect(self.uri("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := 'd' + secrets.token_hex(8))}")
        return self.uri(name)

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.uri("postgres")):
            return True
        return False


@contextmanager
def s3_server():
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop()


def s3_variables(endpoint):
    return {
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": "tests",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "MLFLOW_S3_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }
