"""Booking: ids, late and durable settles, restoring, and a disk that fails."""

import hashlib
import resource
import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness import eventually
from harness.books import booked, export, nanodollars, report, tokens, used

PRICES = 'prices = { models = ( { name = "m"; input = "$1/1M"; output = "$2/1M"; } ); };'
QUOTAS = PRICES + 'user = { limits = ( { quota = "1M tokens/month"; }, { quota = "$100"; } ); };'
ANN = {"user": "ann", "model": "m"}
MID_MONTH = "2027-03-15T12:00:00Z"
DAY = 86400


def open_ledger(daemon):
    return closing(sqlite3.connect(daemon.state_dir / "ledger.db", isolation_level=None))


def abandoned(worker, estimate, **keys):
    lease = worker.acquire(input_tokens=estimate, **ANN, **keys)
    assert worker.abandon(lease)
    return lease


def test_an_id_is_booked_once_across_a_restart_and_a_new_price(daemon):
    worker = daemon.start(QUOTAS).worker()
    assert worker.consume(id="a", usage=tokens(100, 50), **ANN)
    daemon.kill()
    daemon.start(QUOTAS.replace("$1/1M", "$7/1M"))
    assert worker.consume(id="a", usage=tokens(100, 50), **ANN)
    for other in (tokens(101, 50), tokens(100, 50, cache_read_tokens=1)):
        assert worker.consume(id="a", usage=other, **ANN).result == "conflict"
    assert booked(daemon) == (1, 150, 200_000)
    assert used(daemon, "user", "ann") == [150, 200_000]
    assert export(daemon)[0]["id_sha256"] == hashlib.sha256(b"a").hexdigest()[:32]


def test_an_id_belongs_to_its_customer_for_seven_days(daemon):
    worker = daemon.start(QUOTAS, clock=MID_MONTH).worker()
    for keys in ({"user": "ann"}, {"user": "bob"}, {"user": "ann", "token": "sk-1"}) * 2:
        assert worker.consume(id="1", model="m", usage=tokens(10), **keys)
    assert booked(daemon)[1] == 30
    daemon.clock.advance(7 * DAY - 60)
    assert worker.consume(id="1", usage=tokens(10), **ANN)
    assert booked(daemon)[1] == 30
    daemon.clock.advance(120)
    assert worker.consume(id="1", usage=tokens(11), **ANN)
    assert booked(daemon)[1] == 41
    with open_ledger(daemon.restart()) as ledger:
        eventually(lambda: ledger.execute("SELECT count(*) FROM ids").fetchall() == [(1,)])


def test_many_ids_are_each_booked_once(daemon):
    worker = daemon.start(QUOTAS).worker()
    for _ in range(2):
        assert worker.acquire(
            id="{n}", then="settle", usage=tokens(1), input_tokens=1, repeat=10_000, **ANN
        )
        assert booked(daemon)[1] == 10_000
    assert used(daemon, "user", "ann")[0] == 10_000


def test_more_callers_than_a_commit_takes_are_all_booked_once(daemon):
    """Pairs of them race to send the same ids."""
    workers = daemon.start(QUOTAS).workers(80)

    def send(number):
        ids = f"{number // 2}-{{n}}"
        return workers[number].consume(id=ids, usage=tokens(1), repeat=50, **ANN)

    with ThreadPoolExecutor(len(workers)) as pool:
        assert all(pool.map(send, range(len(workers))))
    daemon.kill()
    assert booked(daemon.reboot())[:2] == (2000, 2000)
    assert used(daemon, "user", "ann")[0] == 2000


def test_a_lease_with_a_repeated_id_is_taken_back(daemon):
    worker = daemon.start(QUOTAS).worker()
    assert worker.acquire(id="a", input_tokens=5, then="cancel", **ANN)
    for _ in range(3):
        assert worker.acquire(id="a", then="settle", usage=tokens(100), durable=True, **ANN)
    assert worker.consume(id="a", usage=tokens(100), **ANN)
    assert booked(daemon)[1:] == (100, 100_000)
    assert used(daemon, "user", "ann") == [100, 100_000]


def test_a_lease_with_a_repeated_id_and_other_amounts_is_booked(daemon):
    worker = daemon.start(QUOTAS).worker()
    for _ in range(2):
        for count in range(500, 505):
            assert worker.acquire(id="a", then="settle", usage=tokens(count), durable=True, **ANN)
        assert booked(daemon) == (5, 2510, 2_510_000)
        assert used(daemon.restart(), "user", "ann") == [2510, 2_510_000]


def test_each_attempt_under_one_id_keeps_its_usage(daemon):
    worker = daemon.start(QUOTAS).worker()
    first, second = abandoned(worker, 10, id="a"), abandoned(worker, 10, id="a")
    assert worker.acquire(id="a", then="settle", usage=tokens(900), durable=True, **ANN)
    assert booked(daemon)[1] == 920
    assert worker.settle(second, usage=tokens(70)) and worker.settle(first, usage=tokens(5))
    for count in (5, 70, 900):
        assert worker.acquire(id="a", then="settle", usage=tokens(count), durable=True, **ANN)
    assert booked(daemon)[1] == used(daemon, "user", "ann")[0] == 975


def test_a_late_settle_replaces_the_estimate_once(daemon):
    worker = daemon.start(QUOTAS).worker()
    high, low = abandoned(worker, 1000), abandoned(worker, 10)
    (row,) = report(daemon)
    assert (row["input_tokens"], row["estimated_tokens"]) == (1010, 1010)
    seen = export(daemon)

    daemon.restart()
    assert worker.settle(high, usage=tokens(100, 50))
    assert worker.settle(low, usage=tokens(300))
    worker.settle(low, usage=tokens(300))
    assert not worker.settle(low, usage=tokens(999))

    (row,) = report(daemon)
    assert (row["estimated_tokens"], nanodollars(row["estimated_cost"])) == (0, 0)
    assert booked(daemon) == (2, 450, 500_000)
    assert used(daemon, "user", "ann") == [450, 500_000]
    later = export(daemon, "--after", seen[-1]["item"])
    assert [(item["input_tokens"], item["reversal"]) for item in later] == [
        (-1000, True),
        (100, False),
        (-10, True),
        (300, False),
    ]
    assert {item["corrects"] for item in later} == {item["item"] for item in seen}
    assert used(daemon.reboot(), "user", "ann") == [450, 500_000]


def test_a_late_settle_may_overtake_its_estimate(daemon):
    worker = daemon.start(QUOTAS).worker()
    for _ in range(20):
        assert worker.settle(abandoned(worker, 1000), usage=tokens(7))
    assert booked(daemon) == (20, 140, 140_000)
    assert used(daemon, "user", "ann") == [140, 140_000]


def test_a_late_settle_stays_in_the_period_of_its_acquire(daemon):
    worker = daemon.start(QUOTAS, clock="2027-03-31T23:59:00Z").worker()
    lease = abandoned(worker, 1000)
    daemon.clock.advance(120)
    assert worker.consume(usage=tokens(1), **ANN)
    assert worker.settle(lease, usage=tokens(5000))
    assert [row["input_tokens"] for row in report(daemon, "--per", "month")] == [5000, 1]
    assert used(daemon, "user", "ann") == [1, 5_001_000]


def test_a_late_settle_moves_overage_and_charges_rates(daemon):
    worker = daemon.start(
        PRICES
        + """user = { limits = (
        { quota = "1000 tokens"; when_spent = "overage"; overage_multiplier = "2"; },
        { rate = "2000 tokens/day"; } ); };"""
    ).worker()
    assert worker.settle(abandoned(worker, 1500), usage=tokens(400))
    assert report(daemon)[0]["overage_tokens"] == 0
    assert worker.settle(abandoned(worker, 100), usage=tokens(2600))
    (row,) = report(daemon)
    assert (row["overage_tokens"], nanodollars(row["overage_billed"])) == (2000, 4_000_000)
    assert worker.acquire(input_tokens=10, **ANN).result == "rate"


def test_a_late_settle_corrects_the_channel_of_a_rerouted_lease(daemon):
    worker = daemon.start(QUOTAS + 'channel = { limits = ( { quota = "1M tokens"; } ); };').worker()
    lease = worker.acquire(input_tokens=1000, channel="east", **ANN)
    assert worker.reroute(lease, channel="west", model="m")
    assert worker.abandon(lease)
    assert worker.settle(lease, usage=tokens(70))
    assert booked(daemon) == booked(daemon, "channel", "west") == (1, 70, 70_000)
    for _ in range(2):
        assert used(daemon, "channel", "east") + used(daemon, "channel", "west") == [0, 70]
        daemon.reboot()


def test_a_reboot_keeps_what_was_acknowledged_and_what_keys_remember(daemon):
    daemon.start(
        PRICES
        + """
        plans = ( { name = "pro"; limits = ( { quota = "50/day"; }, { quota = "9M tokens"; },
                                             { quota = "1K tokens"; each_model = true; } ); } );
        token = { limits = ( { quota = "500 tokens"; } ); };""",
        clock=MID_MONTH,
    )
    worker = daemon.worker()
    assert worker.check(user_plan="pro", repeat=9, **ANN)
    time.sleep(1)
    assert worker.acquire(
        token="sk-1", input_tokens=1, then="settle", usage=tokens(500), durable=True, **ANN
    )
    worker = daemon.reboot().worker()
    assert used(daemon, "user", "ann")[:2] in ([9, 500], [10, 500])
    assert worker.check(token="sk-1").result == "quota"
    assert worker.acquire(input_tokens=501, **ANN).result == "quota"
    assert worker.acquire(input_tokens=501, user="ann", model="other")
    daemon.clock.advance(DAY)
    assert used(daemon.reboot(), "user", "ann")[0] == 0


def test_a_full_disk_acknowledges_nothing_and_recovers(daemon):
    worker = daemon.start(QUOTAS).worker()
    assert worker.consume(id="before", usage=tokens(1), **ANN)
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))

    assert worker.consume(id="first", usage=tokens(10), **ANN).result in ("timeout", "system")
    assert worker.consume(id="second", usage=tokens(100), user="new", model="m").result == "system"
    assert not worker.acquire(then="settle", usage=tokens(1000), durable=True, **ANN)
    assert worker.acquire(then="settle", usage=tokens(10_000), repeat=5, **ANN)
    daemon.command("block", "user", "ann", status=2)
    assert worker.check(**ANN)
    health = daemon.get("/healthz")
    assert health.status == 503 and "ledger.db" in health.text
    assert booked(daemon)[1] == 1

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    eventually(lambda: daemon.get("/healthz").status == 200)
    assert worker.consume(id="first", usage=tokens(10), **ANN)
    assert worker.consume(id="second", usage=tokens(100), user="new", model="m")
    assert booked(daemon)[1] == 51_111
    assert used(daemon, "user", "ann")[0] == 51_011
    assert used(daemon.reboot(), "user", "new")[0] == 100


@pytest.mark.alone
def test_a_writer_that_waits_stalls_neither_the_loop_nor_workers(daemon):
    waiting, other = daemon.start(QUOTAS).workers(2)
    with open_ledger(daemon) as ledger:
        ledger.execute("BEGIN IMMEDIATE")
        waiting.send("consume", id="a", usage=tokens(10), **ANN)
        for _ in range(5):
            began = time.monotonic()
            assert other.acquire(then="settle", usage=tokens(1), **ANN)
            daemon.get("/healthz")
            assert time.monotonic() - began < 0.5
        assert not waiting.receive()
        assert daemon.get("/healthz").status == 503
    eventually(lambda: waiting.consume(id="a", usage=tokens(10), **ANN))
    assert booked(daemon)[1] == 15


def test_the_files_are_private_and_locked(daemon, new_daemon):
    assert daemon.start().worker().consume(token="sk-canary", usage=tokens(1))
    for path in daemon.state_dir.iterdir():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert b"sk-canary" not in path.read_bytes()
    second = new_daemon().configure(f'state_dir = "{daemon.state_dir}";')
    result = second.run("slotgated", "-c", second.config, status=None)
    assert result.returncode and "already running" in result.stderr


def test_a_later_or_foreign_file_is_refused_and_left_alone(daemon):
    daemon.start().stop()
    path = daemon.state_dir / "ledger.db"
    for pragma, cause in (("user_version = 99", "version 99"), ("application_id = 5", "not a")):
        with open_ledger(daemon) as ledger:
            ledger.execute(f"PRAGMA {pragma}")
        before = path.read_bytes()
        result = daemon.run("slotgated", "-c", daemon.config, status=None)
        assert result.returncode and cause in result.stderr
        assert path.read_bytes() == before


@pytest.mark.parametrize("unit", ["requests", "tokens"])
def test_a_period_whose_end_has_moved_outlasts_a_reboot_and_is_billed_whole(daemon, unit):
    config = f'user = {{ limits = ( {{ quota = "2 {unit}/month"; when_spent = "overage"; }} ); }};'

    def spend(user, times=1):
        assert daemon.worker().acquire(user=user, then="settle", usage=tokens(1), repeat=times)

    def standing(user):
        (limit,) = daemon.json("usage", "user", user)["limits"]
        return limit["used"], limit["overage"]["used"]

    def bills(user):
        rows = daemon.json("report", "user", user, "--per", "billing")["rows"]
        return [(row["ends_at"], row["input_tokens"]) for row in rows]

    daemon.start(config, "2027-03-10T12:00Z")
    for user, days in {"later": ["05"], "sooner": ["20"], "back": ["05", "01"]}.items():
        spend(user, 3)
        bills(user)
        for day in days:
            daemon.command("set", "user", user, "--anchor", f"2027-01-{day}")
            assert standing(user) == (2, 1)
            bills(user)  # a report waits for the books

    daemon.clock.set("2027-03-25T00:00Z")
    daemon.reboot()
    assert [standing(user) for user in ("later", "sooner", "back")] == [(2, 1), (0, 0), (2, 1)]
    spend("sooner")
    assert bills("sooner") == [(1805500800, 3), (1808179200, 1)]  # 20 March, 20 April

    daemon.clock.set("2027-04-03T00:00Z")
    daemon.reboot()
    assert [standing(user) for user in ("later", "sooner", "back")] == [(2, 1), (1, 0), (0, 0)]
    spend("later")
    assert bills("later") == [(1806883200, 4)]  # 5 April
    assert bills("back") == [(1806537600, 3)]  # 1 April


@pytest.mark.parametrize("note", [(), ("--id", "incident-1")])
def test_the_mode_changes_while_the_disk_is_full(daemon, note):
    worker = daemon.start('user = { limits = ( { quota = "1"; } ); };').worker()
    assert worker.check(user="ann") and not worker.check(user="ann")
    assert not daemon.json("mode", "enforce")["unstored"]
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    said = daemon.command("mode", "shadow", "--for", "15m", *note).stdout
    assert "will not outlive a restart" in said and "ledger.db" in said
    assert worker.check(user="ann").shadowed == "quota"
    assert daemon.json("mode", "enforce")["unstored"] and not worker.check(user="ann")
    daemon.command("mode", "shadow", "--for", "15m")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    assert daemon.restart().json("mode")["mode"] == "enforce"
