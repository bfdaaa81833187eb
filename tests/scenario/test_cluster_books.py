"""Reports, exports and usage over three hosts."""

import csv
import hashlib
import json
import random
import re
import signal
import sqlite3
from contextlib import closing
from datetime import datetime, timezone
from urllib.parse import quote

import pytest
from harness import eventually
from harness.books import booked, nanodollars, report, tokens
from harness.browser import open_console

SECRET = "correct-horse-battery-staple"
CONFIG = """
plans = ( { name = "pro"; limits = ( { quota = "9M tokens/month"; } ); },
          { name = "weekly"; limits = ( { quota = "9M tokens/week"; } ); } );
token = { limits = ( { quota = "1M tokens/day"; } );
          keys = ( { sha256 = "%s"; name = "ci"; } ); };
user = { limits = ( { quota = "1M tokens/day"; }, { quota = "5M tokens/week"; scope = "host"; } );
         keys = ( { key = "idle"; plan = "pro"; } ); };
prices = { models = ( { name = "house"; input = "$0.37/1M"; output = "$1.1/1M"; } ); };
""" % hashlib.sha256(b"sk-ci").hexdigest()
FIGURES = ("requests", "input_tokens", "output_tokens")


def start(cluster, snippet=CONFIG, clock=None, **options):
    cluster.start(snippet, hosts=0, **options)
    for host in [cluster.join() for _ in range(3)]:
        host.settings["http"] = f'{{ listen = "{host.port}"; admin_secret = "{SECRET}"; }}'
        host.start(snippet, clock=clock)
    for host in cluster:
        eventually(lambda host=host: is_whole(host))
    return cluster.workers()


def is_whole(host):
    state = host.json("status")["cluster"]
    return (state["state"], state["hosts"], state["silent"]) == ("healthy", 3, [])


def api(host, path, status=200):
    reply = host.get(f"/api/{path}", headers={"Authorization": f"Bearer {SECRET}"})
    assert reply.status == status, reply.text
    return json.loads(reply.text)


def summed(rows):
    totals = {}
    for row in rows:
        sums = totals.setdefault((row["starts_at"], row["ends_at"], row["key"]), [0] * 4)
        for at, figure in enumerate([*(row[name] for name in FIGURES), nanodollars(row["cost"])]):
            sums[at] += figure
    return totals


def used(host, *words):
    return [limit["used"] for limit in host.json("usage", *words)["limits"]]


def test_a_report_is_the_sum_of_the_hosts_and_says_when_it_lacks_one(cluster):
    workers, dice = start(cluster), random.Random(6)
    for number, worker in enumerate(workers):
        for user in ("ann", "ann", b"\xff", "x" * 300, f"only{number}"):
            usage = tokens(dice.randrange(1, 9999), dice.randrange(999))
            assert worker.consume(user=user, token=f"sk-{number % 2}", model="house", usage=usage)
    for words in ([], ["token"], ["user", "--per", "hour"], ["user", "--per", "billing"]):
        parts = [row for host in cluster for row in report(host, *words, "--local")]
        rows = report(cluster[0], *words)
        assert len(rows) == len(summed(rows)) and summed(rows) == summed(parts)
        assert rows == report(cluster[2], *words)
    assert booked(cluster[0], "user", "ann")[0] == 6
    assert booked(cluster[0], "token", hashlib.sha256(b"sk-1").hexdigest()[:12])[0] == 5
    assert "host1 alone" in cluster[1].command("report", "--local").stdout
    assert "billing periods" in cluster[0].command("report", "--per", "billing", status=2).stderr

    assert "--local" in cluster[1].command("export", status=2).stderr
    assert "local" in api(cluster[1], "export", 400)["error"]["message"]
    items = csv.DictReader(cluster[1].command("export", "--local").stdout.splitlines())
    assert [item["host"] for item in items] == ["host1"] * 5
    assert cluster[1].json("export", "--local")["cluster"]["host"] == "host1"

    cluster[2].stop()
    lack = {"host": "host2", "why": "is not connected to Redis"}
    answer = cluster[0].json("report", status=3)
    assert (answer["rows"][0]["requests"], answer["cluster"]["missing"]) == (10, [lack])
    assert "INCOMPLETE: host2 is not" in cluster[0].command("report", status=3).stdout
    as_csv = cluster[0].command("report", "--csv", status=3)
    assert "host2" in as_csv.stderr and len(as_csv.stdout.splitlines()) == 2
    assert api(cluster[1], "report")["cluster"]["missing"] == [lack]


def test_usage_shows_keys_that_only_other_hosts_have_seen(cluster):
    here, there, far = start(cluster)
    hex_token = "0123456789abcdef" * 2
    assert here.consume(user="ann", usage=tokens(1))
    assert there.consume(user="ann", token="sk-ci", usage=tokens(20))
    assert far.consume(user="ann", token=hex_token, usage=tokens(300))
    assert far.acquire(user="bob", user_plan="pro", then="settle", usage=tokens(4000))
    assert far.consume(user="cat", usage=tokens(7))
    host, digest = cluster[0], hashlib.sha256(hex_token.encode()).hexdigest()

    eventually(lambda: used(host, "user", "ann") == [321, 1])
    eventually(lambda: used(host, "user", "bob") == [4000])
    eventually(lambda: used(host, "user", "cat") == [7, 0])
    assert host.json("usage", "user", "bob")["plan"] == "pro"
    assert used(host, "token", "ci") == [20]
    with cluster.redis.connect().pubsub() as tap:
        tap.psubscribe("*")
        for form in (hex_token, digest[:12], f"sha256:{digest[:20]}", f"sha256:{digest}"):
            assert used(host, "token", form) == [300]
        heard = str([*iter(lambda: tap.get_message(timeout=0.05), None)])
    assert digest[:12] in heard and hex_token[:12] not in heard

    listed = [(key["key"], key["limits"][0]["used"]) for key in host.json("usage", "user")["keys"]]
    assert sorted(listed) == [("ann", 321), ("bob", 4000), ("cat", 7), ("idle", 0)]
    assert sorted(key["name"] for key in host.json("usage", "token")["keys"]) == ["", "ci"]

    assert not host.json("usage", "user", "ann")["cluster"]["stale"]
    cluster.redis.kill()
    assert host.json("usage", "user", "ann")["cluster"]["stale"]
    assert "as last heard" in host.command("usage", "user", "ann").stdout
    assert "INCOMPLETE: host1" in host.command("usage", "user", status=3).stdout
    assert len(host.json("report", status=3)["cluster"]["missing"]) == 2


@pytest.mark.slow
def test_long_answers_come_in_pages_and_leave_nothing_in_redis(cluster):
    for number, worker in enumerate(start(cluster)):
        calls = {"first": 400 * number, "repeat": 600, "usage": tokens(1)}
        assert worker.consume(user="u{n}", **calls).results == {"ok": 600}
    rows = report(cluster[1], "user")
    assert [row["requests"] for row in rows] == [2] * 400 + [1] * 1000
    assert len({row["key"] for row in rows}) == 1400
    names = [key["key"] for key in cluster[1].json("usage", "user")["keys"]]
    assert sorted(names) == sorted(["idle", *(row["key"] for row in rows)])
    assert not cluster.redis.client.keys("*survey*")

    cluster[1].stop()
    first = api(cluster[0], "report?by=user")
    assert first["cursor"] and first["cluster"]["missing"][0]["host"] == "host1"
    second = f"usage?tier=user&cursor={quote(api(cluster[0], 'usage?tier=user')['cursor'])}"
    assert api(cluster[0], second)["keys"]
    assert "given once" in api(cluster[0], second, 400)["error"]["message"]
    assert "no longer kept" in api(cluster[0], "report?cursor=Nw==", 400)["error"]["message"]


def book_many(host, first, count):
    """Copies the host's one line item for so many users, since calls would take minutes."""
    assert host.worker().consume(user="seed", usage=tokens(1))
    host.stop()
    with closing(sqlite3.connect(host.state_dir / "ledger.db")) as ledger, ledger:
        numbers = "WITH RECURSIVE n(i) AS (SELECT ? UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
        ledger.execute(
            numbers + "INSERT INTO keys SELECT 1000 + i, tier, CAST('u' || i AS BLOB), per_model,"
            " model, 0, NULL FROM n, keys WHERE name = CAST('seed' AS BLOB)",
            (first, first + count - 1),
        )
        columns = [row[1] for row in ledger.execute("PRAGMA table_info(items)")]
        values = {"number": f"number + 1 + i - {first}", "user": "1000 + i"}
        ledger.execute(
            f"{numbers} INSERT INTO items SELECT {','.join(values.get(c, c) for c in columns)}"
            " FROM n, items",
            (first, first + count - 1),
        )
    host.start()


@pytest.mark.slow
def test_the_limit_on_rows_is_on_the_merged_report(cluster):
    start(cluster)
    for number, host in enumerate(cluster):
        book_many(host, 340_000 * number, 340_000)
    eventually(lambda: all(map(is_whole, cluster)))
    assert booked(cluster[0])[0] == 1_020_003
    assert "over 1000000 rows" in cluster[0].command("report", "user", status=2).stderr


@pytest.mark.slow
def test_billing_periods_line_up_after_a_change_of_plan(cluster):
    workers = start(cluster, clock="2027-03-10T12:00:00Z")

    def spend(moment, plan, *amounts):
        for host, worker, amount in zip(cluster, workers, amounts, strict=True):
            host.clock.set(f"2027-{moment}:00Z")
            if amount:
                assert worker.consume(user="ann", user_plan=plan, usage=tokens(amount))
            report(host, "--local")

    def shown(moment):
        return datetime.fromtimestamp(moment, timezone.utc).strftime("%m-%dT%H:%M")

    spend("03-10T12:00", "pro", 1, 2, 0)
    spend("03-17T09:00", "weekly", 10, 0, 0)
    spend("03-17T11:00", "weekly", 0, 20, 40)
    rows = report(cluster[2], "user", "ann", "--per", "billing")
    assert [(shown(r["starts_at"]), shown(r["ends_at"]), r["input_tokens"]) for r in rows] == [
        ("03-01T00:00", "03-17T09:00", 3),
        ("03-17T09:00", "03-22T00:00", 70),
    ]

    cluster[1].reload(CONFIG + 'timezone = "Asia/Kolkata";')
    for host, midnight in ((cluster[0], "03-17T00:00"), (cluster[1], "03-16T18:30")):
        days = report(host, "--per", "day")
        assert (len(days), shown(days[1]["starts_at"]), days[1]["requests"]) == (2, midnight, 3)

    cluster[0].command("forget", "user", "ann")
    eventually(lambda: "ann" not in str(report(cluster[2], "user")))
    rows = [(row["key"].split("@")[1], row["input_tokens"]) for row in report(cluster[2], "user")]
    assert rows == [("host2", 40), ("host1", 22), ("host0", 11)]


@pytest.mark.slow
def test_a_host_that_does_not_use_a_key_forecasts_it_as_the_others_do(cluster):
    once, busy, _ = start(cluster, clock="2027-03-10T00:10:00Z")
    assert once.consume(user="ann", usage=tokens(1))
    for hour in range(1, 7):
        for host in cluster:
            host.clock.set(f"2027-03-10T{hour:02}:10:00Z")
        assert busy.consume(user="ann", usage=tokens(30_000))
        eventually(lambda hour=hour: used(cluster[0], "user", "ann")[0] == 1 + hour * 30_000)
    for host in cluster:
        forecast = host.json("usage", "user", "ann")["limits"][0]["forecast"]
        assert forecast["used_at_end"] == pytest.approx(24 * 30_000, rel=0.15)


@pytest.mark.slow
def test_a_frozen_host_and_nonsense_from_redis_stop_nothing(cluster):
    for worker in start(cluster):
        assert worker.consume(user="ann", token="sk-ci", usage=tokens(5))
    client, dice = cluster.redis.client, random.Random(6)
    with cluster.redis.connect().pubsub() as tap:
        tap.psubscribe("*survey*")
        for words in ("report user ann", "usage user", "usage user bob", "usage token abcdef"):
            cluster[0].command(*words.split(), status=None)
        letters = [m for m in iter(lambda: tap.get_message(timeout=0.1), None) if m["pattern"]]
    assert len(letters) >= 16
    for letter in letters * 200:
        data = bytearray(letter["data"])
        for _ in range(dice.randrange(1, 4)):
            data[dice.randrange(len(data))] = dice.randrange(256)
        client.publish(letter["channel"], bytes(data))
    for junk in (b"", b"\xff" * 3_000_000):
        client.publish(letters[0]["channel"], junk)
    eventually(lambda: cluster[0].command("report", status=None).returncode == 0)
    assert booked(cluster[0])[:2] == (3, 15)

    cluster[1].process.send_signal(signal.SIGSTOP)
    answer = cluster[0].json("report", status=3)
    assert answer["cluster"]["missing"] == [{"host": "host1", "why": "does not answer"}]
    assert answer["rows"][0]["requests"] == 2


@pytest.mark.slow
def test_the_console_sums_the_hosts_and_names_one_that_it_lacks(cluster):
    for worker in start(cluster):
        assert worker.consume(user="ann", model="house", usage=tokens(111))
    with open_console(cluster[0].port) as console:
        console.submit(secret=SECRET)
        console.sees("footer", "host0, one of 3 hosts")
        cluster[2].stop()
        console.type("2")
        console.sees("Shares", "222")
        console.sees("#banners", "incomplete", "host2 is not connected to Redis")
        assert console.faults() == []


def test_without_a_cluster_no_answer_speaks_of_one(daemon, small_room):
    daemon.start(CONFIG)
    assert daemon.worker().consume(user="ann", usage=tokens(1))
    for line in ("status", "report", "report --local", "export", "usage user", "events", "top"):
        assert not re.search(r'"cluster"|"host"', json.dumps(daemon.json(*line.split())))
    assert "cluster_" not in daemon.get("/metrics").text
    assert daemon.get("/healthz/cluster").status == 404
    assert "in no cluster" in daemon.command("hosts", status=2).stderr
