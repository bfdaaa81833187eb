"""The Python package's own behaviour, in this process, against a real daemon."""

import asyncio
import decimal
import gc
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace

import pytest
from harness import eventually
from harness.books import booked, export, tokens
from harness.python import PACKAGE_PATH, sanitizer

if sanitizer() and "libasan" not in os.environ.get("LD_PRELOAD", ""):
    pytest.skip("pytest itself does not run under ASan", allow_module_level=True)
sys.path.insert(0, str(PACKAGE_PATH))

import slotgate  # noqa: E402

CONFIG = """
plans = ( { name = "once"; limits = ( { rate = "1/day"; name = "daily"; } ); },
          { name = "hundred"; limits = ( { rate = "100/30d"; } ); },
          { name = "paced"; limits = ( { rate = "1/200ms"; } ); },
          { name = "budget"; limits = ( { quota = "$1/month"; } ); } );
user = { limits = ( { concurrent = 1; } ); };
channel = { keys = ( { key = "east"; group = "g"; }, { key = "west"; group = "g"; } ); };
prices = { models = ( { name = "m"; input = "$1/1M"; output = "$2/1M"; cache_read = "$0.10/1M"; },
                      { name = "cheap"; input = "$0/1M"; output = "$0/1M"; } ); };
downgrade = ( { from = "m"; to = "cheap"; at = "90%"; } );
"""
ANN = {"user": "ann", "model": "m", "input_tokens": 100, "output_tokens": 50}


@pytest.fixture
def gate(daemon):
    with slotgate.Gate(daemon.start(CONFIG).socket) as gate:
        yield gate


def items(daemon, count):
    """The tokens of each line item, and whether it is an estimate, once so many are booked."""
    eventually(lambda: len(export(daemon)) >= count)
    return [(i["input_tokens"] + i["output_tokens"], i["estimated"]) for i in export(daemon)]


def test_a_decision_and_its_http_form_match_those_in_c(daemon, gate):
    assert gate.check(user="ann", user_plan="once")
    decision = gate.check(user="ann")
    assert not decision and decision.allowed is False
    assert (decision.reason, decision.tier, decision.limit_name) == ("rate", "user", "daily")
    assert (decision.limit, decision.remaining, decision.unit) == (1, 0, "requests")
    assert decision.retry_after == pytest.approx(86400, abs=10)
    twin = daemon.worker().check(user="ann", http=True)
    assert (decision.status, decision.headers().keys()) == (429, twin.headers.keys())
    assert decision.body()[:60] == twin.body.encode()[:60]
    assert (b"x-ratelimit-limit", b"1") in decision.asgi_headers()
    with pytest.raises(slotgate.Refused, match="by the user tier: rate") as refused:
        gate.acquire(user="ann")
    assert refused.value.decision.status == 429
    copy = pickle.loads(pickle.dumps(refused.value))
    assert (str(copy), copy.decision.body()) == (str(refused.value), refused.value.decision.body())
    routed = pickle.loads(pickle.dumps(gate.check(model="é", channel="east")))
    assert (routed.allowed, routed.model, routed.channel) == (True, "é", "east")
    free = gate.check()
    assert (free.reason, free.limit, free.retry_after, free.body()) == (None, None, None, b"")


def test_every_spelling_of_a_key_is_one_key(gate):
    class Name(str):
        pass

    for first, second in [(42, "42"), ("é", "é".encode()), (b"\xff", "\udcff"), (Name(""), "")]:
        assert gate.check(user=first, user_plan="once")
        assert not gate.check(**{"".join(["us", "er"]): second})
    assert gate.check(user="42\0", user_plan="once")
    assert gate.check(user=None)


def test_a_decision_outlives_its_arguments(gate):
    decisions = [gate.check(model=f"model-{n}", channel=n) for n in range(50)]
    assert [(d.model, d.channel) for d in decisions] == [(f"model-{n}", str(n)) for n in range(50)]


def test_bad_arguments_are_named_and_count_nothing(gate):
    invalid = slotgate.InvalidArgument
    for arguments, error, words in [
        ({"usr": "ann"}, TypeError, "'usr'"),
        ({"wait": 1}, TypeError, "'wait'"),
        ({"token": ["sk-secret"]}, TypeError, "token must be str"),
        ({"token": "sk-secret\ud800"}, invalid, "token must be valid Unicode"),
        ({"token": "sk-secret" * 500}, invalid, "4096"),
        ({"ip": "localhost"}, invalid, "address"),
        ({"requests": 0}, invalid, "requests must be above 0"),
        ({"input_tokens": -1}, invalid, "input_tokens"),
        ({"input_tokens": 2**70}, invalid, "input_tokens"),
        ({"output_tokens": 1.5}, TypeError, "output_tokens must be int"),
        ({"cost": "NaN"}, invalid, "cost"),
        ({"cost": "five"}, invalid, "cost"),
        ({"cost": Decimal("-0.01")}, invalid, "cost"),
        ({"priority": "high"}, invalid, "priority"),
        ({"token": "t", "token_plan": "gold"}, slotgate.UnknownPlan, "gold"),
        ({"group": "nowhere"}, slotgate.UnknownGroup, "nowhere"),
    ]:
        with pytest.raises(error, match=words) as raised:
            gate.check(user="ann", user_plan="once", **arguments)
        assert "sk-secret" not in repr((raised.value, raised.value.__context__))
    with pytest.raises(TypeError, match="by name"):
        gate.check("1.2.3.4")
    with pytest.raises(invalid, match="wait"):
        gate.acquire(wait=float("nan"))
    with pytest.raises(slotgate.NoPrice):
        gate.acquire(user="bob", user_plan="budget", model="unheard-of")
    assert gate.check(user="ann", user_plan="once")


def test_money_is_exact_whatever_the_decimal_context(daemon, gate):
    with decimal.localcontext(decimal.Context(prec=2)):
        for cost in (Decimal("0.123456789"), "$0.1", 0.1):
            gate.consume(cost=cost, user="ann", user_plan="budget")
        quota = gate.check(user="ann", model="m").quota
    assert quota == ("usd", Decimal(1), Decimal("0.323456789"), Decimal("0.676543211"))
    assert str(quota.limit) == "1.00"
    gate.consume(cost="0.6", user="ann")
    with gate.acquire(**ANN) as lease:
        assert (lease.model, lease.decision.original_model) == ("cheap", "m")


def as_object(usage):
    fields = {name: as_object(v) if isinstance(v, dict) else v for name, v in usage.items()}
    return SimpleNamespace(**fields)


def test_each_providers_usage_costs_the_same_in_every_form(daemon, gate):
    cached = {"cached_tokens": 800}
    shapes = [
        {"prompt_tokens": 1000, "prompt_tokens_details": cached, "completion_tokens_details": None},
        {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": cached},
        {"input_tokens": 200, "cache_read_input_tokens": 800, "cache_creation_input_tokens": None},
        {"promptTokenCount": 1000, "cachedContentTokenCount": 800},
        {"prompt_token_count": 1000, "cached_content_token_count": 800},
    ]
    usages = [form(shape) for shape in shapes for form in (dict, as_object, MappingProxyType)]
    for usage in usages:
        gate.consume(usage, user="ann", model="m")
        gate.acquire(**ANN).settle(usage, durable=True)
    assert [Decimal(item["cost"]) for item in export(daemon)] == [Decimal("0.00028")] * 30
    for wrong in (
        None,
        {},
        "1000",
        {"usage": shapes[0]},
        {"prompt_tokens": "1"},
        {"input_tokens": True},
    ):
        with pytest.raises(slotgate.InvalidArgument):
            gate.consume(wrong, user="ann")


def test_how_a_lease_ends_decides_what_is_booked(daemon, gate):
    def leave(error, before=lambda lease: None):
        with pytest.raises(error), gate.acquire(**ANN) as lease:
            before(lease)
            raise error

    leave(RuntimeError)
    leave(RuntimeError, lambda lease: lease.update(tokens(7)))
    leave(RuntimeError, lambda lease: lease.update())
    leave(RuntimeError, lambda lease: lease.renew())
    with gate.acquire(**ANN) as lease:
        pytest.raises(TypeError, lease.settle, input_tokens="many")
        assert lease.open
        lease.abandon(failed=True)
        assert not lease.open and not lease.renew()
    leave(KeyboardInterrupt)
    leave(slotgate.InvalidArgument, lambda lease: lease.settle(None))
    with gate.acquire(**ANN):
        pass
    cycle = [gate.acquire(**ANN)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    with gate.acquire(**ANN) as lease:
        lease.settle(input_tokens=3, output_tokens=2)
    with pytest.raises(slotgate.LeaseClosed):
        lease.settle(tokens(1))
    gate.acquire(**ANN).cancel()
    expected = [(0, False)] * 3 + [(5, False), (7, True)] + [(150, True)] * 6
    assert sorted(items(daemon, 11)) == expected


def test_a_side_left_out_of_an_update_keeps_its_value(daemon, gate):
    started = {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 1}
    with gate.acquire(**ANN) as lease:
        lease.update(output_tokens=3)
    with gate.acquire(**ANN) as lease:
        lease.update(started)
        lease.update({"input_tokens": None, "output_tokens": 10})
        pytest.raises(slotgate.InvalidArgument, lease.settle, {"output_tokens": 10})
    assert sorted(items(daemon, 2)) == [(103, True), (1010, True)]
    assert booked(daemon)[2] == 106_000 + 300_000


def test_settle_async_leaves_the_loop_free(daemon, gate):
    async def main():
        fresh, late, durable = (gate.acquire(model="m") for _ in range(3))
        late.abandon()
        daemon.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StopIteration):  # it never waits
            fresh.settle_async(input_tokens=1).send(None)
        calls = asyncio.gather(
            late.settle_async(tokens(2)), durable.settle_async(tokens(4), durable=True)
        )
        await asyncio.sleep(0.1)
        assert not calls.done()
        daemon.process.send_signal(signal.SIGCONT)
        await calls

    asyncio.run(main())
    eventually(lambda: booked(daemon)[1] == 7)


def test_a_late_settle_corrects_the_estimate(daemon, gate):
    lease = gate.acquire(**ANN, ttl=0.05)
    assert items(daemon, 1) == [(150, True)]
    lease.settle(tokens(10))
    assert booked(daemon) == (1, 10, 10_000)


def test_reroute_and_cooldown(gate):
    with gate.acquire(group="g", **ANN) as lease:
        first = lease.channel
        lease.gate.cooldown(first, 60)
        assert lease.reroute().model == "m"
        assert {first, lease.channel} == {"east", "west"}
        with pytest.raises(slotgate.Refused, match="cooldown"):
            lease.reroute(channel=first)
        assert lease.channel != first


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_never_ends_its_parents_lease(gate):
    lease = gate.acquire(**ANN)
    if not (child := os.fork()):
        status = 1
        try:
            with lease, pytest.raises(slotgate.LeaseClosed, match="parent"):
                lease.cancel()
            del lease
            assert gate.check(user="bob", user_plan="once")
            gate.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert gate.check(user="ann").reason == "concurrency" and not gate.check(user="bob")
    lease.settle(tokens(1))


def test_threads_share_a_gate(daemon, gate):
    def work(number):
        gate.consume(tokens(1), user="bob", id=number)
        return sum(bool(gate.check(user="ann", user_plan="hundred")) for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(work, range(40))) == 100
    assert booked(daemon)[1] == 40
    with pytest.raises(slotgate.Conflict):
        gate.consume(tokens(2), user="bob", id=0)


def test_waiting_lets_other_threads_run_and_honours_ctrl_c(gate):
    threading.Timer(0.05, gate.acquire(**ANN).cancel).start()
    with gate.acquire(**ANN, wait=10):
        began = time.monotonic()
        with pytest.raises(slotgate.Refused, match="concurrency"):
            gate.acquire(**ANN, wait=0.1)
        assert time.monotonic() - began >= 0.1
    assert gate.check(user="bob", user_plan="once")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        gate.acquire(user="bob", wait=float("inf"))
    signal.signal(signal.SIGINT, handler)


def test_calls_on_the_socket_release_the_gil_and_survive_a_close(daemon, gate):
    late, durable = gate.acquire(**ANN), gate.acquire(model="m")
    late.abandon()
    daemon.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(4) as pool:
        calls = [
            pool.submit(late.settle, tokens(1)),
            pool.submit(durable.settle, tokens(2), durable=True),
            pool.submit(gate.consume, tokens(4), user="ann"),
            pool.submit(gate.admin.status),
        ]
        time.sleep(0.3)
        assert all(call.running() for call in calls)
        gate.close()
        daemon.process.send_signal(signal.SIGCONT)
    assert [call.exception() for call in calls] == [None] * 4
    assert booked(daemon)[1] == 7
    with pytest.raises(slotgate.InvalidArgument, match="closed"):
        gate.check()


def test_asyncio_waits_without_blocking_and_cancels_cleanly(daemon, gate):
    async def hold():
        async with gate.acquire_async(**ANN, wait=30):
            await asyncio.sleep(30)

    async def main():
        holder, waiter = asyncio.create_task(hold()), asyncio.create_task(hold())
        await asyncio.sleep(0.05)
        with pytest.raises(slotgate.Refused):
            await gate.acquire_async(**ANN, wait=0.02)
        waiter.cancel()
        asyncio.get_running_loop().call_later(0.05, holder.cancel)
        (await gate.acquire_async(**ANN, wait=5)).settle(tokens(1))
        assert holder.cancelled() and waiter.cancelled()
        for _ in range(2):
            await gate.acquire_async(user="bob", user_plan="paced", wait=5, input_tokens=0)

    asyncio.run(main())
    assert sorted(items(daemon, 4)) == [(0, True), (0, True), (1, False), (150, True)]


@pytest.mark.parametrize("is_async", [False, True])
def test_the_decorator(daemon, gate, is_async):
    def ask(user, question):
        """Asks."""
        slotgate.current_lease().settle(tokens(len(question)))
        return "answered"

    async def ask_async(user, question):
        """Asks."""
        await asyncio.sleep(0)
        return ask(user, question)

    def limited(**options):
        limit = gate.limit(lambda user, question: {"user": user}, user_plan="once", **options)
        function = limit(ask_async if is_async else ask)
        assert function.__doc__ == "Asks."
        return (lambda *a, **k: asyncio.run(function(*a, **k))) if is_async else function

    assert limited()("ann", question="why") == "answered"
    with pytest.raises(slotgate.Refused):
        limited()("ann", "how")
    hooked = limited(on_rejected=lambda decision, user, question: (decision.reason, question))
    assert hooked("ann", "how") == ("rate", "how")
    assert items(daemon, 1) == [(3, False)]
    with pytest.raises(LookupError):
        slotgate.current_lease()
    with pytest.raises(TypeError, match="generator"):
        gate.limit()(lambda: (yield))


def test_the_admin_calls(daemon, gate):
    admin = gate.admin
    limits = [{"quota": "$5/month"}, {"rate": "10/s", "burst": 20, "shadow": True}]
    admin.set("user", "ann", limits=limits, reason="a trial")
    gate.consume(cost="1.25", user="ann")
    repeated = [admin.topup("user", "ann", Decimal("2.5"), id="p1")["repeated"] for _ in range(2)]
    assert repeated == [False, True]
    quota, rate = admin.usage("user", "ann")["limits"]
    assert (quota["remaining"], rate["limit"], rate["shadow"]) == (Decimal("6.25"), 20, True)
    admin.reset("user", "ann", unit="usd")
    admin.credit("user", "ann", "5K tokens")
    admin.credit("user", "ann", "2K tokens", remove=True)
    assert admin.usage("user", "ann")["credit"][0]["remaining"] == 3000
    assert admin.usage("user", "ann")["limits"][0]["used"] == 0
    assert [override["key"] for override in admin.overrides("user")] == ["ann"]
    admin.unset("user", "ann", "limits")
    assert admin.usage("user", "ann")["source"] == "default"

    admin.block("ip", "192.0.2.0/24", 60)
    assert gate.check(ip="192.0.2.7").status == 403
    admin.unblock("ip", "192.0.2.0/24")
    admin.cooldown("east", 60)
    assert gate.check(ip="192.0.2.7", channel="east").reason == "cooldown"
    admin.cooldown("east", 0)
    assert gate.check(channel="east")
    admin.mode("shadow", 60)
    admin.reload()
    assert admin.status()["mode"] == "shadow"

    assert admin.price("m", input_tokens=500) == Decimal("0.0005")
    assert [row["cost"] for row in admin.report(by="user", start="2020-01-01")] == [Decimal("1.25")]
    assert [item["user"] for item in admin.export(tier="user", key="ann")] == ["ann"]
    assert "a trial" in [change["reason"] for change in admin.audit()]
    admin.forget("user", "ann")
    assert admin.report(by="user")[0]["key"] != "ann"
    with pytest.raises(slotgate.UnknownPlan):
        admin.set("user", "ann", plan="gold")
    with pytest.raises(slotgate.InvalidArgument, match="resaon"):
        admin.reload(resaon="a slip")


def test_with_the_daemon_down_or_never_started(daemon):
    with pytest.raises(slotgate.NoSegment):
        slotgate.Gate(daemon.socket)
    daemon.start(CONFIG).stop()
    with slotgate.Gate(daemon.socket) as gate:
        gate.acquire(**ANN).settle(tokens(1))
        for call in (gate.admin.status, lambda: gate.consume(tokens(1))):
            with pytest.raises(slotgate.NoDaemon, match="slotgate.sock"):
                call()
