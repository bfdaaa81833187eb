"""Kills the daemon at random moments under load. SLOTGATE_KILLS sets how often."""

import ctypes
import hashlib
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from harness import eventually
from harness.books import booked, export, tokens, used

KILLS = int(os.environ.get("SLOTGATE_KILLS", 20))
CONFIG = """
    prices = { models = ( { name = "m"; input = "$0.037/1M"; output = "$1.001/1M"; } ); };
    user = { limits = ( { quota = "900B tokens"; }, { quota = "$1M"; } ); };"""
# After these a consume or a late settle is sent again. A durable settle has counted regardless.
UNANSWERED = {"no_daemon", "timeout"}


class Customer:
    """One worker, and what it has been told."""

    def __init__(self, daemon, name):
        self.worker, self.name = daemon.worker(), name
        self.keys = {"user": name, "model": "m"}
        self.random, self.ids = random.Random(name), count()
        self.told = Counter()

    def usage(self):
        return tokens(self.random.randrange(1, 5000), self.random.randrange(2000))

    def note(self, usage, times=1):
        input_tokens, output_tokens = usage["input_tokens"], usage["output_tokens"]
        self.told["requests"] += times
        self.told["tokens"] += times * (input_tokens + output_tokens)
        self.told["cost"] += times * (37 * input_tokens + 1001 * output_tokens)

    def until_answered(self, call, lease=None, **fields):
        while not (answer := self.worker.call(call, lease, **fields)):
            assert answer.result in UNANSWERED | {"full"}, answer
            time.sleep(0.002)

    def consume(self):
        usage = self.usage()
        self.until_answered("consume", id=f"{next(self.ids)}", usage=usage, **self.keys)
        self.note(usage)

    def settle(self):
        usage = self.usage()
        results = self.worker.acquire(then="settle", usage=usage, repeat=100, **self.keys).results
        assert set(results) <= {"ok", "full"}
        self.note(usage, results["ok"])
        time.sleep(0.002)

    def settle_durably(self):
        usage = self.usage()
        answer = self.worker.acquire(then="settle", usage=usage, durable=True, **self.keys)
        assert answer.result in UNANSWERED | {"ok", "full"}, answer
        self.note(usage, answer.result != "full")
        time.sleep(0.001)

    def settle_late(self):
        usage = self.usage()
        if lease := self.worker.acquire(input_tokens=2500, **self.keys):
            assert self.worker.abandon(lease)
            self.until_answered("settle", lease, usage=usage)
            self.note(usage)


@contextmanager
def repeating(steps):
    stop = threading.Event()

    def repeat(step):
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(len(steps)) as threads:
        runs = [threads.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            stop.set()
        for run in runs:
            run.result()


def test_the_books_equal_what_workers_were_told(daemon):
    daemon.start(CONFIG)
    jobs = ["consume", "consume", "settle", "settle_durably", "settle_late"]
    customers = [Customer(daemon, f"{job}-{index}") for index, job in enumerate(jobs)]
    moments = random.Random(1)
    with repeating([getattr(customer, job) for customer, job in zip(customers, jobs)]):
        for _ in range(KILLS):
            time.sleep(moments.uniform(0, 0.1))
            daemon.kill()
            daemon.start()
    eventually(lambda: daemon.json("status")["leases_unbooked"] == 0)

    for rebooted in (False, True):
        for customer in customers:
            told = customer.told
            print(customer.name, dict(told))
            assert told["requests"] > 0
            assert booked(daemon, "user", customer.name) == tuple(told.values())
            live = used(daemon, "user", customer.name)
            if rebooted or "late" not in customer.name:
                assert live == [told["tokens"], told["cost"]]
            else:  # A kill in the middle of a late settle may leave a live counter too high.
                assert live[0] >= told["tokens"] and live[1] >= told["cost"]
        daemon.reboot()


def test_a_reboot_under_load_loses_nothing_acknowledged(daemon):
    acknowledged, ids = set(), count()

    def call(worker, name, **fields):
        identity = str(next(ids))
        if worker.call(name, id=identity, user="ann", model="m", usage=tokens(1), **fields):
            acknowledged.add(hashlib.sha256(identity.encode()).hexdigest()[:32])

    daemon.start(CONFIG)
    for _ in range(max(KILLS // 10, 1)):
        first, second = daemon.workers(2)
        with repeating(
            [
                lambda: call(first, "consume"),
                lambda: call(second, "acquire", then="settle", durable=True),
            ]
        ):
            goal = len(acknowledged) + 20
            eventually(lambda: len(acknowledged) > goal)
            daemon.kill()
        daemon.reboot()
    ids_booked = [item["id_sha256"] for item in export(daemon)]
    assert acknowledged <= set(ids_booked)
    assert used(daemon, "user", "ann")[0] == len(ids_booked) == len(set(ids_booked))


def unwritten_pages(folder):
    """What a crash of the host would lose of the ledger's log, or None if that cannot be told."""
    cachestat, whole_file, counts = 451, (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
    with open(folder / "ledger.db-wal", "rb") as file:
        if ctypes.CDLL(None).syscall(cachestat, file.fileno(), whole_file, counts, 0) != 0:
            return None
    return counts[1] + counts[2]  # dirty, and being written


@pytest.mark.parametrize(
    ("call", "fields"), [("consume", {}), ("acquire", {"then": "settle", "durable": True})]
)
def test_what_is_acknowledged_has_left_the_page_cache(daemon, small_room, call, fields):
    (daemon.folder / "ledger.db-wal").write_bytes(b"not synced")
    if not unwritten_pages(daemon.folder):
        pytest.skip("this needs Linux 6.5, and a disk under the scratch folder")
    worker, unwritten = daemon.start(CONFIG).worker(), []
    for _ in range(20):
        assert worker.call(call, user="ann", model="m", usage=tokens(1), **fields)
        unwritten.append(unwritten_pages(daemon.state_dir))
    assert unwritten.count(0) >= 15  # the daemon's own writes now and then come between
