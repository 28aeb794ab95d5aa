"""A worker's life: it takes orders on one thread, and answers calls on another."""

import asyncio
import logging
import os
import signal
import sys
import time
from contextlib import nullcontext
from multiprocessing.connection import Connection
from threading import Thread
from typing import NoReturn
from weakref import WeakSet

import uvloop

from tailwise.bundle import Bundle
from tailwise.errors import TailwiseError
from tailwise.server import memory, metrics
from tailwise.server.catalog import Catalog, Served
from tailwise.server.listener import Listener
from tailwise.server.logs import start_logging
from tailwise.server.orders import ORDER, Configure, Load, Ping, Secure, Serve

# How long a computing thread may keep the one that answers calls waiting for the interpreter.
SWITCH_SECONDS = 0.0005
RETIRING_SECONDS = 0.25

_log = logging.getLogger(__name__)


def work(socket: int) -> NoReturn:
    start_logging()
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        uvloop.run(_Worker(Connection(socket)).run())
    except Exception:
        _log.exception("worker failed")
    os._exit(1)


class _Worker:
    _listener: Listener

    def __init__(self, supervisor: Connection) -> None:
        self._supervisor = supervisor
        self._loaded: dict[str, Served] = {}
        self._listening = False

    async def run(self) -> NoReturn:
        self._loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        self._loop.add_signal_handler(signal.SIGTERM, stopping.set)
        Thread(target=self._take_orders, daemon=True).start()
        await stopping.wait()
        if self._listening:
            await self._listener.drain()
        # grpcio's own stop gives CANCELLED to calls that race with it, which no client retries.
        os._exit(0)

    def _take_orders(self) -> NoReturn:
        try:
            while True:
                self._supervisor.send_bytes(self._fault_of_next_order().encode())
        except (EOFError, ConnectionError):
            # The supervisor is gone, and its successor will want the port.
            os._exit(0)
        except Exception:
            _log.exception("worker failed")
            os._exit(1)

    def _fault_of_next_order(self) -> str:
        try:
            match order := ORDER.validate_json(self._supervisor.recv_bytes()):
                case Configure():
                    self._settings = order.settings
                    metrics.keep_as(order.number)
                case Load():
                    self._load(order)
                case Serve():
                    self._switch(order)
                case Secure():
                    secured = self._listener.secure(order.security)
                    asyncio.run_coroutine_threadsafe(secured, self._loop).result()
                case Ping():
                    asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop).result()
                    memory.release_unused()
        except TailwiseError as error:
            return str(error)
        return ""

    def _load(self, order: Load) -> None:
        files = {name: self._supervisor.recv_bytes() for name in order.files}
        size, device = sum(map(len, files.values())), self._settings.device
        with self._listener.core.watchdog.loading(size) if self._listening else nullcontext():
            bundle = Bundle.parse(files.__getitem__)
            self._loaded[order.key] = Served(bundle, order.name, order.version, device)

    def _switch(self, order: Serve) -> None:
        retired = WeakSet(self._loaded.values())
        asyncio.run_coroutine_threadsafe(self._serve(order), self._loop).result()
        retired.difference_update(self._loaded.values())
        # Calls under way still hold them. If those take long, a later ping frees the memory.
        deadline = time.monotonic() + RETIRING_SECONDS
        while retired and time.monotonic() < deadline:
            time.sleep(RETIRING_SECONDS / 50)
        memory.release_unused()

    async def _serve(self, order: Serve) -> None:
        catalog = Catalog(order.routes, self._loaded)
        self._loaded = catalog.served.copy()
        if self._listening:
            self._listener.core.catalog = catalog
        else:
            self._listener = Listener(catalog, self._settings)
            await self._listener.start()
            self._listening = True
