"""Groups of channels: spreading, cooldown and rerouting."""

import time
from collections import Counter

import pytest
from harness import eventually, race
from policies import (
    PRICES,
    REASONS,
    every_kind,
    limit,
    limited,
    listed,
    standing,
    tokens,
    used_and_held,
)

pytestmark = pytest.mark.usefixtures("small_room")


def group(default="", **channels):
    keys = [f'{{ key = "{key}"; group = "g"; {more} }}' for key, more in channels.items()]
    return f"channel = {{ {default} keys = ( {', '.join(keys)} ); }};\n"


def picks(worker, count, **request):
    return Counter(worker.check(group="g", **request).channel for _ in range(count))


def test_a_group_is_spread_by_weight(daemon):
    config = group(listed('quota = "1M";'), a="", b="weight = 3;", c="weight = 6;")
    assert daemon.start(config).worker().check(group="g", repeat=20_000)
    used = [standing(daemon, "channel", key)[0]["used"] for key in "abc"]
    assert used == pytest.approx([2000, 6000, 12_000], abs=500)  # seven standard deviations


def test_a_group_picks_a_channel_that_serves_the_model(daemon):
    config = group(a='models = [ "gpt-*" ];', b='models = [ "gpt-4", "claude-*" ];')
    worker = daemon.start(config).worker()
    assert set(picks(worker, 50, model="gpt-4")) == {"a", "b"}
    assert picks(worker, 20, model="gpt-5") == {"a": 20}
    assert picks(worker, 20, model="claude-4") == {"b": 20}
    assert worker.check(group="g", model="llama").result == "unknown_group"


@every_kind
def test_a_group_is_refused_only_when_all_its_channels_are_full(daemon, kind):
    config = group(listed(limit(kind, 30)), a="weight = 100;", b="", c="")
    workers = daemon.start(config + limited("user", 'quota = "1000";')).workers(3)
    assert race(workers, "acquire", 50, group="g", user="ann") == {"ok": 90, REASONS[kind]: 60}
    assert used_and_held(daemon, "user") == [(90, 0)]


def test_a_cooldown_holds_for_all_workers_and_is_never_shortened(daemon, language):
    first, second = daemon.start(group(a="", b="")).workers(2, language)
    assert first.cooldown(channel="a", duration_ms=600_000)
    assert second.cooldown(channel="a", duration_ms=1)
    refusal = second.check(channel="a", http=True)
    assert (refusal.reason, refusal.status) == ("cooldown", 429) and 540 < refusal.retry_after < 601
    assert picks(second, 20) == {"b": 20}
    assert first.cooldown(channel="b", duration_ms=200_000)
    refusal = second.check(group="g")
    assert refusal.reason == "cooldown" and 140 < refusal.retry_after < 201


def test_a_cooldown_ends_on_time_also_for_an_unlisted_channel(daemon):
    worker = daemon.start().worker()
    began = time.monotonic()
    assert worker.cooldown(channel="a", duration_ms=200)
    time.sleep(worker.check(channel="a").retry_after)
    assert worker.check(channel="a") and time.monotonic() - began >= 0.2


def test_a_reroute_moves_the_holds_and_costs_the_customer_nothing(daemon, language):
    limits = listed('quota = "100 tokens";', "concurrent = 1;")
    config = group(limits, a="", b="") + limited("user", 'quota = "1";', 'quota = "100 tokens";')
    worker = daemon.start(config).worker(language)
    lease = worker.acquire(user="ann", group="g", input_tokens=60)
    old, new = lease.channel, worker.reroute(lease, group="g").channel
    assert {old, new} == {"a", "b"}
    assert [each["remaining"] for each in standing(daemon, "channel", old)] == [100, 1]
    assert [each["remaining"] for each in standing(daemon, "channel", new)] == [40, 0]
    assert worker.settle(lease, usage=tokens(50), durable=True)
    assert used_and_held(daemon, "user") == [(1, 0), (50, 0)]
    [row] = daemon.json("report", "channel")["rows"]
    assert (row["key"], row["requests"], row["input_tokens"]) == (new, 1, 50)


def test_a_refused_reroute_leaves_the_lease_as_it_was(daemon):
    worker = daemon.start(group(listed("concurrent = 1;"), a="", b="")).worker()
    lease, other = worker.acquire(channel="a"), worker.acquire(channel="b")
    assert worker.reroute(lease, group="g").reason == "concurrency"
    assert not worker.check(channel="a")
    assert worker.cancel(other) and worker.reroute(lease, channel="b")
    assert worker.check(channel="a") and not worker.check(channel="b")
    worker.kill()
    survivor = daemon.worker()
    eventually(lambda: survivor.check(channel="b"))
    assert race([survivor], "acquire", 5, group="g")["ok"] == 2


def test_a_group_passes_over_a_blocked_channel(daemon):
    worker = daemon.start(group(a="", b="")).worker()
    daemon.command("block", "channel", "a")
    assert picks(worker, 20) == {"b": 20}


def test_a_lease_rerouted_for_another_model_is_never_booked_at_the_old_price(daemon):
    worker = daemon.start(PRICES + limited("user", 'quota = "$1";')).worker()
    lease = worker.acquire(user="ann", model="small", channel="a", input_tokens=1000)
    moved = worker.reroute(lease, channel="b", model="big")
    assert worker.settle(lease, usage=tokens(1000), durable=True)
    [row] = daemon.json("report", "--by", "model")["rows"]
    assert row["key"] == moved.model == "small"


def test_a_reroute_keeps_to_the_leases_model(daemon):
    serves = 'models = [ "gpt*" ];'
    config = group(a=serves, b='models = [ "claude*" ]; weight = 100;', c=serves)
    worker = daemon.start(config).worker()
    for _ in range(5):
        assert worker.reroute(worker.acquire(channel="a", model="gpt-4"), group="g").channel == "c"
