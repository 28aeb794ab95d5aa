"""Callers with plain stubs, which retry nothing."""

import queue
import time
from collections import Counter
from contextlib import contextmanager
from threading import Event, Thread
from typing import NamedTuple

import grpc

from tailwise.v1 import policy_pb2 as pb
from tailwise.v1.policy_pb2_grpc import PolicyServiceStub


def connect(address, *options):
    """On a connection of its own."""
    own = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    return grpc.insecure_channel(address, [*own, *options])


@contextmanager
def stub_for(address, *options):
    with connect(address, *options) as channel:
        yield PolicyServiceStub(channel)


def status_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


class Stream:
    def __init__(self, stub):
        self._requests = queue.SimpleQueue()
        self.replies = stub.ActStream(iter(self._requests.get, None))

    def ask(self, request):
        self._requests.put(request)
        return next(self.replies)

    def close(self):
        self._requests.put(None)
        self.replies.cancel()


class Reply(NamedTuple):
    caller: int
    sent: float
    seconds: float
    status: str
    version: str = ""
    scores: tuple[float, ...] = ()


class Traffic:
    """Its callers take turns at the three methods, and each asks for the mean at [0, 0]."""

    def __init__(self, address, model="", callers=3, pause=0.002):
        self.replies, self.latest = [], [None] * callers
        self._stop, self._pause = Event(), pause
        self._threads = [
            Thread(target=self._call, args=[i, address, model]) for i in range(callers)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    @property
    def statuses(self):
        return Counter(reply.status for reply in self.replies)

    def all_on(self, version):
        return set(self.latest) == {str(version)}

    def _call(self, caller, address, model):
        single = pb.ActRequest(model=model, observation=[0, 0])
        batch = pb.ActBatchRequest(model=model, observations=[0, 0] * 100)
        # A caller that reconnects to a dying worker would otherwise fail its calls for a second.
        with stub_for(address, ("grpc.initial_reconnect_backoff_ms", 100)) as stub:
            stream = None
            while not self._stop.wait(self._pause):
                sent = time.monotonic()
                try:
                    if caller % 3 == 0:
                        reply = stub.Act(single, timeout=20)
                    elif caller % 3 == 1:
                        reply = stub.ActBatch(batch, timeout=20)
                    else:
                        reply = (stream := stream or Stream(stub)).ask(single)
                except grpc.RpcError as error:
                    outcome, stream = [error.code().name], stream and stream.close()
                else:
                    scores = tuple(set(reply.scores)) if caller % 3 == 1 else (reply.score,)
                    outcome = ["OK" if reply.version else "ERROR", reply.version, scores]
                    self.latest[caller] = reply.version
                self.replies.append(Reply(caller, sent, time.monotonic() - sent, *outcome))
            if stream:
                stream.close()
