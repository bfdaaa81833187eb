"""The benchmark's rows. Each sets its stage, measures, and yields figures with their targets."""

import http.client
import ipaddress
import random
import subprocess
import time
from collections import namedtuple
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from harness import BUILD, eventually, program

Figure = namedtuple("Figure", "name value unit at_most at_least", defaults=[None, None])

GOVERNOR = BUILD / "tests/bench/governor/target/release/governor"  # make bench-governor
MILLION = 1_000_000
CALLERS = 10_000
CALLS = MILLION
CALLER_TIERS = ("ip", "token", "user")
DEFAULT_LEASE_ROOM, LEASE_ROOM, LEASE_BURST = 32_000, 128_000, 50_000
PRICES = (
    'prices = { models = ( { name = "house-7b"; input = "$0.10/1M"; output = "$0.40/1M"; } ); };'
)
BUDGETS = '{ concurrent = 100; }, { quota = "10B tokens/month"; }, { quota = "$10K/month"; }'


def rate(keys):
    """Too high to refuse, and so slow to refill that no key falls idle during the run."""
    return f'{{ rate = "{1000 * MILLION // keys}/30d"; }}'


def config(callers, more=None, room=None, **limits):
    """Five tiers with a rate each, unless `limits` differ, and room for just these callers."""
    limits = {
        **dict.fromkeys(["global", "channel"], rate(1)),
        **dict.fromkeys(CALLER_TIERS, rate(callers)),
        **limits,
    }
    room = {**dict.fromkeys(CALLER_TIERS, callers), "leases": LEASE_ROOM, **(room or {})}
    capacity = " ".join(f'{name} = "{count}";' for name, count in room.items())
    tiers = [
        f"{tier} = {{ limits = ( {own} ); {(more or {}).get(tier, '')} }};"
        for tier, own in limits.items()
    ]
    return "\n".join([f"capacity = {{ {capacity} }};", PRICES, *tiers])


def checker(stage, load, workers=1, name="check", **settings):
    daemon = stage.new_daemon().start(config(load.callers, **settings))
    stage.gate("check", daemon, load, 0).meet_every_caller()
    return stage.gate(name, daemon, load, CALLS, workers)


def time_sides(stage, **sides):
    return stage.medians(**{name: side.nanoseconds_a_call for name, side in sides.items()})


def compare(times, other, **target):
    yield Figure("slotgate", times["slotgate"], "ns")
    yield Figure(other, times[other], "ns")
    yield Figure(f"slotgate / {other}", times["slotgate"] / times[other], "x", **target)


def booked_items(daemon):
    return daemon.metrics()['slotgate_booked_items_total{usage="reported"}']


# --- Checks ---


def check(stage, callers, workers):
    load = stage.workload(callers)
    sides = {
        "slotgate": checker(stage, load, workers),
        "floor": stage.peer("floor", load, CALLS, workers),
    }
    if stage.options.peers:
        sides["table"] = stage.peer("table", load, CALLS, workers)
    if stage.options.peers and (callers, workers) == (CALLERS, 1):
        sides["tree"] = stage.peer("tree", load, CALLS // 4)
        sides["redis"] = stage.side("redis", stage.redis(), load, 5000).meet_every_caller()
        if GOVERNOR.exists():
            governor = stage.side("governor", "-", load, CALLS, program=[GOVERNOR])
            sides["governor"] = governor.meet_every_caller()
    times = time_sides(stage, **sides)
    yield from compare(times, "floor", at_most=2.5 if callers == MILLION else 2)
    for peer, factor in {"table": 1, "governor": 2, "tree": 5, "redis": 400}.items():
        if peer in times:
            yield Figure(peer, times[peer], "ns")
            yield Figure(f"{peer} / slotgate", times[peer] / times["slotgate"], "x", None, factor)


def refusal(stage):
    load = stage.workload(CALLERS)
    refused = checker(stage, load, name="refusal", user='{ rate = "1/day"; }')
    times = time_sides(stage, slotgate=refused, admission=checker(stage, load))
    yield from compare(times, "admission", at_most=1)


def window_limits(each_caller):
    return {
        **dict.fromkeys(["global", "channel"], '{ window = "1B/min"; }'),
        **dict.fromkeys(CALLER_TIERS, f'{{ window = "{each_caller}"; }}'),
    }


def windows(stage, each_caller):
    load = stage.workload(CALLERS * stage.options.shrink)  # fewer would fill their windows
    limits = window_limits(each_caller)
    sides = {"slotgate": checker(stage, load, **limits), "floor": stage.peer("floor", load, CALLS)}
    yield from compare(time_sides(stage, **sides), "floor", at_most=3)


def ipv6(stage):
    slotgate = checker(stage, stage.workload(CALLERS, "ipv6"))
    floor = stage.peer("floor", stage.workload(CALLERS), CALLS)
    yield from compare(time_sides(stage, slotgate=slotgate, floor=floor), "floor", at_most=3)


def deny_list(stage):
    """Addresses all over the IPv4 space, a hundred of them in the callers' own /16."""
    load, draw = stage.workload(CALLERS), random.Random(1)
    near = int(ipaddress.IPv4Address("100.64.128.0"))
    numbers = draw.sample(range(near, near + 2**15), 100)
    numbers += [n + 2**16 * (n >= near - 2**15) for n in draw.sample(range(2**32 - 2**16), 99_900)]
    denied = ", ".join(f'"{ipaddress.IPv4Address(number)}"' for number in numbers)
    listed = checker(stage, load, more={"ip": f"deny = [ {denied} ];"})
    times = time_sides(stage, slotgate=listed, unlisted=checker(stage, load))
    yield from compare(times, "unlisted", at_most=1.25)


def new_keys(stage):
    """The passes fill the tables from empty to their capacity."""
    load = stage.workload(MILLION, draws=0)
    side = stage.gate("check", stage.new_daemon().start(config(load.callers)), load, 0)
    calls = load.callers // stage.options.passes

    def fill():
        [answer] = side.run(calls, [side.calls_made])
        return side.spent_ns(answer) / calls

    yield Figure("three new keys", stage.medians(fill=fill)["fill"], "ns", at_most=2000)


# --- Usage ---


def budgeted(stage, load):
    return stage.new_daemon().start(config(load.callers, user=f"{rate(load.callers)}, {BUDGETS}"))


def lease(stage):
    load = stage.workload(CALLERS)
    daemon = budgeted(stage, load)
    side = stage.gate("lease", daemon, load, LEASE_BURST).meet_every_caller()
    floor = stage.peer("floor", load, CALLS)

    def burst():
        nanoseconds = side.nanoseconds_a_call()
        eventually(lambda: booked_items(daemon) == side.calls_made, 60)
        return nanoseconds

    times = stage.medians(slotgate=burst, floor=floor.nanoseconds_a_call)
    yield from compare(times, "floor", at_most=5)


def sustained_leases(stage):
    load = stage.workload(CALLERS)
    daemon = budgeted(stage, load)
    side = stage.gate("patient-lease", daemon, load, 4 * LEASE_ROOM)
    [answer] = side.draw(side.calls)
    eventually(lambda: booked_items(daemon) == side.calls, 120)
    yield Figure("booked", side.calls / (time.monotonic_ns() - answer.began_ns) * 1e9, "/s")


def consume(stage):
    load, clients, calls = stage.workload(CALLERS, draws=100_000), 64, 300
    daemon = budgeted(stage, load)
    server = stage.redis("--appendonly", "yes", "--appendfsync", "always")
    slotgate = stage.gate("consume", daemon, load, calls, clients)
    redis = stage.side("redis-consume", server, load, calls, clients)
    rates = stage.medians(slotgate=slotgate.calls_a_second, redis=redis.calls_a_second)
    eventually(lambda: booked_items(daemon) == slotgate.calls_made)
    yield from (Figure(name, value, "/s") for name, value in rates.items())
    yield Figure("slotgate / redis", rates["slotgate"] / rates["redis"], "x", at_least=2)


# --- The daemon at scale ---


def memory(stage):
    """What the segment grows by, when one tier goes from room for few keys to a million live."""
    load, few = stage.workload(MILLION, draws=0), stage.scaled(1000)
    unlimited = dict.fromkeys(CALLER_TIERS, "")

    def segment_bytes(tier, keys):
        daemon = stage.new_daemon()
        room = {tier: keys, "leases": stage.scaled(DEFAULT_LEASE_ROOM)}
        daemon.start(config(few, room=room, **{**unlimited, tier: rate(MILLION)}))
        stage.gate("check", daemon, load, 0).run(keys, [0])
        eventually(lambda: daemon.metrics()[f'slotgate_keys{{tier="{tier}"}}'] >= keys, 60)
        daemon.stop()
        return sum(path.stat().st_blocks * 512 for path in daemon.segment_files())

    for tier, target in {"ip": 64, "user": 64, "token": None}.items():
        growth = segment_bytes(tier, load.callers) - segment_bytes(tier, few)
        yield Figure(f"one {tier}", growth / (load.callers - few), "bytes", at_most=target)


def round_trips_ms(daemon, path, going_on):
    """Asks back to back, so that any pause of the loop delays an answer."""
    times = []
    with closing(http.client.HTTPConnection("127.0.0.1", daemon.port)) as connection:
        while not times or going_on():
            began = time.perf_counter()
            connection.request("GET", path)
            reply = connection.getresponse()
            assert reply.read() and reply.status == 200
            times.append((time.perf_counter() - began) * 1e3)
    return times


def for_seconds(seconds):
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


def cpu_seconds(process):
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def million_keys(stage):
    load, seconds = stage.workload(MILLION // 3 + 1), stage.options.passes
    daemon = stage.new_daemon().start(config(load.callers))
    side = stage.gate("check", daemon, load, CALLS).meet_every_caller()
    with side.traffic():
        scrapes = round_trips_ms(daemon, "/metrics", for_seconds(seconds / 4))
        probes = round_trips_ms(daemon, "/healthz", for_seconds(seconds / 2))
    before = cpu_seconds(daemon.process)
    time.sleep(seconds)
    idle_percent = (cpu_seconds(daemon.process) - before) / seconds * 100
    live = daemon.metrics()
    keys = sum(live[f'slotgate_keys{{tier="{tier}"}}'] for tier in CALLER_TIERS)
    assert keys >= 0.99 * 3 * load.callers, f"only {keys} keys stayed live"
    yield Figure("scrape", median(scrapes), "ms", at_most=20)
    yield Figure("longest pause of the loop", max(probes), "ms", at_most=10)
    yield Figure("idle", idle_percent, "% CPU", at_most=2)


def reload(stage):
    load, keys = stage.workload(CALLERS), stage.scaled(100_000)

    def with_keys(amount):
        entries = ",\n".join(
            f'{{ key = "sk-listed-{n:041}"; name = "key-{n}"; '
            f'limits = ( {{ rate = "{amount + n % 100}/min"; }} ); }}'
            for n in range(keys)
        )
        room = {"token": load.callers + keys}
        return config(load.callers, more={"token": f"keys = ( {entries} );"}, room=room)

    daemon = stage.new_daemon().start(with_keys(1))
    side = stage.gate("watched", daemon, load, CALLS // 10).meet_every_caller()
    seconds, probes, checks = [], [], []
    for number in range(stage.options.passes):
        daemon.configure(with_keys(number + 2))
        with side.traffic() as answers:
            began = time.perf_counter()
            command = daemon.spawn([program("slotgate"), "reload"], stdout=subprocess.DEVNULL)
            probes += round_trips_ms(daemon, "/healthz", lambda c=command: c.poll() is None)
            seconds.append(time.perf_counter() - began)
        assert command.wait() == 0, daemon.log
        checks += answers
    yield Figure("reload", median(seconds) * 1e3, "ms", at_most=1000)
    yield Figure("longest pause of the loop", max(probes), "ms", at_most=10)
    yield Figure("times that a worker blocked", sum(each.sleeps for each in checks), "", at_most=0)
    yield Figure("longest check", max(each.longest_ns for each in checks) / 1e6, "ms")


ROWS = {
    **{
        f"check-{name}-{workers}w": partial(check, callers=callers, workers=workers)
        for name, callers in {"1": 1, "10k": CALLERS, "1m": MILLION}.items()
        for workers in (1, 2)
    },
    "refusal": refusal,
    "windows-exact": partial(windows, each_caller="60/10ms"),
    "windows-large": partial(windows, each_caller="100K/min"),
    "ipv6": ipv6,
    "deny-list": deny_list,
    "new-keys": new_keys,
    "lease": lease,
    "lease-sustained": sustained_leases,
    "consume": consume,
    "memory": memory,
    "million-keys": million_keys,
    "reload": reload,
}
