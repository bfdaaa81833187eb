"""A cold key's trip, from the callers that must never block: /check and Python's event loop."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, free_port
from harness.books import tokens
from harness.php import Site
from test_cluster_books import is_whole
from test_python import slotgate

CONFIG = """
user = { limits = ( { quota = "1/day"; } ); };
token = { limits = ( { quota = "1/day"; } ); keys = ( { key = "sk-ci"; name = "ci"; } ); };
"""


def start(cluster):
    """Returns a way to call the first host's check endpoint."""
    cluster.start(CONFIG, hosts=2, proxied=True)
    host, port = cluster.join(), free_port()
    cluster.hosts.reverse()
    host.start(CONFIG + f'http_check = {{ listen = "{port}"; trusted_proxies = ["127.0.0.1"]; }};')
    eventually(lambda: all(map(is_whole, cluster)))
    return lambda user, path="/check": Site(port, None).fetch(
        path, headers={"X-Slotgate-User": user}
    )


async def longest_stall(call):
    """The call's result, and the longest that the loop went without a turn meanwhile."""
    task, stall = asyncio.ensure_future(call), 0
    while not task.done():
        began = time.monotonic()
        await asyncio.sleep(0.002)
        stall = max(stall, time.monotonic() - began)
    return task.result(), stall


async def acquired(gate, user):
    try:
        async with gate.acquire_async(user=user) as lease:
            lease.settle(tokens(1))
            return "ok"
    except slotgate.Refused as refused:
        return refused.decision.reason


def test_every_way_in_admits_a_cold_key_once(cluster):
    check = start(cluster)
    assert [check("a").status for _ in "12"] == [200, 429]
    assert [check("b", "/check/nginx").status for _ in "12"] == [200, 403]
    with slotgate.Gate(cluster[0].socket) as gate:
        assert [gate.check(user="c").allowed for _ in "12"] == [True, False]
        assert [asyncio.run(gate.check_async(user="d")).allowed for _ in "12"] == [True, False]
        assert [asyncio.run(acquired(gate, "e")) for _ in "12"] == ["ok", "quota"]
        gate.acquire(user="f").settle(tokens(1))
        with pytest.raises(slotgate.InvalidArgument, match="local"):
            list(gate.admin.export())
        assert len(list(gate.admin.export(local=True))) == 2
        for words in (["--user", "g"], ["--token", "ci"]):
            cluster[1].command("check", *words)
            cluster[2].command("check", *words, status=1)
        cluster[2].stop()
        with pytest.raises(slotgate.Incomplete, match="host0 is not connected"):
            gate.admin.report()


@pytest.mark.slow
def test_a_slow_trip_holds_up_no_loop_and_has_an_end(cluster):
    check = start(cluster)
    host = cluster[0]
    host.proxy.delay_seconds = 0.03  # each way, and a trip may wait behind another exchange
    with slotgate.Gate(host.socket) as gate:
        for name, call in enumerate((gate.check_async, lambda user: acquired(gate, user))):
            # A call that blocks does so each time; a busy machine, only now and then.
            tries = [asyncio.run(longest_stall(call(user=f"{name}{turn}"))) for turn in range(3)]
            assert all(getattr(end, "allowed", end == "ok") for end, _ in tries), tries
            assert min(stall for _, stall in tries) < 0.05

        host.proxy.black_hole()
        with ThreadPoolExecutor() as pool:
            began = time.monotonic()
            waiting = pool.submit(check, "c")
            time.sleep(0.05)
            assert host.get("/healthz").status == 200 and not waiting.done()
            assert waiting.result().status == 503 and time.monotonic() - began < 0.6
        began = time.monotonic()
        assert asyncio.run(acquired(gate, "d")) == gate.check(user="e").reason == "unavailable"
        assert time.monotonic() - began < 1
