"""Limits, plans and room change under running workers; a flood of keys resets no one."""

import pytest
from harness import eventually
from policies import (
    KINDS,
    METERS,
    REASONS,
    admitted,
    caller,
    every_kind,
    every_meter,
    every_tier,
    limit,
    limited,
    listed,
    spend,
    standing,
    tokens,
)

pytestmark = pytest.mark.usefixtures("small_room")


@every_kind
@pytest.mark.parametrize("scale", [1, 150], ids=["small", "past 1,000"])
def test_a_limit_raised_or_lowered_holds_at_once_and_keeps_usage(daemon, kind, scale):
    worker = daemon.start(limited("user", limit(kind, 4 * scale))).worker()
    assert worker.acquire(user="ann", repeat=3 * scale)
    for amount, room in ((10, 7), (5, 0), (12, 2), (0, 0), (13, 1)):
        daemon.reload(limited("user", limit(kind, amount * scale)))
        assert admitted(worker, 20 * scale, "acquire", user="ann") == room * scale, amount


@every_tier
def test_limits_reordered_under_an_open_lease_keep_their_own_counts(daemon, tier):
    limits = [limit(kind, 10) for kind in KINDS] + [limit(kind, "1K tokens") for kind in METERS]
    worker = daemon.start(limited(tier, *limits)).worker()
    lease = worker.acquire(input_tokens=400, **caller(tier))
    daemon.reload(limited(tier, *reversed(limits), 'window = "10/hour";'))
    assert [each["remaining"] for each in standing(daemon, tier)] == [600] * 3 + [9] * 4 + [10]
    assert worker.settle(lease, usage=tokens(700))
    assert [each["remaining"] for each in standing(daemon, tier)] == [300] * 3 + [9, 10, 9, 9, 10]


@pytest.mark.parametrize(
    "old, new",
    [
        ('rate = "5/day";', 'window = "5/day";'),
        ('rate = "5/day";', 'rate = "5/2d";'),
        ('window = "5/day";', 'window = "5/2d";'),
        ('quota = "5/day";', 'quota = "5/month";'),
        ('quota = "5";', 'quota = "5 tokens";'),
        ('quota = "5";', 'quota = "5"; model = "m*";'),
    ],
)
def test_any_other_new_limit_starts_empty(daemon, old, new):
    worker = daemon.start(limited("user", old), clock="2027-03-10T12:00:00Z").worker()
    request = {"user": "ann", "model": "m", "input_tokens": 1}
    assert admitted(worker, 9, "acquire", **request) == 5
    daemon.reload(limited("user", new))
    assert admitted(worker, 9, "acquire", **request) == 5


@every_kind
def test_usage_carries_from_plan_to_plan(daemon, kind):
    small, large = listed(limit(kind, 3)), listed('rate = "99/min";', limit(kind, 8))
    plans = f'plans = ( {{ name = "small"; {small} }}, {{ name = "large"; {large} }} );'
    worker = daemon.start(plans).worker()
    for plan, room in (("small", 3), ("large", 5), ("small", 0), ("large", 0)):
        assert admitted(worker, 20, "acquire", user="ann", user_plan=plan) == room


def test_a_lease_outlives_the_limits_that_it_was_taken_under(daemon):
    worker = daemon.start(limited("user", "concurrent = 1;", 'quota = "1K tokens";')).worker()
    old = worker.acquire(user="ann", input_tokens=900)
    daemon.reload(limited("user", 'window = "2K tokens/day";', 'rate = "3/day";'))
    assert worker.acquire(user="ann", input_tokens=1500)
    assert worker.settle(old, usage=tokens(0), durable=True)
    assert [each["remaining"] for each in standing(daemon, "user")] == [500, 2]


@every_kind
def test_room_raised_and_lowered_keeps_every_count(daemon, kind):
    def with_room(keys):
        return limited("user", limit(kind, 2)) + f"capacity = {{ user = {keys}; }};"

    worker = daemon.start(with_room(200)).worker()
    first = worker.acquire(user="u{n}", repeat=150)
    assert first and worker.acquire(user="v{n}", repeat=2000).results["full"]
    daemon.reload(with_room(5000))
    assert worker.acquire(user="w{n}", repeat=2000)
    assert worker.cancel(first.leases[0])
    daemon.restart(with_room(100))
    assert admitted(worker, 149, "acquire", user="u{n}", first=1) == 149
    assert admitted(worker, 149, "acquire", user="u{n}", first=1) == 0
    assert admitted(worker, 2000, "acquire", user="w{n}") == 2000
    assert admitted(worker, 2000, "acquire", user="w{n}") == 0


@every_kind
def test_a_flood_of_new_keys_resets_no_one(daemon, kind):
    config = limited("ip", limit(kind, 1)) + limited("user", limit(kind, 1))
    worker = daemon.start(config + "capacity = { ip = 1000; };").worker()
    assert worker.acquire(ip="192.0.2.1")
    flood = worker.acquire(ip="{ip}", repeat=10_000).results
    assert set(flood) == {"ok", "full"} and 999 <= flood["ok"] < 2000
    refusal = worker.acquire(ip="192.0.2.2", http=True)
    assert (refusal.reason, refusal.tier, refusal.status) == ("full", "ip", 503)
    assert worker.acquire(user="u{n}", repeat=2000)
    eventually(lambda: daemon.metrics()['slotgate_keys{tier="ip"}'] > 990)
    assert daemon.metrics()['slotgate_rejections_total{tier="ip",reason="full"}'] > flood["full"]
    assert worker.acquire(ip="192.0.2.1").reason == REASONS[kind]


@pytest.mark.parametrize("setting", ['rate = "5/50ms";', 'window = "5/50ms";', "concurrent = 5;"])
def test_a_full_table_recovers_once_its_keys_are_idle(daemon, setting):
    spender = f'keys = ( {{ key = "192.0.2.1"; {listed(limit("rate", 1))} }} );'
    config = f"ip = {{ {listed(setting)} {spender} }}; capacity = {{ ip = 1000; }};"
    worker = daemon.start(config).worker()
    assert worker.check(ip="192.0.2.1")
    assert worker.acquire(ip="{ip}", repeat=10_000, then="cancel").results["full"]
    eventually(lambda: worker.check(ip="{ip}", first=50_000, repeat=900), seconds=30)
    assert worker.check(ip="192.0.2.1").reason == "rate"


def test_a_quotas_key_is_reclaimed_only_when_its_period_has_ended(daemon):
    config = limited("user", 'quota = "1/day";') + "capacity = { user = 100; };"
    worker = daemon.start(config, clock="2027-03-10T12:00:00Z").worker()
    assert worker.check(user="u{n}", repeat=1000).results["full"]
    daemon.clock.set("2027-03-10T23:50:00Z")
    assert admitted(worker, 1000, user="u{n}") == 0
    daemon.clock.set("2027-03-11T00:00:01Z")
    eventually(lambda: admitted(worker, 90, user="v{n}") > 10, seconds=30)


@every_meter
def test_reloads_during_a_race_lose_no_count(daemon, kind):
    limits = [limit(kind, 500), limit(kind, "1M tokens")]
    workers = daemon.start(limited("user", *limits)).workers(2)
    for worker in workers:
        worker.send("check", user="u{n}", repeat=200, for_ms=250)
    for _ in range(6):
        limits.reverse()
        daemon.reload(limited("user", *limits))
    passed = sum(worker.receive().results["ok"] for worker in workers)
    passed += sum(admitted(workers[0], 200, user="u{n}") for _ in range(500) if passed < 100_000)
    assert passed == 100_000 and not spend(workers[0], 1, user="u0")


def test_limits_of_one_kind_in_one_list_each_keep_the_usage(daemon):
    fast, slow = 'rate = "1000/day"; burst = 20;', 'rate = "10/day";'
    worker = daemon.start(limited("user", slow, fast, 'quota = "9";')).worker()
    assert worker.check(user="ann", repeat=4)
    daemon.reload(limited("user", fast, 'quota = "9";', slow))
    assert [each["remaining"] for each in standing(daemon, "user")] == [16, 5, 6]


def test_a_shadow_limit_put_in_force_keeps_its_usage(daemon):
    worker = daemon.start(limited("user", 'quota = "10"; shadow = true;')).worker()
    assert worker.check(user="ann", repeat=8)
    daemon.reload(limited("user", 'quota = "10";'))
    assert admitted(worker, 9, user="ann") == 2


def test_a_new_zone_or_anchor_does_not_hand_out_a_fresh_period(daemon):
    config = limited("user", 'quota = "5/month";')
    worker = daemon.start(config, clock="2027-03-10T12:00:00Z").worker()
    assert admitted(worker, 9, user="ann") == 5
    for zone in ("Asia/Tokyo", "America/New_York"):
        daemon.reload(f'timezone = "{zone}";' + config)
        assert not worker.check(user="ann")
    daemon.command("set", "user", "ann", "--anchor", "2027-01-05")
    assert not worker.check(user="ann")


def test_default_room_holds_as_many_channels_as_it_says(daemon):
    limits = [limit("rate", 9), limit("window", 9), 'quota = "1M tokens";', "concurrent = 8;"]
    daemon.settings.clear()
    daemon.start("".join(limited(tier, *limits) for tier in ("ip", "token", "user", "channel")))
    assert spend(daemon.worker(), 1, channel="c{n}", repeat=1000)


@every_kind
@pytest.mark.parametrize("amount", [9, 11])
def test_a_limit_keeps_its_usage_when_a_shadow_twin_is_tried_beside_it(daemon, kind, amount):
    worker = daemon.start(limited("user", limit(kind, 10))).worker()
    assert worker.acquire(user="ann", repeat=8)
    daemon.reload(limited("user", limit(kind, amount, "shadow = true;"), limit(kind, 10)))
    assert admitted(worker, 9, "acquire", user="ann") == 2
