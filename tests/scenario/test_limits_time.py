"""Retry times, refills and waiting. Each bound comes from clock readings around the calls, so a
slow machine loosens a test and never fails it."""

import os
import time
from pathlib import Path

import pytest
from harness import eventually
from policies import limit, limited, spend, standing, tokens

pytestmark = pytest.mark.usefixtures("small_room")

RETRY_SLACK_SECONDS = 0.002  # a window is exact to the millisecond


def processor_seconds(worker):
    fields = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize(
    "limits, weight",
    [
        (['rate = "1/250ms";'], {}),
        (['window = "1/250ms";'], {}),
        (['window = "2000/250ms";'], {"requests": 2000}),
        (['rate = "1K tokens/250ms";'], tokens(1000)),
        (['window = "1K tokens/250ms";'], tokens(1000)),
        (['rate = "1/80ms";', 'window = "1/250ms";', 'rate = "1/160ms";'], {}),
    ],
)
def test_a_retry_fails_before_its_time_and_passes_at_it(daemon, limits, weight):
    worker = daemon.start(limited("user", *limits)).worker()
    request = {"user": "ann", "then": "settle", "usage": tokens(1000), "http": True, **weight}

    def refused():
        asked = time.monotonic()
        answer = worker.acquire(**request)
        return not answer and (asked, answer, time.monotonic())

    asked, refusal, answered = eventually(refused)
    assert refusal.headers["Retry-After"] == "1" and 0 < refusal.retry_after <= 0.256
    while True:
        retried = time.monotonic()
        if worker.acquire(**request):
            break
        assert retried < answered + refusal.retry_after, "refused at or after its time"
        time.sleep(0.001)
    assert time.monotonic() > asked + refusal.retry_after - RETRY_SLACK_SECONDS, "admitted early"


@pytest.mark.parametrize(
    "setting, per_second, weight",
    [("6,000/s", 6000, {}), ("50M tokens/s", 5000, tokens(10_000))],
)
def test_a_fast_rate_refills_as_written(daemon, setting, per_second, weight):
    config = limited("user", f'rate = "{setting}";') + "capacity = { leases = 30000; };"
    worker = daemon.start(config).worker()
    request = {"user": "ann", "then": "settle", "usage": tokens(10_000), **weight}
    began = time.monotonic()
    passed = worker.acquire(repeat=per_second, **request).results["ok"]
    drained = time.monotonic()
    time.sleep(0.15)
    resumed = time.monotonic()
    passed += worker.acquire(repeat=per_second, **request).results["ok"]
    assert passed <= per_second * (1 + time.monotonic() - began)
    assert passed >= per_second * (1 + min(1, resumed - drained)) - 1


@pytest.mark.parametrize("kind", ["rate", "window"])
def test_a_refund_returns_only_what_has_not_refilled(daemon, kind):
    worker = daemon.start(limited("user", f'{kind} = "100 tokens/400ms";')).worker()
    first = worker.acquire(user="ann", input_tokens=100)
    time.sleep(0.41)
    began = time.monotonic()
    assert worker.acquire(user="ann", input_tokens=100)
    assert worker.cancel(first)
    assert not worker.acquire(user="ann", input_tokens=100) or time.monotonic() - began > 0.4


def test_usage_above_the_estimate_is_a_debt_that_delays_later_requests(daemon, language):
    worker = daemon.start(limited("user", 'rate = "1K tokens/hour";')).worker(language)
    assert worker.acquire(user="ann", input_tokens=10, then="settle", usage=tokens(5000))
    assert spend(worker, 500, user="ann").retry_after == pytest.approx(4.5 * 3600, abs=60)


@pytest.mark.parametrize("kind", ["rate", "window", "concurrent"])
def test_rates_windows_and_leases_ignore_the_wall_clock(daemon, kind):
    worker = daemon.start(limited("user", limit(kind, 2)), clock="2027-03-10T12:00:00Z").worker()
    for user, step_days in (("ann", 400), ("bob", -800)):
        lease = worker.acquire(user=user)
        daemon.clock.advance(step_days * 86400)
        assert standing(daemon, "user", user)[0]["remaining"] == 1
        assert worker.acquire(user=user) and not worker.acquire(user=user)
        assert worker.update(lease)


def test_acquire_waits_for_a_rate(daemon, language):
    worker = daemon.start(limited("user", 'rate = "1/200ms";')).worker(language)
    began = time.monotonic()
    assert worker.acquire(user="ann", wait_ms=30_000, repeat=2)
    assert 0.2 <= time.monotonic() - began < 15


@pytest.mark.parametrize("setting", ["concurrent = 1;", 'quota = "100 tokens";'])
def test_acquire_sleeps_until_a_seat_or_a_hold_comes_back(daemon, setting):
    holder, waiter = daemon.start(limited("user", setting)).workers(2)
    lease = holder.acquire(user="ann", input_tokens=100)
    began, busy = time.monotonic(), processor_seconds(waiter)
    assert not waiter.acquire(user="ann", input_tokens=100, wait_ms=300)
    assert time.monotonic() - began > 0.25 and processor_seconds(waiter) - busy < 0.05
    waiter.send("acquire", user="ann", input_tokens=100, wait_ms=30_000)
    time.sleep(0.05)
    assert holder.cancel(lease) and waiter.receive()
    assert time.monotonic() - began < 15


@pytest.mark.parametrize("setting", ['rate = "1/day";', 'quota = "1";', "concurrent = 0;"])
def test_acquire_does_not_wait_where_that_cannot_help(daemon, setting):
    worker = daemon.start(limited("user", setting)).worker()
    worker.check(user="ann")
    began = time.monotonic()
    assert not worker.acquire(user="ann", wait_ms=20_000)
    assert time.monotonic() - began < 10
