"""Quotas reset to the second, in any zone, with no help from the daemon."""

from datetime import datetime

import pytest
from harness import eventually, race
from policies import admitted, books, caller, every_tier, limited, spend, tokens, used_and_held

pytestmark = pytest.mark.usefixtures("small_room")

TOKYO, NEW_YORK = 'timezone = "Asia/Tokyo";', 'timezone = "America/New_York";'
FROM_THE_31ST = ["2027-02-28T08:00Z", "2027-03-31T08:00Z", "2027-04-30T08:00Z"]


def seconds(moment):
    return datetime.fromisoformat(moment.replace("Z", "+00:00")).timestamp()


def assert_resets_at(daemon, worker, boundaries, **request):
    """For a quota of 2: it is spent until the last second of each period, and whole at the next."""
    for boundary in boundaries:
        assert admitted(worker, 3, **request) == 2, boundary
        daemon.clock.set(seconds(boundary) - 1, frozen=True)
        refusal = worker.check(**request)
        assert (refusal.reason, refusal.reset) == ("quota", seconds(boundary)), boundary
        assert refusal.retry_after == pytest.approx(1, abs=0.01)
        daemon.clock.advance(1)
    assert admitted(worker, 3, **request) == 2


@every_tier
def test_midnight_in_tokyo_with_the_daemon_stopped(daemon, tier):
    daemon.start(TOKYO + limited(tier, 'quota = "2/day";'), clock="2027-03-10T12:00+09:00").stop()
    midnights = ["2027-03-11T00:00+09:00", "2027-03-12T00:00+09:00"]
    worker = daemon.worker()
    assert_resets_at(daemon, worker, midnights, **caller(tier))
    daemon.start()
    assert not worker.check(**caller(tier))


@pytest.mark.parametrize(
    "setting, start, boundaries",
    [
        ('"2/hour"; timezone = "Asia/Kathmandu";', "2027-03-10T10:20Z", ["2027-03-10T11:15Z"]),
        ('"2/week";', "2027-03-10T12:00Z", ["2027-03-15T00:00Z", "2027-03-22T00:00Z"]),
        ('"2/month";', "2027-12-05T12:00Z", ["2028-01-01T00:00Z", "2028-02-01T00:00Z"]),
        (f'"2/day"; {NEW_YORK}', "2027-03-13T12:00Z", ["2027-03-14T05:00Z", "2027-03-15T04:00Z"]),
        (f'"2/day"; {NEW_YORK}', "2027-11-06T12:00Z", ["2027-11-07T04:00Z", "2027-11-08T05:00Z"]),
        ('"2/month"; from = "2027-01-31 08:00";', "2027-02-02T00:00Z", FROM_THE_31ST),
        ('"2/week"; from = "2027-03-04 09:30";', "2027-03-10T12:00Z", ["2027-03-11T09:30Z"]),
    ],
)
def test_a_period_ends_to_the_second(daemon, setting, start, boundaries):
    worker = daemon.start(limited("user", f"quota = {setting}"), clock=start).worker()
    assert_resets_at(daemon, worker, boundaries, user="ann")


def test_a_month_from_first_use_keeps_its_day_through_idle_months_and_a_reboot(daemon):
    config = limited("user", 'quota = "2/month"; from = "first_use";')
    worker = daemon.start(config, clock="2027-01-20T00:00Z").worker()
    daemon.clock.set("2027-01-31T08:00Z", frozen=True)
    assert_resets_at(daemon, worker, FROM_THE_31ST, user="ann")
    assert worker.check(user="bob").reset == seconds("2027-05-30T08:00Z")
    daemon.clock.set("2027-08-10T00:00Z")
    daemon.restart()
    assert daemon.reboot().worker().check(user="ann").reset == seconds("2027-08-31T08:00Z")


def test_an_anchor_survives_a_change_of_plan(daemon):
    plans = """plans = (
        { name = "a"; limits = ( { quota = "9/month"; } ); },
        { name = "b"; limits = ( { quota = "2/month"; from = "2027-01-05"; } ); } );"""
    worker = daemon.start(plans, clock="2027-02-02T00:00Z").worker()
    daemon.command("set", "user", "ann", "--plan", "a", "--anchor", "2027-01-31 08:00")
    daemon.command("set", "user", "ann", "--plan", "b")
    assert_resets_at(daemon, worker, FROM_THE_31ST, user="ann")


def test_a_lifetime_quota_never_resets(daemon):
    worker = daemon.start(limited("user", 'quota = "1";'), clock="2027-03-10T12:00Z").worker()
    assert worker.check(user="ann")
    daemon.clock.set("2047-01-01T00:00Z")
    refusal = worker.check(user="ann", http=True)
    assert refusal.reason == "quota" and "Retry-After" not in refusal.headers


def test_a_clock_set_back_does_not_reopen_a_closed_period(daemon):
    worker = daemon.start(limited("user", 'quota = "5/day";'), clock="2027-03-10T23:00Z").worker()
    assert worker.check(user="ann")
    daemon.clock.set("2027-03-11T00:10Z")
    assert admitted(worker, 3, user="ann") == 3
    daemon.clock.set("2027-03-10T23:10Z")
    assert admitted(worker, 9, user="ann") == 2
    daemon.clock.set("2027-03-11T00:20Z")
    assert admitted(worker, 9, user="ann") == 0


def test_workers_that_race_into_a_new_period_roll_it_once(daemon):
    workers = daemon.start(limited("user", 'quota = "2/day";'), clock="2027-03-10T12:00Z").workers(
        3
    )
    for _ in range(2):
        assert race(workers, "check", 300, user="u{n}") == {"ok": 600, "quota": 300}
        daemon.clock.advance(86400)


@pytest.mark.parametrize("count", [30, 90])
def test_a_lease_open_across_a_reset_is_booked_in_the_period_that_it_began_in(daemon, count):
    config = limited("user", 'quota = "100 tokens/day";')
    worker = daemon.start(config, clock="2027-03-10T23:55Z").worker()
    lease = worker.acquire(user="ann", input_tokens=60)
    daemon.clock.set("2027-03-11T00:01Z")
    assert spend(worker, 70, user="ann")
    assert worker.settle(lease, usage=tokens(count))
    eventually(lambda: books(daemon) == 70 + count)
    assert used_and_held(daemon, "user") == [(70, 0)]
    rows = daemon.json("report", "--per", "day")["rows"]
    assert [row["input_tokens"] for row in rows] == [count, 70]
