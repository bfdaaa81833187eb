"""A ledger that an earlier release wrote still opens, and reads the same.

ledger_v1.sql is a dump of what `write_history` left. Once a version is released its dump never
changes. SLOTGATE_DUMP_LEDGER names a file to write the present version's dump to.
"""

import hashlib
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import eventually
from harness.books import booked, export, report, tokens, used

pytestmark = pytest.mark.usefixtures("small_room")

DUMP = Path(__file__).with_name("ledger_v1.sql")
NOW = "2027-03-10T12:00:00Z"
TOKEN = "sk-sample-0001"
CONFIG = """
prices = { models = ( { name = "m"; input = "$10/1M"; output = "$20/1M"; } ); };
ledger = { keep_detail = "30d"; };
plans = ( { name = "prepaid"; limits = ( { quota = "$1/month"; when_spent = "credit"; } ); },
          { name = "pro"; limits = ( { quota = "1000 tokens/month"; when_spent = "overage";
                                       overage_multiplier = 2; }, { quota = "9/day"; } ); } );
ip = { limits = ( { quota = "2/day"; } ); };
token = { limits = ( { quota = "1M tokens"; } ); };
pool = { limits = ( { quota = "$9/week"; } ); };
channel = { limits = ( { quota = "1M tokens/hour"; model = "m*"; each_model = true; } ); };
"""


def open_ledger(daemon):
    return closing(sqlite3.connect(daemon.state_dir / "ledger.db", isolation_level=None))


def write_history(daemon):
    worker = daemon.start(CONFIG, clock="2027-01-05T12:00:00Z").worker()
    assert worker.consume(user="cy", model="m", usage=tokens(100, 50))
    daemon.clock.advance(86400)
    with open_ledger(daemon) as ledger:
        eventually(lambda: ledger.execute("SELECT * FROM blocks").fetchall())
    daemon.clock.set(NOW, frozen=True)
    eventually(lambda: not export(daemon))

    daemon.command("set", "token", TOKEN, "--name", "ci", "--user", "ann", "--pool", "team")
    daemon.command("set", "user", "ann", "--plan", "prepaid", "--anchor", "2027-01-20")
    daemon.command("credit", "user", "ann", "5 USD", "--id", "pay-1", "--reason", "paid")
    daemon.command("block", "ip", "198.51.100.0/24")
    daemon.command("forget", "user", "cy")
    assert worker.consume(token=TOKEN, channel="east", model="m", id="a", usage=tokens(300_000))
    lease = worker.acquire(user="bob", user_plan="pro", model="m", input_tokens=10)
    assert worker.abandon(lease) and worker.settle(lease, usage=tokens(1500))
    assert worker.consume(user="dee", model="other", usage=tokens(7))
    daemon.command("topup", "user", "bob", "3 requests")
    assert worker.check(ip="192.0.2.1", repeat=3).results == {"ok": 2, "quota": 1}
    daemon.stop()


def dump(daemon):
    with open_ledger(daemon) as ledger:
        ledger.execute("UPDATE audit SET caller = 'admin'")
        marks = [
            f"PRAGMA {name} = {ledger.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("application_id", "user_version")
        ]
        return "\n".join([*marks, *ledger.iterdump(), ""])


def fields(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def assert_standing(daemon):
    assert used(daemon, "token", "ci") == [300_000]
    assert used(daemon, "user", "ann") == [10**9] and used(daemon, "user", "bob") == [1000, 1]
    assert used(daemon, "pool", "team") == [3 * 10**9] and used(daemon, "ip", "192.0.2.1") == [2]
    assert daemon.json("usage", "channel", "east", "--model", "m")["limits"][0]["used"] == 300_000
    assert daemon.json("usage", "user", "ann")["credit"][0]["remaining"] == "3.00"
    bob = daemon.json("usage", "user", "bob")
    assert (bob["plan"], bob["limits"][0]["overage"]["used"]) == ("pro", 500)
    assert bob["limits"][1]["limit"] == 12
    assert set(fields(daemon.json("overrides")["overrides"], "tier", "key", "plan", "user")) == {
        ("ip", "198.51.100.0/24", "", ""),
        ("token", hashlib.sha256(TOKEN.encode()).hexdigest()[:12], "", "ann"),
        ("user", "ann", "prepaid", ""),
        ("user", "bob", "", ""),
    }


def assert_books(daemon):
    rows = report(daemon, "--by", "user", "--per", "billing")
    assert fields(rows, "key", "cost", "credit_cost", "overage_billed", "unpriced_tokens") == [
        ("forgotten-1", "0.002", "0.00", "0.00", 0),
        ("ann", "3.00", "2.00", "0.00", 0),
        ("bob", "0.015", "0.00", "0.01", 0),
        ("dee", "0.00", "0.00", "0.00", 7),
    ]
    assert fields(export(daemon), "item", "user", "input_tokens", "estimated", "reversal") == [
        (2, "ann", 300_000, False, False),
        (3, "bob", 10, True, False),
        (4, "bob", -10, True, True),
        (5, "bob", 1500, False, False),
        (6, "dee", 7, False, False),
    ]
    assert fields(daemon.json("audit")["changes"], "action", "tier", "detail", "reason") == [
        ("set", "token", "name, user ann, pool team", ""),
        ("set", "user", "plan prepaid, anchor 2027-01-20T00:00:00Z", ""),
        ("credit", "user", "$5.00", "paid"),
        ("block", "ip", "", ""),
        ("forget", "user", "", ""),
        ("topup", "user", "3 requests", ""),
    ]
    assert ("ip", "192.0.2.1", "quota") in fields(
        daemon.json("events")["events"], "tier", "key", "reason"
    )


@pytest.mark.parametrize("version", ["1", "present"])
def test_a_ledger_reads_the_same_and_goes_on(daemon, new_daemon, version):
    script = DUMP.read_text() if version == "1" else None
    if not script:
        writer = new_daemon()
        writer.settings = daemon.settings
        write_history(writer)
        script = dump(writer)
        if "SLOTGATE_DUMP_LEDGER" in os.environ:
            Path(os.environ["SLOTGATE_DUMP_LEDGER"]).write_text(script)
    daemon.state_dir.mkdir()
    with open_ledger(daemon) as ledger:
        ledger.executescript(script)
    worker = daemon.start(CONFIG, clock="2027-03-10T12:10:00Z").worker()
    assert_standing(daemon)
    assert_books(daemon)

    assert daemon.json("credit", "user", "ann", "5 USD", "--id", "pay-1")["repeated"]
    assert worker.check(ip="198.51.100.7").reason == "blocked"
    for each in "ab":
        assert worker.consume(
            token=TOKEN, channel="east", model="m", id=each, usage=tokens(300_000)
        )
    assert booked(daemon, "token", "ci")[1] == used(daemon, "token", TOKEN)[0] == 600_000
    assert export(daemon)[-1]["item"] == 7
