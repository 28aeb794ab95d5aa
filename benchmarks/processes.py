"""Runs the `tailwise` command, and an MLflow server, as a user does."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar
from urllib.request import urlopen

import psutil
from prometheus_client.parser import text_string_to_metric_families

TAILWISE = str(Path(sys.executable).with_name("tailwise"))
ROOT = Path(__file__).parent.parent

Result = TypeVar("Result")


def eventually(condition: Callable[[], Result], seconds: float = 30) -> Result:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"it did not happen within {seconds:g} s")
        time.sleep(0.01)
    return result


def cpu_seconds(pid: int, alone: bool = False) -> float:
    """Of a process and all that it started, by the scheduler's clock, which is finer than ticks."""
    root, total = psutil.Process(pid), 0.0
    for process in [root] if alone else [root, *root.children(recursive=True)]:
        # Linux's name for another process's CPU clock.
        with suppress(OSError):
            total += time.clock_gettime(~process.pid << 3 | 2)
    return total


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stderr is not None
        self.process, self.lines = process, list[str]()
        for line in process.stderr:
            if line.startswith("Serving "):
                break
            self.lines.append(line)
        else:
            raise RuntimeError(f"the server did not start: {''.join(self.lines)}")
        self.address = line.split()[-1]
        self.reader = Thread(target=self.lines.extend, args=[process.stderr])
        self.reader.start()

    def events(self, message: str) -> list[dict[str, Any]]:
        return [event for event in map(json.loads, self.lines[:]) if event["message"] == message]

    def workers(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children()

    def memory(self) -> int:
        """Resident bytes, in all of its processes."""
        total = psutil.Process(self.process.pid).memory_info().rss
        for worker in self.workers():
            with suppress(psutil.NoSuchProcess):
                total += worker.memory_info().rss
        return total

    def scrape(self) -> str:
        with urlopen(f"http://{self.events('ready')[0]['metrics']}/metrics") as page:
            return str(page.read().decode())

    def metric(self, name: str, **labels: str) -> float:
        """The sum over the series with these labels."""
        families = text_string_to_metric_families(self.scrape())
        samples = (sample for family in families for sample in family.samples)
        wanted = f"tailwise_{name}", labels.items()
        return sum(
            s.value for s in samples if s.name == wanted[0] and wanted[1] <= s.labels.items()
        )


@contextmanager
def serving(*arguments: object, **options: Any) -> Iterator[Server]:
    """`tailwise serve` on a free port, from the moment that it is ready."""
    command = [TAILWISE, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        server = None
        try:
            yield (server := Server(process))
        finally:
            process.terminate()
            if server:
                server.reader.join()


class MlflowServer:
    """On loopback, with its database and artifacts in `folder`. It can be killed and restarted."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self.uri = f"http://127.0.0.1:{self._port}"

    def start(self) -> None:
        words = f"server --port {self._port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
        self._process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", *words.split()],
            cwd=self._folder,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        eventually(self._answers, 120)

    def signal(self, number: int) -> None:
        """To all of its processes."""
        os.killpg(self._process.pid, number)

    def kill(self) -> None:
        if self._process.poll() is None:
            self.signal(signal.SIGKILL)
            self._process.wait()

    def _answers(self) -> bool:
        with suppress(OSError), urlopen(f"{self.uri}/health"):
            return True
        time.sleep(0.1)
        return False
