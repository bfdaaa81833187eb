"""Finds the built programs, and waits for things."""

import os
import socket
import subprocess
import time
from collections import deque
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("SLOTGATE_BUILD", ROOT / "build")).resolve()
TIMEOUT_SECONDS = 60

FOLDERS = {"slotgated": "daemon", "slotgate": "client/cli"}


def program(name):
    """The program itself, not libtool's wrapper script. Run it with Daemon.environment."""
    folder = BUILD / FOLDERS.get(name, "tests/scenario")
    for candidate in (folder / ".libs" / name, folder / name):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"{name} is not in {BUILD}: run `make check`, or set SLOTGATE_BUILD")


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


_recent_ports = deque(maxlen=500)
_LANE = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_LANES = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))


def free_port():
    """Not one that was lately handed out, whose server may be still to start, or down for now.

    Processes that test side by side take different ports, in pairs, as Linux offers odd ones first.
    """
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
            if port // 2 % _LANES == _LANE and port not in _recent_ports:
                _recent_ports.append(port)
                return port


def eventually(condition, seconds=10):
    """Polls until the condition is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.01)
    return value
