"""Hot keys, scrapes and idle cost at a million keys that have quotas. `-s` shows the figures."""

import hashlib
import os
import statistics
import subprocess
import time
from pathlib import Path

import pytest
from harness import eventually, program

KEYS = 1_000_000
CONFIG = """
    capacity = { token = "1100K"; };
    token = { limits = ( { quota = "100K/month"; } ); };
"""


def processor_seconds(daemon):
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def idle_share(daemon, seconds):
    before = processor_seconds(daemon)
    time.sleep(seconds)
    return (processor_seconds(daemon) - before) / seconds


def timed(daemon, path):
    """Milliseconds of waiting, and those of them in which the loop ran."""
    schedule = Path(f"/proc/{daemon.process.pid}/schedstat")
    ran_ns, began = int(schedule.read_text().split()[0]), time.perf_counter()
    assert daemon.get(path).status == 200
    waited = time.perf_counter() - began
    time.sleep(0.001)  # the kernel adds up a thread's time as it goes to sleep
    return waited * 1e3, (int(schedule.read_text().split()[0]) - ran_ns) / 1e6


def fill(daemon):
    worker = daemon.worker()
    for first in range(0, KEYS, 50_000):
        assert worker.check(token="sk-{n}", first=first, repeat=50_000).results == {"ok": 50_000}
        time.sleep(0.2)
    eventually(lambda: daemon.metrics()['slotgate_keys{tier="token"}'] >= KEYS, 120)


@pytest.mark.slow
def test_a_million_keys(daemon):
    fill(daemon.start(CONFIG))
    daemon.restart()  # so that the rates are of the skewed traffic alone
    load = [program("skewed_load"), str(KEYS), "60", "7"]
    process, scrapes = daemon.spawn(load, stdout=subprocess.PIPE, text=True), []
    while process.poll() is None:
        scrapes.append(timed(daemon, "/metrics"))
        time.sleep(0.1)
    reported = {key["key"]: key["per_second"] for key in daemon.json("top")["hot_tokens"]}
    true = [(float(rate), token) for token, rate in map(str.split, process.stdout)]
    hottest = {
        hashlib.sha256(token.encode()).hexdigest()[:12]: rate
        for rate, token in sorted(true, reverse=True)[:10]
    }
    assert len(hottest) == 10 and reported.keys() == hottest.keys()
    error = max(abs(reported[key] / rate - 1) for key, rate in hottest.items())

    eventually(lambda: idle_share(daemon, 1) < 0.1, 120)
    idle, metrics = idle_share(daemon, 10), daemon.metrics()
    wait_ms = statistics.median(waited for waited, _ in scrapes)
    loop_ms = statistics.median(ran for _, ran in scrapes)
    worst_loop_ms = max(timed(daemon, "/metrics")[1] for _ in range(300))
    print(
        f"\nthe hottest token made {max(hottest.values()):.0f} requests a second"
        f"\nworst error of the ten hottest {error:.1%}; idle {idle:.2%}; {len(metrics)} series\n"
        f"scrape under load: median {wait_ms:.1f} ms, of which {loop_ms:.1f} ms on the loop\n"
        f"most time on the loop in 300 scrapes at rest: {worst_loop_ms:.1f} ms"
    )
    assert error < 0.05  # the times are only shown: `make bench` judges those
    assert metrics["slotgate_quota_histories"] == 16384 and len(metrics) < 600
