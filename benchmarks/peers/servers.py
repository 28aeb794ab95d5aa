"""Installs each peer into an environment of its own, and starts it on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mlflow.models import Model
from mlflow.pyfunc import add_to_model

from benchmarks.peers.work import EXTRA, MODEL_VARIABLE, OUTPUTS
from benchmarks.processes import ROOT, eventually, free_port

# Triton's wheel embeds the system's Python, and does not work with pyenv's.
SYSTEM_PYTHON = "/usr/bin/python3"
PACKAGES = {"triton": "nvidia-pytriton==0.7.0", "mlserver": "mlserver==1.7.1"}
SETTINGS = "plain", "batching"


class Running(NamedTuple):
    address: str
    pid: int


class Peers:
    def __init__(self, environments: Path, scratch: Path, model: Path, size: int) -> None:
        """`size` is that of the model's observations."""
        self._environments, self._scratch, self._width = environments, scratch, size + len(EXTRA)
        self._variables = {
            MODEL_VARIABLE: str(model),
            "PYTHONPATH": f"{ROOT}:{ROOT / 'serving'}",
            "OPENBLAS_NUM_THREADS": "1",
            # As for Tailwise's workers.
            "MALLOC_MMAP_THRESHOLD_": str(2**23),
            "MALLOC_TRIM_THRESHOLD_": str(2**24),
        }

    @contextmanager
    def triton(self) -> Iterator[Running]:
        site = next(self._installed("triton").glob("lib/*/site-packages"))
        home, python = site / "pytriton" / "tritonserver", site.parent.name.removeprefix("python")
        stub = home / "python_backend_stubs" / python / "triton_python_backend_stub"
        if not (placed := home / "backends" / "python" / stub.name).exists():
            shutil.copy(stub, placed)
        # Its Python ignores PYTHONPATH.
        paths = [*self._variables["PYTHONPATH"].split(":"), str(site)]
        shim = f"import sys; sys.path[:0] = {paths!r}\nfrom {__package__}.triton_model import *"
        for setting in SETTINGS:
            (folder := self._scratch / "triton" / setting / "1").mkdir(parents=True)
            (folder / "model.py").write_text(shim)
            (folder.parent / "config.pbtxt").write_text(self._triton_config(setting))
        port = free_port()
        words = [
            *(str(home / "bin" / "tritonserver"), f"--backend-directory={home / 'backends'}"),
            *(f"--model-repository={self._scratch / 'triton'}", "--grpc-address=127.0.0.1"),
            *(f"--grpc-port={port}", "--allow-http=false", "--allow-metrics=false"),
        ]
        libraries = str(site / "nvidia_pytriton.libs")
        with self._started("triton", words, port, LD_LIBRARY_PATH=libraries) as it:
            yield it

    @contextmanager
    def mlserver(self) -> Iterator[Running]:
        """Without its pool of workers, which it must be to stream, and which is cheaper."""
        (folder := self._scratch / "mlserver").mkdir()
        port = free_port()
        settings = {"host": "127.0.0.1", "grpc_port": port, "http_port": free_port()}
        settings |= {"parallel_workers": 0, "debug": False, "gzip_enabled": False}
        (folder / "settings.json").write_text(json.dumps(settings | {"metrics_endpoint": None}))
        for setting in SETTINGS:
            model = {"name": setting, "implementation": f"{__package__}.mlserver_model.Model"}
            batching = (
                {"max_batch_size": 64, "max_batch_time": 0.01} if setting == "batching" else {}
            )
            (folder / setting).mkdir()
            (folder / setting / "model-settings.json").write_text(json.dumps(model | batching))
        words = [str(self._installed("mlserver") / "bin" / "mlserver"), "start", str(folder)]
        with self._started("mlserver", words, port) as it:
            yield it

    @contextmanager
    def mlflow(self) -> Iterator[Running]:
        (folder := self._scratch / "mlflow").mkdir()
        add_to_model(model := Model(), loader_module="benchmarks.peers.mlflow_model")
        model.save(str(folder / "MLmodel"))
        words = [sys.executable, "-m", "mlflow", "models", "serve", "--model-uri", str(folder)]
        words += ["--env-manager=local", "--host=127.0.0.1", f"--port={(port := free_port())}"]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        with self._started("mlflow", words, port, PATH=path, UVICORN_ACCESS_LOG="false") as it:
            yield it

    @contextmanager
    def grpcio(self) -> Iterator[Running]:
        port = free_port()
        words = [sys.executable, "-m", "benchmarks.peers.grpcio_server", f"127.0.0.1:{port}"]
        with self._started("grpcio", words, port) as it:
            yield it

    def _triton_config(self, setting: str) -> str:
        """With batching, Triton puts the axis of rows in front by itself."""
        rows = "" if setting == "batching" else "-1, "
        lines = [
            'backend: "python"',
            "max_batch_size: 256 dynamic_batching {}" if setting == "batching" else "",
            f'input {{ name: "rows" data_type: TYPE_FP32 dims: [{rows}{self._width}] }}',
            *(
                f'output {{ name: "{n}" data_type: TYPE_{t} dims: [{rows}-1] }}'
                for n, t in OUTPUTS.items()
            ),
            "instance_group { count: 1 kind: KIND_CPU }",
        ]
        return "\n".join(lines)

    def _installed(self, peer: str) -> Path:
        folder = self._environments / peer
        if not (folder / "installed").exists():
            subprocess.run([SYSTEM_PYTHON, "-m", "venv", folder], check=True)
            install = [
                str(folder / "bin" / "pip"),
                "install",
                "--quiet",
                PACKAGES[peer],
                "onnxruntime",
            ]
            subprocess.run(install, check=True)
            (folder / "installed").touch()
        return folder

    @contextmanager
    def _started(
        self, name: str, words: Sequence[str], port: int, **variables: str
    ) -> Iterator[Running]:
        log = self._scratch / f"{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                words,
                cwd=self._scratch,
                env=os.environ | self._variables | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

        def listens() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{name} did not start")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(listens, 120)
            yield Running(f"127.0.0.1:{port}", process.pid)
        except Exception as error:
            if process.poll() is not None:
                error.add_note(f"{name} has stopped. Its log ends:\n{log.read_text()[-2000:]}")
            raise
        finally:
            # Gently at first, or Triton's shared memory would stay behind.
            for number in signal.SIGTERM, signal.SIGKILL:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
                process.wait()
