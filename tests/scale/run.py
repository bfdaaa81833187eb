"""Measures the daemon at a usual size and at ten times that. Start it with `make scale`.

Each case yields its figures, with how each may grow. The run fails if one grows faster.
"""

import argparse
import hashlib
import resource
import sys
import time
from collections import namedtuple
from contextlib import closing
from itertools import count

from gauges import (
    PATIENCE_SECONDS,
    idle_percent,
    longest_pause_ms,
    memory_mib,
    processor_ms,
    spent_ms,
    start_ms,
    wait_until_quiet,
)
from harness import Daemon, eventually
from harness.books import repeat_change

# At ten times the size, a figure may be `factor` times as large, or up to `floor` whatever it was.
Growth = namedtuple("Growth", "factor floor")
LINEAR = Growth(20, 10)  # caches hold less of a larger job
FLAT = Growth(3, 10)
WITHIN_A_SECOND = Growth(0, 1000)
BATCH = 100_000


def commands_ms(daemon, *words, times=10):
    numbers = count()

    def run():
        number = next(numbers)
        daemon.command(*(word.format(number) for word in words))

    return spent_ms(daemon, run, times)


def configured_keys(daemon, size):
    """Tokens that the file lists, each with its SHA-256, a name and a plan."""
    digests = (hashlib.sha256(b"sk-%d" % number).hexdigest() for number in range(size))
    keys = "".join(
        f'{{ sha256 = "{digest}"; name = "key-{number}"; plan = "pro"; }},\n'
        for number, digest in enumerate(digests)
    )
    daemon.configure(f"""
        plans = {{ name = "pro"; limits = ( {{ rate = "60/min"; }}, {{ quota = "1M/month"; }} ); }};
        token = {{ keys = ( {keys} ); }};""")
    yield "Start, ms", start_ms(daemon), LINEAR
    yield "Heap after the start, MiB", memory_mib(daemon, "RssAnon"), LINEAR
    wait_until_quiet(daemon)
    yield "Reload, ms", spent_ms(daemon, daemon.reload), LINEAR
    yield "Longest pause of the loop so far, ms", longest_pause_ms(daemon), FLAT
    yield "Most memory, segment included, MiB", memory_mib(daemon, "VmHWM"), LINEAR
    yield "`set` of a user, ms", commands_ms(daemon, "set", "user", "{}", "--plan", "pro"), FLAT
    assert daemon.worker().check(token="sk-{n}", repeat=10)
    wait_until_quiet(daemon)
    yield (
        "`topup` of a token by name, ms",
        commands_ms(daemon, "topup", "token", "key-{}", "5 requests"),
        FLAT,
    )
    yield "`usage` of a token by text, ms", commands_ms(daemon, "usage", "token", "sk-{}"), FLAT
    yield (
        "`set` of a tier's default, ms",
        commands_ms(daemon, "set", "ip", "--rate", "1{}/s", times=1),
        LINEAR,
    )
    yield "Scrape, ms", spent_ms(daemon, daemon.metrics, 20), FLAT
    yield "Idle, % of a core", idle_percent(daemon), Growth(3, 3)


def changed_keys(daemon, size):
    """Users that an admin has put on a plan."""
    daemon.start('plans = { name = "pro"; limits = { quota = "1M/month"; }; };')
    users = (f"user:{number}" for number in range(size - 1))
    repeat_change(daemon, ["set", "user", "ann", "--plan", "pro"], users)
    yield "Start, ms", start_ms(daemon), LINEAR
    yield "Heap after the start, MiB", memory_mib(daemon, "RssAnon"), LINEAR
    wait_until_quiet(daemon)
    one_more = commands_ms(daemon, "set", "user", "new-{}", "--plan", "pro")
    yield "`set` of one more, ms", one_more, FLAT
    yield "Reload, ms", spent_ms(daemon, daemon.reload), LINEAR


def check_ns(worker, size, **keys):
    before = processor_ms(worker.pid)
    for first in range(0, size, BATCH):
        assert worker.check(first=first, repeat=min(BATCH, size - first), **keys), (
            "a check was refused"
        )
    return (processor_ms(worker.pid) - before) * 1e6 / size


def live_keys(daemon, size):
    """IPs with a rate, and a tenth as many users with a quota, which the ledger keeps."""
    users, limits = size // 10, 'ip = {{ limits = {{ rate = "{}/30d"; }}; }};'
    rest = f"""capacity = {{ ip = {size}; user = {users}; }};
               user = {{ limits = {{ quota = "100/month"; }}; }};"""
    daemon.configure(limits.format(100) + rest)
    yield "Start, ms", start_ms(daemon), LINEAR
    worker = daemon.worker()
    yield "Check of a new IP, ns", check_ns(worker, size, ip="{ip}"), FLAT
    yield "Check of a live IP, ns", check_ns(worker, size, ip="{ip}"), FLAT
    check_ns(worker, users, user="user-{n}")
    yield "Longest pause of the loop so far, ms", longest_pause_ms(daemon), FLAT
    yield "Segment, MiB", daemon.json("status")["segment_bytes"] / 2**20, LINEAR
    yield "Heap, MiB", memory_mib(daemon, "RssAnon"), LINEAR
    yield "Idle, % of a core", idle_percent(daemon), Growth(3, 3)
    yield "Scrape, ms", spent_ms(daemon, daemon.metrics, 20), FLAT
    yield "`status`, ms", commands_ms(daemon, "status"), FLAT
    yield (
        "`forget` of a user, ms",
        commands_ms(daemon, "forget", "user", "user-{}", times=3),
        LINEAR,
    )
    daemon.configure(limits.format(200) + rest)
    yield "Reload that changes every IP's rate, ms", spent_ms(daemon, daemon.reload), LINEAR
    yield "Longest pause of the loop since, ms", longest_pause_ms(daemon), FLAT
    daemon.stop()
    yield "Restart, ms", start_ms(daemon), LINEAR
    daemon.kill()
    worker.kill()
    daemon.remove_segment()
    yield "Start after a reboot, ms", start_ms(daemon), LINEAR
    assert daemon.json("usage", "user", f"user-{users - 1}")["limits"][0]["used"] == 1


def idle_keys(daemon, size):
    """IPs that came once, for the keeper to reclaim while new ones press for their room."""
    daemon.configure(f'capacity = {{ ip = {size}; }}; ip = {{ limits = {{ rate = "1/s"; }}; }};')
    start_ms(daemon)
    worker, firsts = daemon.worker(), count(0, BATCH)

    def admit(goal):
        while goal > 0:
            results = worker.check(ip="{ip}", first=next(firsts), repeat=BATCH).results
            goal -= results["ok"]
            time.sleep(0.05 if results["full"] else 0)

    admit(size)
    yield (
        "Keeper's time for each new key, ns",
        spent_ms(daemon, lambda: admit(size)) * 1e6 / size,
        FLAT,
    )


def workers(daemon, size):
    """Processes, each with a lease open."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    daemon.start(f"user = {{ limits = {{ concurrent = {size}; }}; }};")
    crew, attach_ms = daemon.workers(size), []
    for worker in crew:
        before = processor_ms(worker.pid)
        assert worker.acquire(user="all")
        attach_ms.append(processor_ms(worker.pid) - before)
    yield "First call of the last ten, which attaches, µs", sum(attach_ms[-10:]) * 100, FLAT
    yield "Idle, % of a core", idle_percent(daemon), Growth(10, 3)
    yield "Scrape, ms", spent_ms(daemon, daemon.metrics, 20), FLAT
    probe = daemon.worker()
    for name, victims in [("One worker's seat", crew[:1]), ("All workers' seats", crew[1:])]:
        for worker in victims:
            worker.kill()
        began = time.monotonic()
        for _ in victims:
            eventually(lambda: probe.acquire(user="all"), PATIENCE_SECONDS)
        waited_ms = (time.monotonic() - began) * 1e3
        yield f"{name} free after a kill, ms by the wall clock", waited_ms, WITHIN_A_SECOND


def blocks(daemon, size):
    """Addresses that an admin has blocked, one call each."""
    secret = "s" * 24
    daemon.start(f'http = {{ listen = {daemon.port}; admin_secret = "{secret}"; }};')
    numbers = count()

    def block():
        address = ".".join(map(str, (0x0B000000 + 7 * next(numbers)).to_bytes(4, "big")))
        headers = {"Authorization": f"Bearer {secret}"}
        assert daemon.get(f"/api/ip/{address}/block", "POST", headers=headers).status == 200

    spent_ms(daemon, block, size - 100)
    yield "One more `block`, ms", spent_ms(daemon, block, 100), Growth(3, 0)
    daemon.stop()
    yield "Restart, ms", start_ms(daemon), LINEAR


CASES = {
    configured_keys: 100_000,
    changed_keys: 100_000,
    live_keys: 1_000_000,
    idle_keys: 1_000_000,
    workers: 100,
    blocks: 1000,
}


def measure(case, size):
    with closing(Daemon()) as daemon:
        return list(case(daemon, size))


def shown(figure):
    return f"{figure:,.0f}" if figure >= 10 else f"{figure:.1f}"


def compare(case, size):
    """Prints a table, and returns whether every figure grew as it may."""
    usual, tenfold, passed = measure(case, size), measure(case, 10 * size), True
    print(f"\n| `{case.__name__}` | {size:,} | {10 * size:,} |\n|---|--:|--:|")
    for (name, small, growth), (_, large, _) in zip(usual, tenfold):
        fits = large <= max(small * growth.factor, growth.floor)
        print(f"| {name} | {shown(small)} | {shown(large)} |{'' if fits else ' grows too fast'}")
        passed &= fits
    sys.stdout.flush()
    return passed


def main():
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}")
    parser.add_argument("--divide", type=int, default=1, help="makes every size this much smaller")
    options = parser.parse_args()
    if options.cases - cases.keys():
        parser.error(f"a case is one of {', '.join(cases)}")
    chosen = [cases[name] for name in options.cases or cases]
    return not all([compare(case, CASES[case] // options.divide) for case in chosen])


if __name__ == "__main__":
    sys.exit(main())
