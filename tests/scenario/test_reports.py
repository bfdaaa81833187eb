"""Reports, export, roll-up and forgetting."""

import random
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from harness import eventually
from harness.books import booked, export, nanodollars, report, tokens, used

PRICES = """prices = { models = ( { name = "m"; input = "$1/1M"; output = "$2/1M"; },
                                  { name = "n"; input = "$10/1M"; output = "$20/1M"; } ); };"""
KOLKATA = ZoneInfo("Asia/Kolkata")
DAY = 86400


def sums(rows):
    return {(row["starts_at"], row["key"]): row["input_tokens"] for row in rows}


def test_reports_agree_with_a_plain_sum_before_and_after_the_roll_up(daemon):
    moment = datetime(2027, 3, 31, 21, 7, tzinfo=KOLKATA)
    anniversary = datetime(2027, 3, 31, 23, 20, 30, tzinfo=KOLKATA)
    daemon.start(
        PRICES
        + """timezone = "Asia/Kolkata"; ledger = { keep_detail = "10d"; };
        user = { limits = ( { quota = "1B tokens/day"; },
                            { quota = "$99/month"; from = "2027-01-31 23:20:30"; } ); };""",
        clock=moment,
    )
    worker, chance = daemon.worker(), random.Random(3)
    expected = {per: Counter() for per in ("hour", "day", "month", "billing")}
    for _ in range(100):
        moment += timedelta(minutes=chance.randrange(1, 6))
        daemon.clock.set(moment, frozen=True)
        user, amount = chance.choice(["ann", "bob"]), chance.randrange(1, 1000)
        assert worker.consume(user=user, model=chance.choice("mn"), usage=tokens(amount))
        hour = moment.replace(minute=0)
        billing = anniversary if moment >= anniversary else anniversary.replace(month=2, day=28)
        starts = [hour, hour.replace(hour=0), hour.replace(day=1, hour=0), billing]
        for counter, start in zip(expected.values(), starts):
            counter[start.timestamp(), user] += amount

    def check():
        for per, counter in expected.items():
            assert sums(report(daemon, "--by", "user", "--per", per)) == counter, per
        april = datetime(2027, 4, 1, tzinfo=KOLKATA).timestamp()
        assert (
            booked(daemon, "user", "ann", "--from", "2027-04-01")[1]
            == expected["day"][april, "ann"]
        )
        return report(daemon, "--by", "model")

    def count(table):
        with closing(sqlite3.connect(daemon.state_dir / "ledger.db")) as ledger:
            return ledger.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    before = check()
    daemon.clock.advance(DAY)
    eventually(lambda: count("blocks") and count("blocks WHERE last_item = 100"))
    assert count("items") == 100
    daemon.clock.advance(11 * DAY)
    eventually(lambda: count("items") == 0)
    assert count("summaries") <= 7 * 4
    assert check() == before
    assert worker.consume(user="ann", model="m", usage=tokens(1))
    assert [item["item"] for item in export(daemon)] == [101]


def test_a_report_splits_by_every_key(daemon):
    worker = daemon.start(
        PRICES
        + """
        token = { keys = ( { key = "sk-1"; name = "ci"; user = "ann"; pool = "team"; } ); };"""
    ).worker()
    assert worker.check(token="sk-1")
    assert worker.consume(token="sk-1", channel="east", model="n", usage=tokens(10, 5))
    assert worker.acquire(model="m", requests=3, then="settle", usage=tokens(100))
    assert booked(daemon) == (4, 115, 300_000)
    for by, key in (("user", "ann"), ("pool", "team"), ("channel", "east")):
        rows = report(daemon, "--by", by)
        assert [(row["key"], row["requests"]) for row in rows] == [(key, 1), (None, 3)]
    assert report(daemon, "--by", "token")[0]["name"] == "ci"
    assert [row["key"] for row in report(daemon, "token", "ci", "--by", "model")] == ["n"]
    assert report(daemon, "user", "nobody") == []
    assert "billing" in daemon.command("report", "--per", "billing", status=2).stderr


def test_overage_and_credit_show_apart(daemon):
    worker = daemon.start(
        PRICES
        + """
        user = { keys = (
          { key = "ann"; limits = ( { quota = "$0.001"; when_spent = "overage";
                                      overage_multiplier = "1.5"; } ); },
          { key = "bob"; limits = ( { quota = "100 tokens"; when_spent = "credit"; } ); },
          { key = "cy"; limits = ( { quota = "5"; when_spent = "overage"; } ); } ); };
        channel = { limits = ( { quota = "10 tokens"; when_spent = "overage"; } ); };"""
    ).worker()
    daemon.command("credit", "user", "bob", "1000 tokens")
    assert worker.acquire(user="ann", model="m", input_tokens=1, then="settle", usage=tokens(3000))
    assert worker.consume(user="bob", channel="east", model="m", usage=tokens(250))
    assert worker.check(user="cy", repeat=8)
    ann, bob, cy = report(daemon, "--by", "user")
    assert (ann["overage_tokens"], ann["overage_cost"], ann["overage_billed"]) == (
        2000,
        "0.002",
        "0.003",
    )
    assert (bob["credit_tokens"], nanodollars(bob["credit_cost"])) == (150, 150_000)
    assert bob["overage_tokens"] == 0
    assert report(daemon, "channel", "east")[0]["overage_tokens"] == 240
    assert cy["overage_requests"] == 3


def test_long_reports_and_exports_come_whole(daemon):
    worker = daemon.start(PRICES).worker()
    assert worker.acquire(user="u{n}", model="m", then="settle", usage=tokens(2), repeat=5000)
    rows = report(daemon, "--by", "user")
    assert sorted(row["key"] for row in rows) == sorted(f"u{n}" for n in range(5000))
    assert [item["item"] for item in export(daemon)] == list(range(1, 5001))
    assert [item["item"] for item in export(daemon, "--after", 4090, "--most", 10)] == list(
        range(4091, 4101)
    )
    assert [item["user"] for item in export(daemon, "user", "u4321")] == ["u4321"]


def test_forget_keeps_the_totals_and_drops_the_name(daemon):
    name = "ann@example.com"
    worker = daemon.start(PRICES + 'user = { limits = ( { quota = "1M tokens"; } ); };').worker()
    daemon.command("topup", "user", name, "5 tokens")
    lease = worker.acquire(user=name, model="m")
    assert "open lease" in daemon.command("forget", "user", name, status=2).stderr
    assert worker.settle(lease, usage=tokens(70))
    daemon.command("forget", "user", name)

    (row,) = report(daemon, "--by", "user")
    assert row["input_tokens"] == 70 and row["key"].startswith("forgotten")
    assert [change["action"] for change in daemon.json("audit")["changes"]] == ["topup", "forget"]
    for path in daemon.state_dir.iterdir():
        assert name.encode() not in path.read_bytes(), path
    assert used(daemon, "user", name) == [0]
    assert worker.consume(user=name, model="m", usage=tokens(1))
    assert used(daemon.reboot(), "user", name) == [1]
    assert booked(daemon)[1] == 71
