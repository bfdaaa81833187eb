"""The benchmark's rows for PHP. contender.php is their worker."""

from pathlib import Path

from harness import eventually
from harness.php import php_options
from rows import CALLERS, LEASE_BURST, Figure, booked_items, budgeted, config, time_sides

DRAWS, CALLS = 250_000, 200_000
OPCACHE = ["-d", "zend_extension=opcache", "-d", "opcache.enable_cli=1"]
APCU = ["-d", "apc.enable_cli=1", "-d", "apc.shm_size=128M"]


def php_side(stage, name, place, load, calls, wrap=()):
    options = [*php_options("apcu", "mbstring", "ctype"), *OPCACHE, *APCU]
    program = ["php", *options, Path(__file__).with_name("contender.php")]
    return stage.side(name, place, load, calls, wrap=wrap, program=program).meet_every_caller()


def php_gate(stage, name, daemon, load, calls=CALLS):
    return php_side(stage, name, daemon.socket, load, calls, stage.options.wrap)


def php_check(stage):
    load = stage.workload(CALLERS, draws=DRAWS)
    daemon = stage.new_daemon().start(config(load.callers))
    sides = {
        "slotgate": php_gate(stage, "check", daemon, load),
        "with new Gate()": php_gate(stage, "new-gate", daemon, load),
        "with headers()": php_gate(stage, "headers", daemon, load),
        "the same check in C": stage.gate("check", daemon, load, CALLS),
        "the PHP loop alone": php_side(stage, "loop", stage.host.folder, load, CALLS),
        "apcu": php_side(stage, "apcu", stage.host.folder, load, CALLS),
    }
    if stage.options.peers:
        sides["symfony"] = php_side(stage, "symfony", stage.host.folder, load, 2000)
    times = time_sides(stage, **sides)
    yield from (Figure(name, value, "ns") for name, value in times.items())
    for peer, factor in {"apcu": 5, "symfony": 500}.items():
        if peer in times:
            yield Figure(f"{peer} / slotgate", times[peer] / times["slotgate"], "x", None, factor)


def time_leases(stage, name, calls, **others):
    """Each burst is booked before the next begins."""
    load = stage.workload(CALLERS, draws=DRAWS)
    daemon = budgeted(stage, load)
    side = php_gate(stage, name, daemon, load, calls)

    def burst():
        nanoseconds = side.nanoseconds_a_call()
        eventually(lambda: booked_items(daemon) == side.calls_made, 60)
        return nanoseconds

    for label, other in others.items():
        others[label] = php_side(stage, other, stage.host.folder, load, calls).nanoseconds_a_call
    return stage.medians(slotgate=burst, **others)


def php_lease(stage):
    yield Figure("acquire and settle", time_leases(stage, "lease", LEASE_BURST)["slotgate"], "ns")


def php_middleware(stage):
    for name in ("psr15", "laravel"):
        times = time_leases(stage, name, LEASE_BURST // 5, bare=f"{name}-bare")
        yield Figure(f"{name}, bare request", times["bare"], "ns")
        yield Figure(f"{name}, added", times["slotgate"] - times["bare"], "ns")


PHP_ROWS = {"php-check": php_check, "php-lease": php_lease, "php-middleware": php_middleware}
