"""Drives a worker process over the line protocol."""

import json
import os
import select
import signal
import socket
import time
from collections import Counter
from contextlib import suppress
from functools import partialmethod

from .php import php_worker
from .programs import TIMEOUT_SECONDS, program
from .python import python_worker

# How to start each language's worker.
LANGUAGES = {"c": lambda: [program("worker")], "php": php_worker, "python": python_worker}

RACE_HEAD_START_NS = 20_000_000


class Answer(dict):
    """A worker's answer. Its fields read as attributes, and it is true when the result is ok."""

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(f"no {name!r} in {dict(self)}")
        return self[name]

    def __bool__(self):
        return self["result"] == "ok"


class Worker:
    def __init__(self, daemon, line, pid):
        self.daemon, self.pid = daemon, pid
        self._line, self._lines = line, line.makefile("rb")
        self._handle = os.pidfd_open(pid)
        line.settimeout(TIMEOUT_SECONDS)
        daemon.workers_started.append(self)
        self.opened = self.receive()

    @classmethod
    def start(cls, daemon, language, **options):
        ours, theirs = socket.socketpair()
        with theirs:
            process = daemon.spawn(LANGUAGES[language](), stdin=theirs, stdout=theirs, **options)
        return cls(daemon, ours, process.pid)

    def send(self, call, lease=None, **fields):
        """Starts a call without waiting for its answer. `lease` may be an acquire's answer."""
        if lease is not None:
            fields["lease"] = lease.lease if isinstance(lease, Answer) else lease
        line = json.dumps({"call": call, **fields}, default=lambda raw: {"hex": raw.hex()})
        self._line.sendall(line.encode() + b"\n")

    def receive(self):
        line = self._lines.readline()
        assert line, f"worker {self.pid} died"
        answer = Answer(json.loads(line))
        if "results" in answer:
            answer["results"] = Counter(answer["results"])
            answer["result"] = "ok" if set(answer["results"]) == {"ok"} else "mixed"
        return answer

    def call(self, call, lease=None, **fields):
        self.send(call, lease, **fields)
        return self.receive()

    check = partialmethod(call, "check")
    acquire = partialmethod(call, "acquire")
    update = partialmethod(call, "update")
    settle = partialmethod(call, "settle")
    cancel = partialmethod(call, "cancel")
    abandon = partialmethod(call, "abandon")
    reroute = partialmethod(call, "reroute")
    cooldown = partialmethod(call, "cooldown")
    consume = partialmethod(call, "consume")

    def fork(self):
        path = self.daemon.folder / f"fork-{len(self.daemon.workers_started)}.sock"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.settimeout(TIMEOUT_SECONDS)
            listener.bind(str(path))
            listener.listen()
            pid = self.call("fork", path=str(path)).pid
            return Worker(self.daemon, listener.accept()[0], pid)

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._handle, number)

    pause = partialmethod(send_signal, signal.SIGSTOP)
    resume = partialmethod(send_signal, signal.SIGCONT)

    def has_ended(self, seconds=0):
        ending = select.poll()
        ending.register(self._handle)
        return bool(ending.poll(seconds * 1000))

    def kill(self):
        self.send_signal(signal.SIGKILL)
        assert self.has_ended(TIMEOUT_SECONDS)

    def close(self):
        """Lets it close its gate and exit."""
        self._line.shutdown(socket.SHUT_WR)
        assert self.has_ended(TIMEOUT_SECONDS)

    def discard(self):
        """An idle worker gets a moment to exit by itself, so that its leaks are reported."""
        self._line.shutdown(socket.SHUT_WR)
        if not self.has_ended(1):
            self.kill()
        self._lines.close()
        self._line.close()
        os.close(self._handle)


def race(workers, call, repeat=1, **fields):
    """Has every worker begin the same call at one instant. Returns the sum of their results."""
    start_ns = time.monotonic_ns() + RACE_HEAD_START_NS
    for worker in workers:
        worker.send(call, repeat=repeat, start_ns=start_ns, **fields)
    return sum((worker.receive().results for worker in workers), Counter())
