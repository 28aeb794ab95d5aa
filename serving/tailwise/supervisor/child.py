"""A worker process, as its supervisor sees it."""

import os
import subprocess
import sys
from collections.abc import Iterable
from multiprocessing import Pipe
from threading import Timer

from tailwise.errors import BadBundle, TailwiseError
from tailwise.server.orders import Configure, Load, Order, Ping, Secure, Serve
from tailwise.server.settings import Security, Settings
from tailwise.supervisor.releases import Release

LOAD_SECONDS = 120
REPLY_SECONDS = 30

_USUAL_ENVIRONMENT = {
    # gRPC's own log is not JSON, and one caller with a bad handshake could flood it.
    "GRPC_VERBOSITY": "NONE",
    # BLAS would start a spinning thread for each of the host's cores, whatever the container has.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each batch's arrays back to the kernel, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**23),
    "MALLOC_TRIM_THRESHOLD_": str(2**24),
    # It would also keep a heap for each thread, and those fragment as models are swapped.
    "MALLOC_ARENA_MAX": "1",
}


class Lost(TailwiseError):
    """The process died, or was killed for giving no reply."""


class Child:
    def __init__(self, settings: Settings, number: int, environment: dict[str, str]) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # -P keeps modules in the working directory from being imported.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tailwise.server", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=_USUAL_ENVIRONMENT | dict(os.environ) | environment,
            )
        # It is sent with the first order, so that nothing waits here for the child to start.
        self._configure: Configure | None = Configure(settings=settings, number=number)
        self._keys: set[str] = set()

    def load(self, release: Release) -> None:
        if release.key in self._keys:
            return
        files = release.bundle.files()
        order = Load(key=release.key, name=release.name, version=release.version, files=(*files,))
        if fault := self._order(order, files.values(), LOAD_SECONDS):
            raise BadBundle(fault)
        self._keys.add(release.key)

    def serve(self, order: Serve) -> None:
        if fault := self._order(order):
            raise TailwiseError(fault)
        self._keys = {routing.main for routing in order.routes.values()}

    def secure(self, security: Security) -> None:
        self._order(Secure(security=security))

    def ping(self) -> None:
        self._order(Ping())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._connection.close()

    def _order(
        self, order: Order, frames: Iterable[bytes] = (), seconds: float = REPLY_SECONDS
    ) -> str:
        """Returns the fault, if there was one."""
        if configure := self._configure:
            self._configure = None
            self._order(configure)
        watchdog = Timer(seconds, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            for frame in order.model_dump_json().encode(), *frames:
                self._connection.send_bytes(frame)
            return self._connection.recv_bytes().decode()
        except (EOFError, OSError):
            raise Lost(f"the process crashed, or gave no reply in {seconds:g} s") from None
        finally:
            watchdog.cancel()
