"""How a lease ends, and that no worker can hold up another."""

import itertools
import time

import pytest
from harness import eventually, race
from policies import (
    METERS,
    admitted,
    books,
    caller,
    every_meter,
    every_tier,
    limit,
    limited,
    standing,
    tokens,
    used_and_held,
)

pytestmark = pytest.mark.usefixtures("small_room")

SEATED = limited("user", 'quota = "1K tokens";', "concurrent = 1;")
PROBE_CANNOT_RUN = 77


def booked(daemon, count):
    """Waits for this many tokens in the books, and returns how many of them are estimates."""
    eventually(lambda: books(daemon) == count)
    return books(daemon, "estimated_tokens")


@every_tier
def test_settle_and_cancel_correct_every_hold_and_keep_the_request(daemon, tier):
    meters = [limit(kind, "1K tokens") for kind in METERS]
    worker = daemon.start(limited(tier, *meters, limit("quota", 9), "concurrent = 2;")).worker()

    def remaining():
        return [each["remaining"] for each in standing(daemon, tier)]

    first, second = (
        worker.acquire(input_tokens=300, output_tokens=100, **caller(tier)) for _ in "12"
    )
    assert remaining() == [200, 200, 200, 7, 0]
    assert worker.cancel(first)
    assert worker.settle(second, usage={"input_tokens": 100, "output_tokens": 50})
    assert remaining() == [850, 850, 850, 7, 2]


def test_a_lease_ends_once(daemon, language):
    worker = daemon.start(SEATED).worker(language)
    lease = worker.acquire(user="ann", input_tokens=100)
    assert worker.settle(lease, usage=tokens(70))
    assert worker.acquire(user="ann", input_tokens=5)
    worker.settle(lease, usage=tokens(70))
    worker.cancel(lease)
    assert worker.update(lease).result == "closed"
    assert booked(daemon, 70) == 0 and used_and_held(daemon, "user")[0] == (70, 5)
    assert worker.acquire(user="ann", input_tokens=5).reason == "concurrency"


def test_with_no_estimate_the_default_is_held(daemon):
    worker = daemon.start(SEATED + "default_estimate = { output_tokens = 321; };").worker()
    assert worker.acquire(user="ann")
    assert used_and_held(daemon, "user")[0] == (0, 321)


@pytest.mark.parametrize(
    "update, failed, count", [(None, False, 100), (30, False, 30), (30, True, 30), (None, True, 0)]
)
def test_a_cut_stream_is_booked_as_an_estimate_and_a_failed_call_is_not(
    daemon, language, update, failed, count
):
    worker = daemon.start(SEATED).worker(language)
    lease = worker.acquire(user="ann", input_tokens=100)
    assert update is None or worker.update(lease, usage=tokens(update))
    assert worker.abandon(lease, failed=failed)
    assert worker.acquire(user="ann", input_tokens=1, then="settle", usage=tokens(1), durable=True)
    assert booked(daemon, count + 1) == count
    assert used_and_held(daemon, "user")[0] == (count + 1, 0)


@pytest.mark.parametrize("end", ["kill", "close"])
def test_a_lost_lease_gives_back_its_seat_on_a_key_that_stays_busy(daemon, end):
    lost, busy = daemon.start(SEATED.replace("= 1;", "= 2;")).workers(2)
    assert lost.update(lost.acquire(user="ann", input_tokens=500), usage=tokens(40))
    assert busy.acquire(user="ann", input_tokens=0) and not busy.check(user="ann")
    getattr(lost, end)()
    eventually(lambda: busy.check(user="ann"), seconds=5)
    assert booked(daemon, 40) == 40
    assert admitted(busy, 5, "acquire", user="ann", input_tokens=0) == 1


def test_a_stopped_worker_keeps_its_lease_until_it_expires_and_may_settle_late(daemon):
    stopped, other = daemon.start(SEATED).workers(2)
    began = time.monotonic()
    lease = stopped.acquire(user="ann", input_tokens=100, ttl_ms=700)
    stopped.pause()
    eventually(lambda: other.check(user="ann"))
    assert time.monotonic() - began >= 0.7 and booked(daemon, 100) == 100
    stopped.resume()
    assert stopped.settle(lease, usage=tokens(60))
    assert booked(daemon, 60) == 0 and used_and_held(daemon, "user")[0] == (60, 0)
    assert admitted(other, 3, "acquire", user="ann", input_tokens=1) == 1


def test_update_renews_a_lease(daemon):
    worker = daemon.start(SEATED).worker()
    renewed = worker.acquire(user="ann", input_tokens=100, ttl_ms=1000)
    assert worker.acquire(user="bob", input_tokens=100, ttl_ms=1200)
    eventually(lambda: worker.update(renewed) and worker.check(user="bob"))
    assert worker.check(user="ann").reason == "concurrency"


def test_a_child_and_its_parent_own_their_leases_apart(daemon, language):
    parent = daemon.start(SEATED).worker(language)
    assert parent.acquire(user="parent", input_tokens=1)
    first, second = parent.fork(), parent.fork()
    assert first.acquire(user="first", input_tokens=10)
    assert second.acquire(user="second", input_tokens=100)
    first.close()
    assert booked(daemon, 10) == 10 and not second.check(user="parent")
    parent.kill()
    assert booked(daemon, 11) == 11 and not second.check(user="second")


def test_workers_stopped_in_mid_call_hold_up_no_one(daemon):
    config = limited("user", *(limit(kind, "1B") for kind in METERS), "concurrent = 100;")
    other, *busy = daemon.start(config).workers(3)
    for worker in busy:
        worker.send("check", user="u{n}", repeat=3, for_ms=60_000)
    for turn in range(5):
        time.sleep(0.002)
        for worker in busy:
            worker.pause()
        daemon.reload(config.replace("100", f"{101 + turn}"))
        assert other.acquire(user="u{n}", repeat=30, then="cancel")
        for worker in busy:
            worker.resume()
    for worker in busy:
        worker.kill()


def test_after_settles_cancels_errors_and_kills_nothing_is_held_and_the_books_agree(daemon):
    config = limited("user", 'quota = "1B tokens";', "concurrent = 50;")
    daemon.start(config + limited("global", 'quota = "1B tokens";'))
    endings = [("settle", False), ("cancel", False), ("abandon", False), ("abandon", True)]
    request = {"user": "ann", "input_tokens": 10, "usage": tokens(7)}
    for turn in range(3):
        workers = daemon.workers(len(endings))
        for worker, (then, failed) in zip(workers, endings, strict=True):
            assert worker.acquire(then=then, failed=failed, repeat=300, **request)
            assert worker.acquire(**request)
        for worker, (then, failed) in zip(workers, endings, strict=True):
            worker.send("acquire", then=then, failed=failed, repeat=600, **request)
        time.sleep(0.0002 * turn)
        for worker in workers:
            worker.kill()
        eventually(lambda: used_and_held(daemon, "user")[0] == (books(daemon), 0), seconds=30)
    assert used_and_held(daemon, "global") == [(books(daemon), 0)]
    assert race(daemon.workers(2), "acquire", 50, user="ann") == {"ok": 50, "concurrency": 50}


def test_threads_share_a_gate(daemon):
    daemon.start(limited("user", limit("quota", 3), limit("rate", 5), "concurrent = 8;"))
    assert daemon.run("gate_probe", "threads", 1000).stdout == "3000\n"
    assert booked(daemon, 3000) == 0


@pytest.mark.alone
def test_a_dead_workers_seat_is_free_within_a_second(daemon):
    daemon.start(limited("user", "concurrent = 1;"))
    waits = []
    for worker, heir in itertools.pairwise(daemon.workers(4)):
        assert waits or worker.acquire(user="ann")
        worker.kill()
        began = time.monotonic()
        eventually(lambda: heir.acquire(user="ann"))
        waits.append(time.monotonic() - began)
    # The later ones die just after the keeper has looked. A busy machine may delay one of them.
    assert min(waits[1:]) < 1


def test_deciding_makes_no_system_call_and_allocates_nothing(daemon):
    limits = [
        limit("rate", 1000),
        limit("window", 500),
        'quota = "1M tokens/day";',
        "concurrent = 8;",
    ]
    tiers = ["ip", "token", "user"]
    daemon.start(
        "".join(limited(t, *limits) for t in tiers) + limited("global", limit("rate", 1500))
    )
    daemon.environment["MALLOC_MMAP_THRESHOLD_"] = "0"  # every malloc is then a system call
    sealed = daemon.run("gate_probe", "sealed", 2000, status=None)
    if sealed.returncode == PROBE_CANNOT_RUN:
        pytest.skip("this machine has no seccomp, or reads its clock by a system call")
    assert (sealed.returncode, sealed.stdout, sealed.stderr) == (0, "750\n", "")


@every_meter
def test_every_refund_comes_back_in_any_order(daemon, kind):
    worker = daemon.start(limited("user", limit(kind, "1K tokens"))).worker()
    for order in itertools.permutations(range(3)):
        user = str(order)
        leases = [worker.acquire(user=user, input_tokens=300) for _ in order]
        assert all(worker.settle(leases[each], usage=tokens(10)) for each in order)
        assert standing(daemon, "user", user)[0]["remaining"] == 970, order
