"""A daemon of another capacity or layout moves the segment, and workers follow with nothing lost."""

import os
import random
import re
import signal
import struct
import time
from pathlib import Path

import pytest
from harness import eventually
from harness.programs import program
from policies import KINDS, REASONS, admitted, books, limit, limited, tokens, used_and_held

SMALL = "capacity = { ip = 500; token = 500; user = 500; leases = 60K; };"
LARGE = "capacity = { ip = 500; token = 500; user = 100K; leases = 60K; };"
BUDGETS = limited("user", "concurrent = 50;", 'quota = "9B tokens";', 'quota = "9B";')
LAYOUT_OFFSET = 40  # in the policy file


def segment_of(daemon, suffix=""):
    return Path(f"/dev/shm{daemon.segment}{suffix}")


def moves(daemon):
    return daemon.log.count("moved to a segment")


def shared_bytes(worker):
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(re.search(r"RssShmem:\s*(\d+)", status)[1]) * 1024


def test_every_kind_of_limit_keeps_its_usage(daemon, language):
    tiers = dict(zip(["ip", "token", "user", "channel"], KINDS, strict=True))
    config = "".join(limited(tier, limit(kind, 5)) for tier, kind in tiers.items())
    worker = daemon.start(config + SMALL).worker(language)
    for tier in tiers:
        for _ in range(3):
            assert worker.acquire(**{tier: "192.0.2.1"})
            time.sleep(0.002)  # a window's entries then need a ring
    daemon.restart(config + LARGE)
    assert moves(daemon) == 1
    for tier, kind in tiers.items():
        assert admitted(worker, 9, "acquire", **{tier: "192.0.2.1"}) == 2
        assert daemon.worker().acquire(**{tier: "192.0.2.1"}).reason == REASONS[kind]


def test_open_leases_settle_and_a_dead_workers_are_freed(daemon):
    alive, doomed = daemon.start(BUDGETS + LARGE).workers(2)
    lease = alive.acquire(user="ann", input_tokens=100)
    assert doomed.acquire(user="ann", input_tokens=20)
    for config in SMALL, LARGE, SMALL:
        daemon.restart(BUDGETS + config)
    time.sleep(0.7)
    assert moves(daemon) == 3 and used_and_held(daemon, "user") == [(2, 0), (0, 120), (2, 0)]
    doomed.kill()
    assert alive.settle(lease, usage=tokens(7))
    eventually(lambda: books(daemon) == 27)
    assert used_and_held(daemon, "user") == [(0, 0), (27, 0), (2, 0)]


def test_a_smaller_capacity_keeps_every_live_key_and_frees_the_memory(daemon):
    config = limited("user", 'quota = "1/day";')
    worker = daemon.start(config + LARGE).worker()
    assert admitted(worker, 3000, user="u{n}") == 3000
    before, mapped = segment_of(daemon).stat().st_size, shared_bytes(worker)
    daemon.restart(config + SMALL)
    assert before - segment_of(daemon).stat().st_size > 10 << 20
    eventually(lambda: shared_bytes(worker) < mapped / 10)
    assert worker.check(user="u{n}", repeat=3000).results == {"quota": 3000}


def test_a_segment_that_its_live_keys_fill_is_not_moved(daemon):
    config = limited("user", 'quota = "1/day";')
    worker = daemon.start(config + LARGE).worker()
    assert admitted(worker, 20000, user="u{n}") == 20000
    for _ in range(2):
        daemon.restart(config + SMALL)
    assert moves(daemon) == 1


def test_a_changed_rate_runs_from_the_move(daemon):
    def config(own, listed):
        key = f'{{ key = "bob"; limits = ( {{ rate = "{listed}/hour"; burst = 9; }} ); }}'
        return (
            f'user = {{ limits = ( {{ rate = "{own}/hour"; burst = 9; }} ); keys = ( {key} ); }};'
        )

    worker = daemon.start(config(9, 9) + SMALL).worker()
    assert worker.check(user="ann", requests=9) and worker.check(user="bob", requests=9)
    daemon.restart(config("9M", 10) + LARGE)
    time.sleep(0.02)
    assert moves(daemon) == 1
    assert worker.check(user="ann", requests=9) and not worker.check(user="bob")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_old_memory_is_freed_even_if_the_daemon_ends_at_once(daemon, end):
    worker = daemon.start(BUDGETS + LARGE).worker()
    assert worker.check(user="ann")
    with open(segment_of(daemon), "rb") as old:
        daemon.restart(BUDGETS + SMALL)
        getattr(daemon, end)()
        daemon.start()
        assert os.fstat(old.fileno()).st_blocks * 512 < 1 << 20
    assert worker.check(user="ann") and used_and_held(daemon, "user")[2] == (2, 0)


def test_only_another_layout_or_size_is_moved(daemon):
    worker = daemon.start(BUDGETS + SMALL).worker()
    assert worker.check(user="ann")
    daemon.restart(BUDGETS + SMALL.replace("500", "700"))
    assert moves(daemon) == 0
    daemon.stop()
    with open(segment_of(daemon, ".policy"), "r+b") as policy:
        policy.seek(LAYOUT_OFFSET)
        assert struct.unpack("Q", policy.read(8)) == (1,)
        policy.seek(LAYOUT_OFFSET)
        policy.write(bytes(8))
    daemon.start()
    assert moves(daemon) == 1 and worker.check(user="ann")
    assert used_and_held(daemon, "user")[2] == (2, 0)


def kill_while_moving(daemon, draws):
    process = daemon.spawn([program("slotgated"), "-c", daemon.config])
    while not segment_of(daemon, ".next").exists() and not daemon.socket.is_socket():
        pass
    time.sleep(draws.uniform(0, 0.008))
    process.send_signal(signal.SIGKILL)
    process.wait()


def test_nothing_is_lost_under_load_even_if_the_daemon_is_killed_on_the_way(daemon):
    draws, results = random.Random(7), []
    workers = daemon.start(BUDGETS + SMALL).workers(4)
    for turn in range(6):
        daemon.stop()
        daemon.configure(BUDGETS + (SMALL if turn % 2 else LARGE))
        for index, worker in enumerate(workers):
            lease = {"input_tokens": 9, "then": "settle", "usage": tokens(3)} if index else {}
            worker.send(
                "acquire" if index else "check", user="u{n}", repeat=50, for_ms=400, **lease
            )
        if turn >= 3:
            kill_while_moving(daemon, draws)
        daemon.start()
        results.append([worker.receive().results for worker in workers])
    assert {name for turn in results for each in turn for name in each} <= {"ok", "full"}, results
    checks = sum(turn[0]["ok"] for turn in results)
    leases = sum(each.get("ok", 0) for turn in results for each in turn[1:])
    eventually(lambda: books(daemon) == 3 * leases)
    usages = [used_and_held(daemon, "user", f"u{n}") for n in range(50)]
    assert {usage[0] for usage in usages} == {(0, 0)}
    assert [sum(usage[1][side] for usage in usages) for side in (0, 1)] == [3 * leases, 0]
    assert 0 <= sum(usage[2][0] for usage in usages) - checks - leases <= 6 * len(workers)
    daemon.stop()
    assert sorted(file.suffix for file in daemon.segment_files()) == [
        "",
        ".lock",
        ".policy",
        ".workers",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_host_of_a_cluster_keeps_its_share(cluster, kind):
    config = limited("user", limit(kind, 100))
    workers = cluster.start(config + SMALL, hosts=2).workers()
    taken = [admitted(worker, 30, "acquire", user="ann") for worker in workers]
    cluster[0].restart(config + LARGE)
    assert moves(cluster[0]) == 1

    def take_the_rest():
        taken.extend(admitted(worker, 50, "acquire", user="ann") for worker in workers)
        return sum(taken) >= 95

    eventually(take_the_rest)
    take_the_rest()
    assert sum(taken) <= 100
