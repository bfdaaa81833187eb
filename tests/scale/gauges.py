"""Reads what a daemon spends. Processor time stays true on a busy machine; the wall clock does not."""

import os
import re
import sys
import time
from pathlib import Path

from harness import BUILD, eventually, program

PATIENCE_SECONDS = 900


def processor_ms(pid):
    """Of all its threads. The clock's number is what clock_getcpuclockid gives on Linux."""
    return time.clock_gettime(~pid << 3 | 2) * 1e3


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
    pauses = daemon.folder / "pauses"
    pauses.write_bytes(bytes(8))
    timer = {"LD_PRELOAD": BUILD / "tests/scale/.libs/pauses.so", "SLOTGATE_PAUSES": pauses}
    words = [program("slotgated"), "-c", daemon.config]
    daemon.process = daemon.spawn(words, "daemon", env=daemon.environment | timer)
    eventually(daemon.answers, PATIENCE_SECONDS)
    return processor_ms(daemon.process.pid)


def longest_pause_ms(daemon):
    """Of the loop, since this was last asked or the daemon was started by `start_ms`."""
    wait_until_quiet(daemon)
    with open(daemon.folder / "pauses", "r+b", buffering=0) as file:
        longest_ns = int.from_bytes(file.read(), sys.byteorder)
        os.pwrite(file.fileno(), bytes(8), 0)
    assert longest_ns, "the loop is not being timed"
    return longest_ns / 1e6
