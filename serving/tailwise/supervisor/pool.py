"""Keeps the workers alive, and all on the same models."""

import logging
import os
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import suppress
from threading import Event, Lock, Thread

import loky

from tailwise.errors import BadBundle, TailwiseError
from tailwise.server.orders import Serve
from tailwise.server.settings import Security, Settings
from tailwise.supervisor import metrics
from tailwise.supervisor.child import Child, Lost
from tailwise.supervisor.releases import Release

PING_SECONDS = 5
# Once one worker has loaded a version, a stuck one holds it up for no longer than this.
STRAGGLER_SECONDS = 2
# After a replacement that fails to start, or soon dies: the least and the most.
PAUSE_SECONDS = 0.25, 8.0
# Beyond the time that draining may take.
EXIT_SECONDS = 3

_log = logging.getLogger(__name__)


def usual_workers(device: str) -> int:
    """A container's CPU limit is a wish for so many cores. A machine's size is not."""
    if device == "cuda":
        # Each process opens a CUDA context of its own, and they take turns on the one GPU.
        return 1
    allowed: int = loky.cpu_count()
    return allowed if allowed < (os.cpu_count() or 1) else 1


class Pool:
    def __init__(self, settings: Settings, environment: dict[str, str]) -> None:
        self._settings, self._environment = settings, environment
        self._workers = [Child(settings, number, environment) for number in range(settings.workers)]
        # For each worker, while it is being talked to.
        self._locks = [Lock() for _ in self._workers]
        self._stopping, self._spawning = Event(), Lock()

    def preload(self, release: Release) -> None:
        """Before the start, the workers load one model while the next is tried."""

        def load(number: int) -> None:
            # `start` meets the same fault, and reports it.
            with suppress(TailwiseError):
                self._prepare(number, [release])

        for number in range(len(self._workers)):
            Thread(target=load, args=[number], daemon=True).start()

    def start(self, releases: Sequence[Release], order: Serve) -> None:
        self._current = releases, order
        for worker, lock in zip(self._workers, self._locks, strict=True):
            with lock:
                _load(worker, releases)
        for number, worker in enumerate(self._workers):
            with self._locks[number]:
                worker.serve(order)
            metrics.workers.inc()
            Thread(target=self._keep, args=[number], daemon=True).start()

    def switch(self, releases: Sequence[Release], order: Serve) -> None:
        """All workers load before any answers, so they change within milliseconds of each other."""
        threads = ThreadPoolExecutor(2 * len(self._workers))
        try:
            loads = [threads.submit(self._prepare, n, releases) for n in range(len(self._workers))]
            for load in as_completed(loads):
                if load.result():
                    break
            loaded, _ = wait(loads, STRAGGLER_SECONDS)
            for load in loaded:
                load.result()
            self._current = releases, order
            switches = {load: threads.submit(self._update, n) for n, load in enumerate(loads)}
            wait([switches[load] for load in loaded], STRAGGLER_SECONDS)
        finally:
            threads.shutdown(wait=False)

    def secure(self, security: Security) -> None:
        """A worker that is busy, or is being replaced, takes it up as soon as it can."""
        self._settings = self._settings.model_copy(update={"security": security})

        def tell(number: int) -> None:
            # One that is lost is replaced, and its successor starts with the new settings.
            with self._locks[number], suppress(Lost):
                self._workers[number].secure(self._settings.security)

        told = [Thread(target=tell, args=[n], daemon=True) for n in range(len(self._workers))]
        for thread in told:
            thread.start()
        deadline = time.monotonic() + STRAGGLER_SECONDS
        for thread in told:
            thread.join(max(deadline - time.monotonic(), 0))

    def stop(self) -> None:
        with self._spawning:
            self._stopping.set()
        deadline = time.monotonic() + self._settings.drain_seconds + EXIT_SECONDS
        for worker in self._workers:
            worker.process.terminate()
        for worker in self._workers:
            try:
                worker.process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                worker.process.kill()

    def _prepare(self, number: int, releases: Sequence[Release]) -> bool:
        with self._locks[number], suppress(Lost):
            self._workers[number].ping()
            try:
                _load(self._workers[number], releases)
            except Lost as error:
                if self._settings.device == "cpu":
                    raise
                # The trial ran on the CPU, so this is where a version first fails on a GPU.
                raise BadBundle(f"as a worker loaded it, {error}") from None
            return True
        return False

    def _update(self, number: int) -> None:
        with self._locks[number]:
            try:
                self._catch_up(self._workers[number])
            except TailwiseError:
                # It must not go on with the old versions.
                self._workers[number].process.kill()

    def _catch_up(self, worker: Child) -> None:
        releases, order = self._current
        _load(worker, releases)
        worker.serve(order)

    def _keep(self, number: int) -> None:
        pause = 0.0
        while True:
            worker, born = self._workers[number], time.monotonic()
            self._outlive(worker, self._locks[number])
            metrics.workers.dec()
            if self._stopping.is_set():
                return
            about = {"worker": worker.process.pid, "status": worker.process.returncode}
            _log.error("worker died", extra=about)
            metrics.worker_restarts.inc()
            pause *= time.monotonic() - born < max(PAUSE_SECONDS)
            while True:
                if self._stopping.wait(pause):
                    return
                pause = min(max(2 * pause, min(PAUSE_SECONDS)), max(PAUSE_SECONDS))
                if self._replace(number):
                    break
            metrics.workers.inc()

    def _outlive(self, worker: Child, lock: Lock) -> None:
        """A worker that fails to answer a ping is killed."""
        while worker.process.poll() is None:
            try:
                worker.process.wait(PING_SECONDS)
            except subprocess.TimeoutExpired:
                with lock, suppress(Lost):
                    worker.ping()

    def _replace(self, number: int) -> bool:
        with self._locks[number]:
            try:
                self._workers[number].kill()
                with self._spawning:
                    if self._stopping.is_set():
                        return False
                    self._workers[number] = Child(self._settings, number, self._environment)
                self._catch_up(self._workers[number])
            except (TailwiseError, OSError) as error:
                _log.error("worker failed to start", extra={"error": str(error)})
                self._workers[number].kill()
                return False
        _log.info("worker replaced", extra={"worker": self._workers[number].process.pid})
        return True


def _load(worker: Child, releases: Sequence[Release]) -> None:
    for release in releases:
        worker.load(release)
