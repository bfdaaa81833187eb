"""Which period `report --per billing` puts usage in, as plans and anchors change."""

import time
from datetime import datetime, timezone

import pytest
from harness import eventually
from harness.books import export, report, tokens

pytestmark = pytest.mark.usefixtures("small_room")

PLANS = """
plans = ( { name = "weekly"; limits = ( { quota = "1M tokens/week"; }, { quota = "9K/day"; } ); },
          { name = "monthly"; limits = ( { quota = "1M tokens/day"; }, { quota = "9M tokens/month"; } ); },
          { name = "counted"; limits = ( { quota = "9K/month"; } ); } );
ledger = { keep_detail = "100d"; };
"""


def start(daemon, plan):
    daemon.start(PLANS, clock="2027-03-01T00:00:00Z")
    if plan:
        daemon.command("set", "user", "ann", "--plan", plan)
    worker = daemon.worker()

    def spend(moment, count):
        daemon.clock.set(f"2027-{moment}:00Z", frozen=True)
        assert worker.acquire(user="ann", then="settle", usage=tokens(count), durable=True)
        report(daemon)

    return spend


def periods(daemon, *words):
    def shown(moment):
        return datetime.fromtimestamp(moment, timezone.utc).strftime("%m-%dT%H:%M")

    rows = report(daemon, "user", "ann", "--per", "billing", *words)
    return [(shown(row["starts_at"]), shown(row["ends_at"]), row["input_tokens"]) for row in rows]


def assert_lasting(daemon, expected):
    """Also once the line items are rolled up."""
    assert periods(daemon) == expected

    def is_rolled_up():
        daemon.clock.advance(101 * 86400)
        time.sleep(0.3)
        return not export(daemon)

    eventually(is_rolled_up)
    assert periods(daemon) == expected


def test_a_new_anchor_ends_the_running_period(daemon):
    spend = start(daemon, "monthly")
    spend("03-10T12:00", 90)
    daemon.command("set", "user", "ann", "--anchor", "2027-03-10 12:30")
    spend("03-10T12:10", 5)
    spend("03-10T12:40", 80)
    assert_lasting(daemon, [("03-01T00:00", "03-10T12:30", 95), ("03-10T12:30", "04-10T12:30", 80)])


def test_a_key_with_no_quota_goes_by_its_anchor(daemon):
    spend = start(daemon, None)
    daemon.command("set", "user", "ann", "--anchor", "2027-01-10 12:30")
    spend("03-10T12:10", 5)
    spend("03-10T12:40", 80)
    assert_lasting(daemon, [("02-10T12:30", "03-10T12:30", 5), ("03-10T12:30", "04-10T12:30", 80)])


def test_a_change_of_plan_leaves_earlier_usage_where_it_was(daemon):
    spend = start(daemon, "weekly")
    spend("03-02T09:00", 1)
    spend("03-10T12:10", 20)
    daemon.command("set", "user", "ann", "--plan", "monthly")
    spend("03-10T12:40", 300)
    spend("03-20T09:00", 300)
    spend("04-02T09:00", 4000)
    daemon.command("set", "user", "ann", "--plan", "weekly")
    spend("04-06T09:00", 50000)
    expected = [
        ("03-01T00:00", "03-08T00:00", 1),
        ("03-08T00:00", "03-10T12:40", 20),
        ("03-10T12:40", "04-01T00:00", 600),
        ("04-01T00:00", "04-06T09:00", 4000),
        ("04-06T09:00", "04-12T00:00", 50000),
    ]
    assert periods(daemon, "--from", "2027-03-20", "--to", "2027-03-31") == [
        (*expected[2][:2], 300)
    ]
    assert_lasting(daemon, expected)


def test_a_quota_of_requests_takes_over_too(daemon):
    spend = start(daemon, "weekly")
    spend("03-10T12:10", 20)
    daemon.command("set", "user", "ann", "--plan", "counted")
    spend("03-10T12:40", 300)
    assert [count for _, _, count in periods(daemon)] == [20, 300]
