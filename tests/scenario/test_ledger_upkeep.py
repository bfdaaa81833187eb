"""The ledger over the years: backups, and what it drops."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from harness import eventually
from harness.books import booked, export, report, tokens, used
from policies import limited

pytestmark = pytest.mark.usefixtures("small_room")

QUOTA = limited("user", 'quota = "1M tokens";')
DAY = 86400


def query(daemon, sql, *values):
    with closing(sqlite3.connect(daemon.state_dir / "ledger.db", isolation_level=None)) as ledger:
        return ledger.execute(sql, values).fetchall()


def count(daemon, rows):
    return query(daemon, f"SELECT count(*) FROM {rows}")[0][0]


def back_up(daemon, name):
    daemon.command("backup", name)


def restore(daemon, name):
    for path in daemon.state_dir.glob("ledger.db*"):
        path.unlink()
    shutil.copy(daemon.folder / name, daemon.state_dir / "ledger.db")


def refusal(daemon):
    return daemon.run("slotgated", "-c", daemon.config, status=1).stderr


def consume(daemon, *counts):
    for each in counts:
        daemon.command("consume", "--user", "ann", "--input-tokens", each)


def test_a_backup_under_a_live_segment_is_refused_and_no_number_is_used_twice(daemon):
    consume(daemon.start(QUOTA, clock="2027-03-10T12:00:00Z"), 1)
    back_up(daemon, "old.db")
    consume(daemon, 20, 300)
    daemon.reload()
    back_up(daemon, "new.db")
    daemon.stop()
    for _ in range(2):
        restore(daemon, "old.db")
        assert "item 1 and admin change 0, where 3 and 1 were booked" in refusal(daemon)
        assert "behind the segment" in refusal(daemon)
    daemon.remove_segment()
    consume(daemon.start(), 4000)
    assert [(item["item"], item["input_tokens"]) for item in export(daemon)] == [(1, 1), (4, 4000)]
    assert used(daemon.restart(), "user", "ann") == [4001]

    daemon.clock.advance(DAY)
    eventually(lambda: count(daemon, "blocks WHERE last_item = 4"))
    assert booked(daemon, "--from", "2027-03-10")[1] == 4001


def test_a_backup_that_lacks_only_a_payment_is_refused_until_the_newer_is_back(daemon):
    back_up(daemon.start(QUOTA), "old.db")
    daemon.command("credit", "user", "ann", "5 USD")
    back_up(daemon, "new.db")
    daemon.kill()
    restore(daemon, "old.db")
    assert "behind the segment" in refusal(daemon)
    restore(daemon, "new.db")
    assert daemon.start().json("usage", "user", "ann")["credit"][0]["remaining"] == "5.00"


def test_a_ledger_that_is_ahead_of_its_segment_is_adopted(daemon):
    """As after a kill between a commit and the note of it."""
    consume(daemon.start(QUOTA), 1)
    daemon.kill()
    query(daemon, "INSERT INTO audit (at_ms, action) VALUES (0, 'reload')")
    assert used(daemon.start(), "user", "ann") == [1]


def test_numbers_can_be_reserved_by_hand(daemon):
    daemon.start(QUOTA, clock="2027-03-10T12:00:00Z").stop()
    query(daemon, "UPDATE facts SET value = 1200 WHERE name = 'numbered_through'")
    consume(daemon.start().restart(), 1)
    assert [item["item"] for item in export(daemon)] == [1201]
    daemon.clock.advance(DAY)
    eventually(lambda: count(daemon, "blocks WHERE last_item = 1201"))


def test_old_totals_and_keys_of_ips_are_dropped(daemon):
    daemon.start(
        """ledger = { keep_detail = "7d"; }; capacity = { ip = "10K"; };
        ip = { limits = ( { quota = "9/day"; }, { quota = "9/hour"; } );
               keys = ( { key = "192.0.2.1"; limits = ( { quota = "9"; } ); } ); };"""
        + limited("user", 'quota = "9/day";'),
        clock="2027-03-10T12:00:00Z",
    )
    worker = daemon.worker()
    assert worker.check(ip="{ip}", repeat=3000) and worker.check(ip="192.0.2.1", user="ann")
    assert worker.check(ip="192.0.2.2") and worker.check(ip="192.0.2.3")
    daemon.command("topup", "ip", "192.0.2.3", "1 requests", "--quota", "day")
    report(daemon)
    assert (count(daemon, "totals"), count(daemon, "keys")) == (6006, 3004)
    daemon.clock.advance(7 * DAY + 7200)
    eventually(lambda: count(daemon, "totals") == 3004)
    assert count(daemon, "keys") == 3004
    daemon.clock.advance(DAY)
    eventually(lambda: count(daemon, "keys") == 3)
    assert count(daemon, "totals") == 2
    assert daemon.json("audit")["changes"][0]["key"] == "192.0.2.3"

    assert worker.check(ip="192.0.2.2", repeat=4)
    report(daemon)
    assert used(daemon.reboot(), "ip", "192.0.2.2") == [4, 4]
    assert used(daemon, "ip", "192.0.2.1") == [1]


def test_overage_of_a_dropped_period_is_not_booked_again(daemon):
    limits = limited("ip", 'quota = "1/day"; when_spent = "overage";', 'quota = "1M tokens";')
    daemon.start('ledger = { keep_detail = "7d"; };' + limits, clock="2027-03-10T12:00:00Z")
    worker = daemon.worker()
    assert worker.consume(ip="192.0.2.2", usage=tokens(1)) and worker.check(
        ip="192.0.2.2", repeat=3
    )
    assert report(daemon)[0]["overage_requests"] == 2
    daemon.clock.advance(9 * DAY)
    eventually(lambda: count(daemon, "totals") == 1)
    assert worker.check(ip="192.0.2.2", repeat=2)
    assert report(daemon)[0]["overage_requests"] == 3
