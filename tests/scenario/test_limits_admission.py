"""A limit of N admits exactly N, and a refused request leaves nothing behind."""

import json

import pytest
from harness import eventually, race
from policies import (
    KINDS,
    METERS,
    REASONS,
    TIERS,
    admitted,
    caller,
    every_kind,
    every_meter,
    every_tier,
    limit,
    limited,
    listed,
    standing,
    tokens,
)

pytestmark = pytest.mark.usefixtures("small_room")


@every_tier
@every_kind
def test_processes_that_race_for_a_new_key_share_exactly_its_limit(daemon, tier, kind):
    workers = daemon.start(limited(tier, limit(kind, 100))).workers(3)
    assert race(workers, "acquire", 80, **caller(tier)) == {"ok": 100, REASONS[kind]: 140}
    refusal = workers[0].check(**caller(tier))
    assert (refusal.tier, refusal.kind, refusal.limit, refusal.remaining) == (tier, kind, 100, 0)


@every_meter
def test_a_race_over_many_new_keys_makes_one_slot_for_each(daemon, kind):
    workers = daemon.start(limited("ip", limit(kind, 2)) + "capacity = { ip = 30000; };").workers(4)
    assert race(workers, "check", 20_000, ip="{ip}") == {"ok": 40_000, REASONS[kind]: 40_000}
    eventually(lambda: daemon.metrics()['slotgate_keys{tier="ip"}'] == 20_000)


@every_meter
def test_a_long_race_through_several_tiers_is_exact(daemon, kind):
    config = limited("global", limit(kind, 150_000)) + limited("user", limit(kind, 200_000))
    workers = daemon.start(config).workers(4)
    assert race(workers, "check", 60_000, user="ann") == {"ok": 150_000, REASONS[kind]: 90_000}
    assert standing(daemon, "user")[0]["remaining"] == pytest.approx(50_000, abs=3)


def test_a_bucket_holds_exactly_its_burst(daemon, language):
    worker = daemon.start(limited("user", 'rate = "100/day"; burst = 5;')).worker(language)
    assert [worker.check(user="ann").remaining for _ in range(5)] == [4, 3, 2, 1, 0]
    assert worker.check(user="ann").reason == "rate"


@every_kind
def test_zero_admits_nothing(daemon, kind):
    refusal = daemon.start(limited("user", limit(kind, 0))).worker().acquire(user="ann")
    assert not refusal.allowed and refusal.retry_after == 0


@pytest.mark.parametrize("kind", ["rate", "window"])
def test_one_a_year(daemon, kind):
    worker = daemon.start(limited("user", f'{kind} = "1/year";')).worker()
    assert worker.check(user="ann")
    assert worker.check(user="ann").retry_after == pytest.approx(365 * 86400, abs=60)


def test_ten_billion_tokens_a_month_are_counted_to_the_token(daemon):
    config = limited("user", 'quota = "10B tokens/month";')
    worker = daemon.start(config, clock="2027-03-10T00:00:00Z").worker()
    assert admitted(worker, 10, "acquire", user="ann", input_tokens=999_999_999) == 10
    assert not worker.acquire(user="ann", input_tokens=11)
    assert worker.acquire(user="ann", input_tokens=10)


@every_meter
@pytest.mark.parametrize("unit, field", [("requests", "requests"), ("tokens", "input_tokens")])
def test_a_request_that_can_never_fit_changes_nothing(daemon, kind, unit, field):
    worker = daemon.start(limited("user", limit(kind, f"10 {unit}"))).worker()
    refusal = worker.acquire(user="ann", http=True, **{field: 11})
    assert (refusal.reason, refusal.retry_after) == ("too_large", 0)
    assert refusal.headers["x-should-retry"] == "false" and "Retry-After" not in refusal.headers
    assert worker.acquire(user="ann", **{field: 10})
    assert not worker.acquire(user="ann", **{field: 1})


@every_kind
def test_a_refused_user_leaves_the_shared_limit_alone(daemon, kind):
    config = limited("global", limit(kind, 10)) + limited("user", limit(kind, 1))
    worker = daemon.start(config).worker()
    assert admitted(worker, 20, "acquire", user="ann") == 1
    assert admitted(worker, 20, "acquire", user="u{n}") == 9


@pytest.mark.parametrize("narrow", TIERS)
def test_a_refusal_in_any_tier_leaves_no_usage_in_any_other(daemon, narrow):
    wide = [limit(kind, 50) for kind in KINDS] + [limit(kind, "50 tokens") for kind in METERS]
    owner = {"token": 'keys = ( { key = "ann"; pool = "ann"; } );'}
    limits = {tier: listed(*wide) for tier in TIERS} | {narrow: listed(*wide, 'window = "3/day";')}
    config = [f"{tier} = {{ {limits[tier]} {owner.get(tier, '')} }};\n" for tier in TIERS]
    workers = daemon.start("".join(config)).workers(2)
    request = {"ip": "192.0.2.1", "token": "ann", "user": "ann", "channel": "ann"}
    assert race(workers, "acquire", 20, input_tokens=1, **request) == {"ok": 3, "rate": 37}
    for tier in TIERS:
        assert [each["remaining"] for each in standing(daemon, tier)[:7]] == [47] * 7, tier


def test_a_refused_request_takes_no_slot(daemon):
    config = limited("channel", limit("rate", 1)) + limited("user", limit("quota", 5))
    worker = daemon.start(config + "capacity = { user = 100; };").worker()
    results = worker.check(user="u{n}", channel="spent", repeat=5000).results
    assert results == {"ok": 1, "rate": 4999}
    assert admitted(worker, 90, user="v{n}") == 90


def test_a_request_refused_a_seat_keeps_its_rate(daemon, language):
    worker = daemon.start(limited("user", limit("rate", 2), "concurrent = 1;")).worker(language)
    running = worker.acquire(user="ann")
    assert worker.acquire(user="ann").reason == worker.check(user="ann").reason == "concurrency"
    assert worker.settle(running, usage=tokens(1))
    assert worker.acquire(user="ann")


@every_meter
def test_check_needs_room_for_tokens_but_takes_none(daemon, kind):
    worker = daemon.start(limited("user", limit(kind, "100 tokens"), "concurrent = 1;")).worker()
    assert admitted(worker, 5, user="ann", input_tokens=100) == 5
    assert worker.consume(user="ann", usage=tokens(100))
    assert worker.check(user="ann").reason == REASONS[kind]


def test_a_refusal_names_the_first_tier_and_waits_for_the_last(daemon, language):
    config = limited("ip", 'rate = "1/hour"; name = "hourly";') + limited(
        "user", 'window = "1/day";'
    )
    worker = daemon.start(config).worker(language)
    assert worker.check(ip="192.0.2.1", user="ann")
    refusal = worker.check(ip="192.0.2.1", user="ann", http=True)
    assert (refusal.status, refusal.tier, refusal.limit_name) == (429, "ip", "hourly")
    assert refusal.retry_after == pytest.approx(86400, abs=60)
    assert 0 <= int(refusal.headers["Retry-After"]) - refusal.retry_after < 1.01
    assert json.loads(refusal.body)["error"]["code"] == "rate_limit_exceeded"


def test_an_admission_describes_the_limit_with_the_least_share_left(daemon):
    config = limited("global", limit("rate", 100)) + limited("user", limit("window", 10))
    worker = daemon.start(config).worker()
    answer = worker.check(user="ann")
    assert (answer.tier, answer.limit, answer.remaining) == ("user", 10, 9)
    assert worker.check(requests=79)
    answer = worker.check(user="ann")
    assert (answer.tier, answer.limit, answer.remaining) == ("global", 100, 19)
