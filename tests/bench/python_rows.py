"""The benchmark's rows for Python. contender.py is their worker."""

from functools import partial
from pathlib import Path

from harness import eventually
from harness.python import PYTHON, conda_python, python_command
from rows import CALLERS, LEASE_BURST, Figure, booked_items, budgeted, config, time_sides

DRAWS, CALLS = 250_000, 200_000


def python_side(stage, name, place, load, calls, wrap=()):
    """Debian's `limits` is too old, so with peers every side runs on conda-forge's Python."""
    python = conda_python() if stage.options.peers else PYTHON
    program = python_command(Path(__file__).with_name("contender.py"), python=python)
    return stage.side(name, place, load, calls, wrap=wrap, program=program).meet_every_caller()


def python_gate(stage, name, daemon, load, calls=CALLS):
    return python_side(stage, name, daemon.socket, load, calls, stage.options.wrap)


def python_check(stage):
    load = stage.workload(CALLERS, draws=DRAWS)
    daemon = stage.new_daemon().start(config(load.callers))
    sides = {
        "slotgate": python_gate(stage, "check", daemon, load),
        "with headers()": python_gate(stage, "headers", daemon, load),
        "the same check in C": stage.gate("check", daemon, load, CALLS),
    }
    if stage.options.peers:
        sides["limits"] = python_side(stage, "limits", stage.host.folder, load, 10_000)
        sides["redis-py"] = python_side(stage, "redis", stage.redis(), load, 3000)
    times = time_sides(stage, **sides)
    yield from (Figure(name, value, "ns") for name, value in times.items())
    for peer, factor in {"limits": 50, "redis-py": 180}.items():
        if peer in times:
            yield Figure(f"{peer} / slotgate", times[peer] / times["slotgate"], "x", None, factor)


def lease_bursts(stage, name, load, calls):
    """A measure whose leases are booked before the next one begins."""
    daemon = budgeted(stage, load)
    side = python_gate(stage, name, daemon, load, calls)

    def burst():
        nanoseconds = side.nanoseconds_a_call()
        eventually(lambda: booked_items(daemon) == side.calls_made, 60)
        return nanoseconds

    return burst


def python_lease(stage):
    bursts = partial(
        lease_bursts, stage, load=stage.workload(CALLERS, draws=DRAWS), calls=LEASE_BURST
    )
    times = stage.medians(plain=bursts("lease"), asynchronous=bursts("async-lease"))
    yield Figure("acquire and settle", times["plain"], "ns")
    yield Figure("acquire_async and settle", times["asynchronous"], "ns")


def python_middleware(stage):
    load, calls = stage.workload(CALLERS, draws=DRAWS), LEASE_BURST // 5
    for name in ("wsgi", "asgi"):
        bare = python_side(stage, f"{name}-bare", stage.host.folder, load, calls)
        times = stage.medians(
            bare=bare.nanoseconds_a_call, slotgate=lease_bursts(stage, name, load, calls)
        )
        yield Figure(f"{name}, bare request", times["bare"], "ns")
        yield Figure(f"{name}, added", times["slotgate"] - times["bare"], "ns")


PYTHON_ROWS = {
    "python-check": python_check,
    "python-lease": python_lease,
    "python-middleware": python_middleware,
}
