"""Reads what a daemon spends. Processor time stays true on a busy machine; the wall clock does not."""

import re
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from harness import eventually, program

PATIENCE_SECONDS = 900


def processor_ms(pid):
    """Of all its threads. The clock's number is what clock_getcpuclockid gives on Linux."""
    return time.clock_gettime(~pid << 3 | 2) * 1e3


def loop_ms(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/schedstat").read_text().split()[0]) / 1e6


def memory_mib(daemon, field):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def spent_ms(daemon, action, times=1):
    before = processor_ms(daemon.process.pid)
    for _ in range(times):
        action()
    return (processor_ms(daemon.process.pid) - before) / times


def idle_percent(daemon, seconds=3):
    return spent_ms(daemon, lambda: time.sleep(seconds)) / seconds / 10


def wait_until_quiet(daemon):
    eventually(lambda: idle_percent(daemon, 1) < 10, PATIENCE_SECONDS)


def start_ms(daemon):
    daemon.process = daemon.spawn([program("slotgated"), "-c", daemon.config], "daemon")
    eventually(daemon.answers, PATIENCE_SECONDS)
    return processor_ms(daemon.process.pid)


@contextmanager
def watching_the_loop(daemon):
    """Gives a list that fills with the loop's processor time from each answer to the next."""
    pauses, done = [], threading.Event()

    def watch():
        before = loop_ms(daemon)
        while not done.wait(0.005):
            daemon.get("/healthz")
            now = loop_ms(daemon)
            pauses.append(now - before)
            before = now

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield pauses
    finally:
        done.set()
        watcher.join()
