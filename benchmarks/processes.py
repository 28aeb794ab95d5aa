"""Runs the `tailwise` command as a user does."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

TAILWISE = str(Path(sys.executable).with_name("tailwise"))
ROOT = Path(__file__).parent.parent


class Server(NamedTuple):
    address: str
    process: subprocess.Popen[str]


@contextmanager
def serving(*arguments: str | Path, **options: Any) -> Iterator[Server]:
    """`tailwise serve` on a free port, from the moment that it is ready."""
    command = [TAILWISE, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            assert process.stderr is not None
            said = ""
            for line in process.stderr:
                if line.startswith("Serving "):
                    break
                said += line
            else:
                raise RuntimeError(f"the server did not start: {said}")
            yield Server(line.split()[-1], process)
        finally:
            process.terminate()
