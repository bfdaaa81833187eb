"""Workers carry on while the daemon is down, and nothing that they count is lost."""

import random
import signal

import pytest
from harness import eventually
from policies import (
    KINDS,
    REASONS,
    admitted,
    books,
    limit,
    limited,
    spend,
    tokens,
    used_and_held,
)

pytestmark = pytest.mark.usefixtures("small_room")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_workers_attach_and_decide_with_the_daemon_down(daemon, language, end):
    tiers = dict(zip(["ip", "token", "user", "channel"], KINDS, strict=True))
    early = daemon.start("".join(limited(t, limit(k, 5)) for t, k in tiers.items())).worker(
        language
    )
    for tier in tiers:
        assert early.acquire(repeat=2, **{tier: "192.0.2.1"})
    getattr(daemon, end)()
    late = daemon.worker(language)
    for tier in tiers:
        assert admitted(late, 9, "acquire", **{tier: "192.0.2.1"}) == 3
        assert admitted(early, 9, "acquire", **{tier: "192.0.2.2"}) == 5
    assert late.consume(user="ann", usage=tokens(1)).result == "no_daemon"
    daemon.start()
    for tier, kind in tiers.items():
        assert early.acquire(**{tier: "192.0.2.1"}).reason == REASONS[kind]
        assert late.acquire(**{tier: "192.0.2.2"}).reason == REASONS[kind]


def test_a_daemon_that_hangs_holds_up_no_worker(daemon):
    daemon.start(limited("user", 'quota = "10 tokens";')).process.send_signal(signal.SIGSTOP)
    worker = daemon.worker()
    assert spend(worker, 10, user="ann") and not spend(worker, 1, user="ann")
    daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: books(daemon) == 10)


def test_when_lease_room_runs_out_acquire_is_full_and_nothing_goes_unbooked(daemon):
    config = limited("user", 'quota = "1M tokens";', 'quota = "1M";')
    worker = daemon.start(config + "capacity = { leases = 256; };").worker()
    daemon.kill()
    results = worker.acquire(user="ann", repeat=2000, then="settle", usage=tokens(3)).results
    assert set(results) == {"ok", "full"} and results["ok"] >= 256
    assert worker.acquire(user="ann", http=True).status == 503 and worker.check(user="ann")
    daemon.start()
    eventually(lambda: books(daemon) == 3 * results["ok"])
    assert used_and_held(daemon, "user") == [(3 * results["ok"], 0), (results["ok"] + 1, 0)]
    eventually(lambda: spend(worker, 1, user="ann"))


def test_a_worker_that_died_meanwhile_is_booked_and_a_live_one_keeps_its_lease(daemon):
    dead, live = daemon.start(limited("user", 'quota = "1K tokens";')).workers(2)
    daemon.kill()
    assert dead.acquire(user="ann", input_tokens=100)
    lease = live.acquire(user="ann", input_tokens=500)
    dead.kill()
    daemon.start()
    eventually(lambda: used_and_held(daemon, "user") == [(100, 500)])
    assert live.settle(lease, usage=tokens(5), durable=True) and books(daemon) == 105


def test_no_count_is_lost_when_the_daemon_is_killed_under_load(daemon):
    workers = daemon.start(limited("ip", 'rate = "1B/year";', 'quota = "1B";')).workers(2)
    passed = 0
    for _ in range(4):
        for worker in workers:
            worker.send("check", ip="{ip}", repeat=3, for_ms=120)
        daemon.kill()
        daemon.start()
        answers = [worker.receive() for worker in workers]
        assert all(answers)
        passed += sum(answer.results["ok"] for answer in answers)
    assert sum(used_and_held(daemon, "ip", f"100.0.0.{n}")[1][0] for n in range(3)) == passed
    assert daemon.metrics()['slotgate_decisions_total{outcome="admitted"}'] == passed


@pytest.mark.parametrize("has_called", [False, True])
def test_a_worker_follows_the_daemon_to_a_new_segment(daemon, has_called):
    old = daemon.start(limited("user", 'quota = "5";')).worker()
    assert not has_called or old.check(user="ann").limit == 5
    daemon.stop()
    daemon.remove_segment()
    daemon.start(limited("user", 'quota = "50";'))
    eventually(lambda: old.check(user="ann").limit == 50)
    assert spend(old, 7, user="bob")
    eventually(lambda: books(daemon) == 7)


def test_the_counts_equal_the_books_after_random_kills_stops_and_reloads(daemon):
    chance = random.Random(1)
    counted = [limit("quota", "1B tokens"), "concurrent = 40;"]

    def new_config():
        limits = [*counted, f'window = "{chance.choice([500, 5000])}/20ms";']
        chance.shuffle(limits)
        return limited("user", *limits) + limited("channel", *counted)

    def new_worker():
        worker = daemon.worker()
        ending = chance.choice(["settle", "settle", "cancel", "abandon"])
        request = {"user": "u{n}", "channel": "main", "input_tokens": 10, "usage": tokens(13)}
        worker.send("acquire", repeat=2, for_ms=60_000, then=ending, ttl_ms=5, **request)
        return worker

    daemon.start(new_config())
    workers = [new_worker(), new_worker()]
    for _ in range(4):
        workers[0].pause()
        daemon.reload(new_config())
        workers[0].resume()
        daemon.kill()
        workers.pop(0).kill()
        daemon.start()
        workers.append(new_worker())
    for worker in workers:
        worker.kill()
    eventually(lambda: used_and_held(daemon, "channel", "main") == [(books(daemon), 0), (0, 0)], 30)
    for row in daemon.json("report", "--by", "user")["rows"]:
        assert (row["input_tokens"], 0) in used_and_held(daemon, "user", row["key"])
    assert books(daemon) > 0
