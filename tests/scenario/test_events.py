"""The log of refusals, and `slotgate events`."""

import csv
import io
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
from harness import eventually, program

pytestmark = pytest.mark.usefixtures("small_room")

CLOSED = 'limits = ( { quota = "0/day"; } );'
CANARY = "sk-canary-5f1d0c2e9b7a"


def events(daemon, *words):
    return daemon.json("events", *words)["events"]


def stored(daemon):
    with closing(sqlite3.connect(daemon.state_dir / "ledger.db")) as ledger:
        return ledger.execute("SELECT count(*) FROM events").fetchone()[0]


def test_each_refusal_has_its_figure_and_can_be_found(daemon):
    daemon.start("""
        ip = { limits = ( { rate = "1/min"; burst = 2; } ); deny = [ "192.0.2.9" ]; };
        user = { keys = (
          { key = "ann"; limits = ( { quota = "10K tokens/day"; name = "daily"; } ); },
          { key = "bob"; limits = ( { window = "1/min"; shadow = true; } ); },
          { key = "cy"; limits = ( { concurrent = 1; } ); },
          { key = "di"; limits = ( { quota = "$5/month"; } ); } ); };""")
    worker = daemon.worker()
    worker.consume(user="ann", usage={"input_tokens": 9500})
    worker.check(user="ann", model="m", input_tokens=1000)
    worker.check(user="bob", repeat=2)
    worker.acquire(user="cy", repeat=2)
    worker.check(user="di", cost_nanodollars=5_250_000_000)
    worker.check(ip="192.0.2.1", user="ed", repeat=5)
    worker.check(ip="192.0.2.9")

    def summary(*words):
        fields = ("key", "reason", "figure", "count", "shadow")
        return sorted(tuple(each[name] for name in fields) for each in events(daemon, *words))

    rated = ("192.0.2.1", "rate", "3/2 requests in a burst, at 1/min")
    blocked = ("192.0.2.9", "blocked", "", 1, False)
    assert summary("user") == [
        ("ann", "quota", "10500/10000 tokens/day", 1, False),
        ("bob", "rate", "2/1 requests/min", 1, True),
        ("cy", "concurrency", "2/1 at once", 1, False),
        ("di", "too_large", "5.25/5.00 USD/month", 1, False),
    ]
    assert sum(each["count"] for each in events(daemon, "user", "ed")) == 3
    assert {each[:3] for each in summary("ip", "192.0.2.1")} == {rated}
    assert summary("--reason", "blocked") == [blocked]
    assert summary("--from", "1h") == summary()
    assert summary("--to", "1h") == summary("--from", "2099-01-01") == []
    [ann] = events(daemon, "user", "ann")
    fields = ("demand", "limit", "limit_name", "model", "estimated")
    assert [ann[name] for name in fields] == [10500, 10000, "daily", "m", False]
    assert "rate (shadow)" in daemon.command("events").stdout
    assert "must be rate" in daemon.command("events", "--reason", "rude", status=2).stderr

    everything = events(daemon)
    assert events(daemon, "--most", 2) == everything[-2:]
    assert events(daemon, "--after", everything[0]["event"], "--most", 2) == everything[1:3]
    daemon.restart()
    assert events(daemon) == everything


def test_keys_stay_text_and_tokens_secret(daemon):
    daemon.start(f"""user = {{ {CLOSED} }};
        token = {{ keys = ( {{ key = "{CANARY}2"; name = "ci"; {CLOSED} }} ); }};""")
    worker = daemon.worker()
    keys = ["<script>alert(1)</script>", "=1+1", "a\nb\x1b[2J", "'; DROP TABLE events; --", ""]
    for key in keys:
        worker.check(user=key, token=CANARY)
    worker.check(token=CANARY + "2")
    assert sorted(each["key"] for each in events(daemon, "user")) == sorted(keys)
    assert len(events(daemon, "token", CANARY)) == len(keys)
    assert [each["name"] for each in events(daemon, "token", "ci")] == ["ci"]

    table, sheet = (daemon.command("events", *words).stdout for words in ([], ["--csv"]))
    assert len(table.splitlines()) == len(keys) + 2 and "\x1b" not in table
    assert "'=1+1" in [row["key"] for row in csv.DictReader(io.StringIO(sheet))]
    written = b"".join(path.read_bytes() for path in daemon.state_dir.iterdir())
    assert CANARY not in table + sheet + json.dumps(events(daemon)) + daemon.log
    assert b"<script>" in written and CANARY.encode() not in written

    worker.check(user=keys[0])
    daemon.command("forget", "user", keys[0])
    assert sorted(each["key"] for each in events(daemon, "user")) == sorted(keys[1:])


def test_floods_are_folded(daemon):
    daemon.start(f"ip = {{ {CLOSED} }}; user = {{ {CLOSED} }};")
    worker = daemon.worker()
    refused = sum(worker.check(user="ann", for_ms=400).results.values())
    folded = events(daemon, "user")
    assert len(folded) <= 3 and any(each["estimated"] for each in folded)
    assert sum(each["count"] for each in folded) == pytest.approx(refused, rel=0.2)

    refused = sum(worker.check(ip="{ip}", repeat=1_000_000, for_ms=400).results.values())
    daemon.worker().check(user="bob")
    folded = events(daemon, "ip", "--most", 1000)
    assert len(folded) < 250
    assert sum(each["count"] for each in folded) == pytest.approx(refused, rel=0.2)
    largest = max(folded, key=lambda each: each["count"])
    assert (largest["many_keys"], largest["key"], largest["ip"]) == (True, None, None)
    assert [each["count"] for each in events(daemon, "user", "bob")] == [1]


def test_the_log_is_bounded_in_size_and_age(daemon):
    config = f'user = {{ {CLOSED} }}; events = {{ keep = "1h"; most = 10; }};'
    daemon.start(config, clock="2027-03-15T08:00:00+00:00")
    worker = daemon.worker()
    worker.check(user="u{n}", repeat=30)
    assert len(events(daemon)) == stored(daemon) == 10
    daemon.clock.advance(3700)
    assert events(daemon) == []
    worker.check(user="late")
    assert len(events(daemon)) == stored(daemon) == 1
    daemon.reload(config.replace("1h", "off"))
    worker.check(user="later")
    assert events(daemon) == []


def test_following_outlasts_a_restart(daemon):
    daemon.start(f"user = {{ {CLOSED} }};")
    worker = daemon.worker()
    worker.check(user="before")
    output = daemon.folder / "followed"
    words = [program("slotgate"), "-s", daemon.socket, "events", "user", "--follow", "--json"]
    with open(output, "w") as file:
        daemon.spawn(words, stdout=file, stdin=subprocess.DEVNULL)

    def followed():
        return [json.loads(line)["key"] for line in output.read_text().split("\n")[:-1]]

    eventually(lambda: followed() == ["before"])
    daemon.stop()
    daemon.start()
    worker.check(user="after")
    eventually(lambda: followed() == ["before", "after"])
