"""Budgets in dollars and tokens: holds, exact charges, and what callers are told."""

import json
from decimal import Decimal

import pytest
from harness import eventually, race
from policies import (
    DOLLAR,
    PRICES,
    REASONS,
    admitted,
    caller,
    every_meter,
    every_tier,
    limit,
    limited,
    spend,
    tokens,
    used_and_held,
)

pytestmark = pytest.mark.usefixtures("small_room")

BUDGET = limited("user", 'quota = "$100";')


def dollars(daemon):
    return tuple(map(Decimal, used_and_held(daemon, "user")[0]))


def priced(figures):
    return f'prices = {{ models = ( {{ name = "m"; {figures} }} ); }};'


def test_64_processes_that_each_hold_a_tenth_get_ten_holds(daemon):
    parent = daemon.start(limited("user", 'quota = "$1";')).worker()
    workers = [parent.fork() for _ in range(64)]
    results = race(workers, "acquire", user="ann", cost_nanodollars=DOLLAR // 10)
    assert results == {"ok": 10, "quota": 54} and dollars(daemon) == (0, 1)


@every_tier
@every_meter
def test_money_spent_to_the_cap_refuses_the_next(daemon, tier, kind):
    worker = daemon.start(PRICES + limited(tier, limit(kind, "$1"))).worker()
    request = {"model": "big", **caller(tier)}
    assert spend(worker, 25_000, repeat=3, **request)
    assert spend(worker, 26_000, **request).reason == REASONS[kind]
    assert worker.consume(usage=tokens(25_000), **request)
    refusal = spend(worker, 100 if kind == "rate" else 1, **request)  # a bucket refills a little
    assert (refusal.reason, refusal.tier, refusal.limit) == (REASONS[kind], tier, DOLLAR)


def test_a_thousand_small_charges_add_up_exactly(daemon, language):
    worker = daemon.start(PRICES + BUDGET).worker(language)
    assert spend(worker, 400, user="ann", model="big", repeat=1000)
    assert dollars(daemon) == (4, 0)
    eventually(lambda: [Decimal(row["cost"]) for row in daemon.json("report")["rows"]] == [4])


def test_a_charge_with_a_fraction_of_a_nanodollar_is_off_by_less_than_one(daemon):
    worker = daemon.start(priced('input = "$0.0125/1M"; output = "$0/1M";') + BUDGET).worker()
    assert spend(worker, 1, user="ann", model="m", repeat=3000)
    assert abs(dollars(daemon)[0] / 3000 - Decimal("0.0000000125")) < Decimal("1e-9")


@pytest.mark.parametrize("count, cost", [(200_000, "0.204"), (200_001, "0.406002")])
def test_the_hold_equals_the_charge_around_a_long_context_threshold(daemon, count, cost):
    above = 'above = ( { tokens = "200K"; input = "$2/1M"; output = "$6/1M"; } );'
    worker = daemon.start(priced(f'input = "$1/1M"; output = "$4/1M"; {above}') + BUDGET).worker()
    usage = {"input_tokens": count, "output_tokens": 1000}
    lease = worker.acquire(user="ann", model="m", **usage)
    assert dollars(daemon) == (0, Decimal(cost))
    assert worker.settle(lease, usage=usage)
    assert dollars(daemon) == (Decimal(cost), 0)


def test_cached_input_and_a_callers_own_cost(daemon, language):
    config = priced('input = "$1/1M"; output = "$4/1M"; cache_read = "$0.10/1M";') + BUDGET
    worker = daemon.start(config).worker(language)
    usage = {"input_tokens": 1000, "cache_read_tokens": 800}
    assert worker.acquire(user="ann", model="m", then="settle", usage=usage)
    assert worker.consume(user="ann", model="m", usage=usage)
    assert dollars(daemon) == (2 * Decimal("0.00028"), 0)
    assert worker.acquire(user="ann", model="m", then="settle", usage={"cost_nanodollars": DOLLAR})
    assert dollars(daemon) == (Decimal("1.00056"), 0)


@every_meter
@pytest.mark.parametrize("count", [100_000, 300_000], ids=["spent", "owing"])
def test_a_free_model_passes_a_spent_budget_and_an_unpriced_one_is_an_error(daemon, kind, count):
    worker = daemon.start(PRICES + limited("user", limit(kind, "$1"))).worker()
    assert worker.consume(user="ann", model="big", usage=tokens(count))
    assert not spend(worker, 1000, user="ann", model="small")
    assert spend(worker, 1000, user="ann", model="free") and worker.check(user="ann", model="free")
    for call in ("check", "acquire", "consume"):
        answer = worker.call(call, user="bob", model="mystery", usage=tokens(1))
        assert answer.result == "no_price" and "mystery" in answer.error, call
    assert worker.acquire(user="bob").result == "no_price"
    assert worker.acquire(user="bob", model="mystery", cost_nanodollars=1)
    assert worker.acquire(model="mystery")


def test_usage_above_the_hold_is_owed(daemon):
    worker = daemon.start(limited("user", 'quota = "100 tokens";')).worker()
    assert worker.acquire(user="ann", input_tokens=10, then="settle", usage=tokens(250))
    assert used_and_held(daemon, "user") == [(250, 0)]
    daemon.command("topup", "user", "ann", "200 tokens")
    assert not spend(worker, 51, user="ann") and spend(worker, 50, user="ann")


def test_a_held_quota_may_be_retried_and_a_spent_one_may_not(daemon, language):
    config = limited("user", 'quota = "9/day";', 'quota = "100 tokens/day";')
    worker = daemon.start(config, clock="2027-03-10T12:00:00Z").worker(language)
    lease = worker.acquire(user="ann", input_tokens=100)
    assert "x-should-retry" not in worker.check(user="ann", http=True).headers
    assert worker.settle(lease, usage=tokens(100))
    refusal = worker.check(user="ann", http=True)
    quota = [refusal.headers[f"X-Quota-{name}"] for name in ("Limit", "Used", "Remaining", "Unit")]
    assert quota == ["100", "100", "0", "tokens"] and refusal.headers["x-should-retry"] == "false"
    assert json.loads(refusal.body)["error"]["code"] == "insufficient_quota"


@pytest.mark.parametrize("tier", ["global", "channel"])
def test_the_operators_budgets_never_show(daemon, tier):
    worker = daemon.start(limited(tier, 'quota = "7777 tokens";')).worker()
    answers = [spend(worker, 7777, http=True, **caller(tier))]
    answers += [worker.check(http=True, **caller(tier))]
    assert [answer.status for answer in answers] == [200, 429]
    shown = repr([(answer.headers, answer.body) for answer in answers])
    assert "7777" not in shown and "quota" not in shown.lower()


@pytest.mark.parametrize("kind", ["quota", "concurrent"])
def test_a_share_is_kept_back_from_low_priority(daemon, kind):
    batch = 'token = { keys = ( { key = "batch"; priority = "low"; } ); };'
    worker = daemon.start(batch + limited("global", limit(kind, 10, 'reserve = "30%";'))).worker()
    assert admitted(worker, 4, "acquire", token="batch") == 4
    assert admitted(worker, 9, "acquire", token="chat", priority="low") == 3
    assert admitted(worker, 9, "acquire", token="batch") == 0
    assert admitted(worker, 9, "acquire", token="chat") == 3


def test_a_lease_settles_at_its_price_even_if_the_model_has_since_lost_it(daemon):
    worker = daemon.start(PRICES + BUDGET).worker()
    lease = worker.acquire(user="ann", model="big", input_tokens=1000)
    daemon.reload(BUDGET)
    assert worker.settle(lease, usage=tokens(2000))
    assert dollars(daemon) == (Decimal("0.02"), 0)
