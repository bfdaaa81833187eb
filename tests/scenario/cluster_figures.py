"""Measures a cluster of three hosts, and prints the tables of docs/cluster.md.

Start it with `make cluster-figures`, or name some parts: `make cluster-figures FIGURES="load"`.
"""

import sys
import time
from statistics import quantiles

from cluster_trials import (
    CASES,
    FAULTS,
    ScratchCluster,
    commands_during,
    run_busy,
    run_cold,
    run_faults,
    run_healthy,
)
from harness import race
from harness.load import PATTERNS, Case
from policies import limited

QUIET_KEYS = 100_000
BUSY = [  # keys, requests a second for each, and their limit
    (1, 1000, 'rate = "5000/s"'),
    (1, 10_000, 'rate = "50K/s"'),
    (100, 100, 'rate = "500/s"'),
    (10, 1000, 'rate = "500/s"'),
    (10, 1000, 'window = "500/s"'),
]
TWO_LIMITS = limited("user", 'rate = "60/min";', 'quota = "1000/day";')


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---|" + "--:|" * (len(cells) - 1))


def peak_of(trials):
    return max(trial.peak() / trial.case.size for trial in trials)


def least_utilisation(case):
    """A window in tokens strands about a call's estimate on each host, which shows in a small one."""
    if case == Case("window", "tokens", "lease", 100):
        return 0.9
    return 0.99 if case.kind == "quota" else 0.95


def utilisation():
    cases = [*CASES, Case("window", "tokens", "lease", 500)]
    alone, shared = run_healthy(30, cases, ["even"], alone=True), run_healthy(30, cases)
    heading("Limit", "One host", *PATTERNS, "Peak")
    for case, single in zip(cases, alone, strict=True):
        trials = [trial for trial in shared if trial.case == case]
        row(case, *(f"{t.utilisation():.1%}" for t in [single, *trials]), f"{peak_of(trials):.1%}")
    failed = [t for t in shared if t.is_over() or t.utilisation() < least_utilisation(t.case)]
    for trial in failed:
        print("Over its cap, or too far under it:", trial, file=sys.stderr)
    return not failed


def faults():
    kinds, held, names = ("rate", "window", "concurrent", "quota"), True, list(FAULTS)
    heading("Peak, of the limit", *kinds, "Longest call")
    for group in (names[first : first + 5] for first in range(0, len(names), 5)):
        for name, run in run_faults(group).items():
            trials = run.result()
            tops = [peak_of(t for t in trials if t.case.kind == kind) for kind in kinds]
            longest = max(call.answered - call.asked for t in trials for call in t.calls())
            row(name.replace("_", " "), *(f"{top:.1%}" for top in tops), f"{longest * 1e3:.0f} ms")
            held &= not any(trial.is_over() for trial in trials)
    return held


def load():
    heading("Commands for each 100 requests", "Sent", "With those inside scripts")
    for keys, per_second, setting in BUSY:
        with ScratchCluster() as cluster:
            cluster.start(limited("user", f"{setting};", 'quota = "10M/day";'))
            shares = run_busy(cluster, keys, per_second, seconds=20, warm_up=0)
            row(f"{keys} × {per_second:,}/s, `{setting}`", *(f"{each:.2f}" for each in shares))
    return True


def cold():
    heading("A key's first request", "Median", "99th percentile", "Admitted")
    with ScratchCluster() as cluster:
        cluster.start(TWO_LIMITS)
        for name, host in ("New to the cluster", cluster[0]), ("New to this host", cluster[1]):
            calls = run_cold(host, keys=1000, per_second=200)
            cuts = quantiles((1e3 * (call.answered - call.asked) for call in calls), n=100)
            admitted = sum(call.result == "ok" for call in calls)
            row(name, f"{cuts[49]:.2f} ms", f"{cuts[98]:.2f} ms", f"{admitted} of {len(calls)}")
    return True


def cpu_seconds(redis):
    info = redis.client.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


def watch(redis, name, seconds):
    before = cpu_seconds(redis)
    commands = [f"{each / seconds:,.0f}" for each in commands_during(redis, seconds)]
    cpu, memory = (cpu_seconds(redis) - before) / seconds, redis.client.info()["used_memory"]
    row(name, *commands, f"{cpu:.1%}", f"{memory / 2**20:.0f} MiB")


def quiet():
    heading("Redis", "Sent a second", "With those inside scripts", "CPU", "Memory")
    with ScratchCluster() as cluster:
        workers = cluster.start(f"{TWO_LIMITS} capacity = {{ user = 150K; }};").workers(each=4)
        watch(cluster.redis, "No keys", 5)
        began, each = time.monotonic(), QUIET_KEYS // len(workers) + 1
        for index, worker in enumerate(workers):
            worker.send("check", user="quiet{n}", first=index * each, repeat=each)
        admitted = sum(worker.receive().results["ok"] for worker in workers)
        took = time.monotonic() - began
        for first in range(0, 120, 30):
            watch(cluster.redis, f"{QUIET_KEYS:,} keys, quiet for {first} to {first + 30} s", 30)
        print(f"\n{admitted:,} first requests of {each * len(workers):,} admitted, in {took:.1f} s")
        return race(workers[:1], "check", user="quiet0")["ok"] == 1


PARTS = {part.__name__: part for part in (utilisation, faults, load, cold, quiet)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no part is named {unknown.pop()}; there are {', '.join(PARTS)}")
    sys.exit(not all([PARTS[name]() for name in sys.argv[1:] or PARTS]))
