"""What happens when a budget runs out: overage, credit and downgrades."""

from decimal import Decimal

import pytest
from harness import eventually, race
from policies import DOLLAR, PRICES, books, limited, spend, standing, tokens, used_and_held

pytestmark = pytest.mark.usefixtures("small_room")

NOON = "2027-03-10T12:00:00Z"


def downgrade(*rules):
    entries = [f'{{ from = "{old}"; to = "{new}"; {more} }}' for old, new, more in rules]
    return f"{PRICES} downgrade = ( {', '.join(entries)} );"


def test_overage_admits_up_to_its_ceiling_and_is_billed_apart(daemon):
    overage = 'when_spent = "overage"; overage_multiplier = 1.5; overage_ceiling = "$0.50";'
    worker = daemon.start(PRICES + limited("user", f'quota = "$1"; {overage}')).worker()
    request = {"user": "ann", "model": "big"}
    assert spend(worker, 80_000, **request) and spend(worker, 50_000, **request)
    assert spend(worker, 20_001, **request).reason == "quota"
    assert spend(worker, 20_000, **request) and not worker.check(**request)
    eventually(lambda: books(daemon) == 150_000)
    [row] = daemon.json("report")["rows"]
    figures = [Decimal(row[name]) for name in ("cost", "overage_cost", "overage_billed")]
    assert figures == [Decimal("1.50"), Decimal("0.50"), Decimal("0.75")]


def test_overage_with_no_ceiling_admits_any_size_and_a_cancelled_hold_makes_none(daemon):
    worker = daemon.start(limited("user", 'quota = "100 tokens"; when_spent = "overage";')).worker()
    held = worker.acquire(user="ann", input_tokens=5000)
    assert held and spend(worker, 60, user="ann") and worker.cancel(held)
    assert spend(worker, 70, user="ann")
    eventually(lambda: books(daemon) == 130)
    assert books(daemon, "overage_tokens") == 30


@pytest.mark.parametrize("when_spent", ['"overage"; overage_ceiling = "250 tokens"', '"credit"'])
def test_a_race_gets_exactly_the_quota_and_what_lies_beyond_it(daemon, when_spent):
    daemon.start(limited("user", f'quota = "103 tokens"; when_spent = {when_spent};'))
    if "credit" in when_spent:
        daemon.command("credit", "user", "ann", "250 tokens")
    workers = daemon.workers(4)
    assert race(workers, "acquire", 50, user="ann", input_tokens=5) == {"ok": 70, "quota": 130}
    assert not spend(workers[0], 4, user="ann") and spend(workers[0], 3, user="ann")


def test_credit_is_drawn_only_past_the_quota_and_a_refund_goes_back_to_it(daemon):
    config = limited("user", 'quota = "100 tokens/day"; when_spent = "credit";')
    worker = daemon.start(config, clock=NOON).worker()

    def balance():
        return daemon.json("usage", "user", "ann")["credit"][0]["remaining"]

    assert spend(worker, 80, user="ann") and not spend(worker, 21, user="ann")
    daemon.command("credit", "user", "ann", "50 tokens")
    lease = worker.acquire(user="ann", input_tokens=70)
    assert balance() == 0 and not worker.check(user="ann")
    assert worker.settle(lease, usage=tokens(30)) and balance() == 40
    daemon.clock.advance(86400)
    assert spend(worker, 100, user="ann") and balance() == 40
    assert not spend(worker, 41, user="ann") and spend(worker, 40, user="ann")


@pytest.mark.parametrize("daily, monthly", [(100, 1000), (1000, 100)])
def test_a_downgrade_begins_at_its_threshold_of_either_quota(daemon, language, daily, monthly):
    quotas = limited("user", f'quota = "{daily} tokens/day";', f'quota = "{monthly} tokens/month";')
    worker = daemon.start(downgrade(("big", "small", 'at = "90%";')) + quotas, NOON).worker(
        language
    )
    assert spend(worker, 89, user="ann")
    before = worker.check(user="ann", model="big", http=True)
    assert before.model == "big" and "X-Model-Downgraded" not in before.headers
    assert spend(worker, 1, user="ann")
    after = worker.check(user="ann", model="big", http=True)
    assert (after.status, after.model, after.original_model) == (200, "small", "big")
    assert after.headers.items() >= {
        ("X-Model-Downgraded", "true"),
        ("X-Original-Model", "big"),
        ("X-Actual-Model", "small"),
        ("X-Downgrade-Reason", "quota_limit"),
    }
    assert worker.check(user="bob", model="big").model == "big"
    assert worker.check(user="ann", model="free").model == "free"


def test_a_downgrade_is_one_hop_and_the_new_model_is_priced_limited_and_booked(daemon):
    rules = downgrade(
        ("b*", "small", 'at = "50%"; channel = "cheap";'), ("small", "free", 'at = "50%";')
    )
    limits = limited("user", 'quota = "$1";', 'quota = "1"; model = "small";')
    worker = daemon.start(rules + limits + limited("channel", 'quota = "9";')).worker()
    assert worker.consume(user="ann", model="big", usage=tokens(50_000))
    lease = worker.acquire(user="ann", model="big", channel="dear", input_tokens=100_000)
    assert (lease.model, lease.channel) == ("small", "cheap")
    assert Decimal(standing(daemon, "user")[0]["held"]) == Decimal("0.10")
    assert [used_and_held(daemon, "channel", key)[0][0] for key in ("cheap", "dear")] == [1, 0]
    assert worker.check(user="ann", model="big").limit == 1
    assert worker.settle(lease, usage=tokens(100_000), durable=True)
    costs = {
        row["key"]: Decimal(row["cost"]) for row in daemon.json("report", "--by", "model")["rows"]
    }
    assert costs == {"big": Decimal("0.50"), "small": Decimal("0.10")}


def test_a_downgrade_to_a_free_model_keeps_a_spent_key_working(daemon):
    worker = daemon.start(
        downgrade(("big", "free", "")) + limited("user", 'quota = "$1";')
    ).worker()
    assert worker.consume(user="ann", usage={"cost_nanodollars": DOLLAR})
    assert spend(worker, 5000, user="ann", model="big").model == "free"
    assert spend(worker, 5000, user="ann", model="big", repeat=10)
    assert spend(worker, 1, user="ann", model="small").reason == "quota"


@pytest.mark.parametrize("tier", ["global", "channel"])
def test_the_operators_quota_downgrades_no_one(daemon, tier):
    rules = downgrade(("big", "small", 'at = "50%";'))
    worker = daemon.start(rules + limited(tier, 'quota = "100 tokens";')).worker()
    assert spend(worker, 90, user="bob", channel="c")
    assert worker.check(user="ann", channel="c", model="big").model == "big"


def test_a_top_up_spares_an_open_lease_its_overage(daemon):
    worker = daemon.start(limited("user", 'quota = "100 tokens"; when_spent = "overage";')).worker()
    lease = worker.acquire(user="ann", input_tokens=50)
    daemon.command("topup", "user", "ann", "1000 tokens", "--reason", "goodwill")
    assert worker.settle(lease, usage=tokens(300))
    assert used_and_held(daemon, "user", "ann") == [(300, 0)]
