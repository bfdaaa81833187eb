"""What an invoice rests on: credit, overage, unpriced usage and the audit trail."""

import csv
import hashlib
from decimal import Decimal

import pytest
from harness.books import report, tokens
from policies import DOLLAR, PRICES, limited

pytestmark = pytest.mark.usefixtures("small_room")

CREDIT = 'quota = "$1"; when_spent = "credit";'
OVERAGE = 'quota = "$1"; when_spent = "overage"; overage_multiplier = 2;'


def costing(dollars):
    return {"cost_nanodollars": int(Decimal(dollars) * DOLLAR)}


def invoice(daemon, user):
    (row,) = report(daemon, "user", user)
    names = ("cost", "credit_cost", "overage_cost", "overage_billed")
    cost, credit, overage, billed = (Decimal(row[name]) for name in names)
    return cost - credit - overage + billed


def balance(daemon):
    return [purse["remaining"] for purse in daemon.json("usage", "user", "ann")["credit"]]


def details(daemon):
    return [change["detail"] for change in daemon.json("audit")["changes"]]


def config_fault(daemon, snippet, status=2):
    config = daemon.configure(snippet).config
    result = daemon.run("slotgated", "--check-config", "-c", config, status=None)
    assert bool(result.returncode) == bool(status), result.stderr
    return result.stderr


def test_limits_that_would_bill_wrongly_are_refused(daemon):
    both = limited("user", CREDIT, 'quota = "1000 tokens"; when_spent = "overage";')
    assert "billed twice" in config_fault(daemon, both)
    assert "no cost to multiply" in config_fault(daemon, limited("user", OVERAGE.replace("$", "")))
    words = "set user ann --quota 1USD --when-spent credit --quota 9/day --when-spent overage"
    assert "billed twice" in daemon.start("").command(*words.split(), status=2).stderr
    assert daemon.json("overrides")["overrides"] == []


def test_a_downgrade_needs_a_price_under_a_money_limit(daemon):
    rule = PRICES + 'downgrade = ( { from = "big"; to = "tiny"; } );'
    for limits in (
        limited("user", 'quota = "$1";'),
        'plans = ( { name = "p"; limits = ( { rate = "$1/min"; model = "t*"; } ); } );',
        'pool = { keys = ( { key = "a"; limits = ( { quota = "$1"; } ); } ); };',
    ):
        assert '"tiny" has no price' in config_fault(daemon, rule + limits)
    harmless = (
        'quota = "9 tokens";',
        'quota = "$1"; model = "big";',
        'quota = "$2"; shadow = true;',
    )
    config_fault(daemon, rule + limited("user", *harmless), status=0)


def test_an_invoice_leaves_out_the_customers_credit_and_not_the_channels(daemon):
    channel = limited("channel", 'quota = "$0"; when_spent = "credit";')
    worker = daemon.start(limited("user", CREDIT) + channel).worker()
    daemon.command("set", "user", "bob", *"--quota 1USD --when-spent overage".split(),
                   "--overage-multiplier", 2)  # fmt: skip
    daemon.command("credit", "user", "ann", "5 USD")
    daemon.command("credit", "channel", "east", "50 USD")
    for user in ("ann", "bob"):
        assert worker.consume(user=user, channel="east", usage=costing(3))
    assert (invoice(daemon, "ann"), invoice(daemon, "bob")) == (1, 5)
    items = daemon.json("export")["items"]
    marks = [(item["operator_credit"], item["operator_overage"]) for item in items]
    assert marks == [(False, False), (True, False)]


def test_credit_is_taken_back_once_and_only_what_is_unspent(daemon):
    worker = daemon.start(limited("user", CREDIT)).worker()
    assert daemon.json("credit", "user", "ann", "10 USD")["warning"] == ""
    assert worker.consume(user="ann", usage=costing(3))
    lease = worker.acquire(user="ann", **costing(1))
    remove = ("credit", "user", "ann", "--remove")
    assert "only $7.00" in daemon.command(*remove, "7.01 USD", "--id", "r", status=2).stderr
    assert "only 0 tokens" in daemon.command(*remove, "1 tokens", status=2).stderr
    said = daemon.command(*remove, "7 USD", "--id", "r").stdout
    assert said == "Credit of user ann: removed $7.00\n"
    assert daemon.json(*remove, "7 USD", "--id", "r")["repeated"]
    assert "another change" in daemon.command(*remove[:3], "7 USD", "--id", "r", status=2).stderr
    assert worker.acquire(user="ann", **costing("0.01")).reason == "quota"
    assert worker.cancel(lease)
    assert balance(daemon.restart()) == ["1.00"]
    assert details(daemon) == ["$10.00", "removed $7.00"]


def test_credit_that_nothing_draws_on_is_pointed_out(daemon):
    daemon.start(limited("user", CREDIT))
    assert "draws on credit in tokens" in daemon.command("credit", "user", "ann", "5 tokens").stdout
    daemon.command("credit", "user", "ann", "5 tokens", "--remove")
    assert daemon.json("overrides")["overrides"] == []


def test_forget_tells_of_the_credit_that_it_drops(daemon):
    worker = daemon.start(limited("user", CREDIT)).worker()
    daemon.command("credit", "user", "ann", "500 USD")
    assert worker.consume(user="ann", usage=costing(3))
    forget = ("forget", "user", "ann", "--id", "f")
    assert "dropped $498.00 of unspent credit" in daemon.command(*forget).stdout
    assert daemon.json(*forget)["repeated"]
    assert details(daemon) == ["$500.00", "dropped $498.00 of unspent credit"]


def test_a_report_marks_unpriced_tokens_and_names_its_key(daemon):
    worker = daemon.start(PRICES).worker()
    for model, count in (("big", 1000), ("free", 200), ("unknown", 30)):
        assert worker.consume(user="ann", model=model, usage=tokens(count, 4))
    lease = worker.acquire(user="ann", model="unknown", input_tokens=900)
    assert worker.abandon(lease) and worker.settle(lease, usage=tokens(6))
    (row,) = csv.DictReader(daemon.command("report", "user", "ann", "--csv").stdout.splitlines())
    assert (row["key"], row["unpriced_tokens"], row["cost"]) == ("ann", "40", "0.01004")
    assert "UNPRICED TOKENS" in daemon.command("report").stdout
    assert "UNPRICED" not in daemon.command("report", "model", "free").stdout


def test_the_audit_names_a_tokens_owners_until_they_are_forgotten(daemon):
    daemon.start()
    daemon.command("set", "token", "sk-1", "--user", "ann@example", "--pool", "team", "--id", "s")
    daemon.command("set", "token", "sk-1", "--user", "bob", "--pool", "team", "--id", "s", status=2)
    daemon.command("set", "token", "sk-2", "--user", "ann@example2")
    assert details(daemon) == ["user ann@example, pool team", "user ann@example2"]
    daemon.command("forget", "user", "ann@example")
    daemon.command("forget", "pool", "team")
    user, pool = (change["key"] for change in daemon.json("audit")["changes"][2:])
    assert details(daemon)[:2] == [f"user {user}, pool {pool}", "user ann@example2"]


def test_a_reason_keeps_no_known_tokens_text(daemon):
    listed, encoded, unlisted = "sk-listed-0123", "a1.b2+c3/d4==", "sk-unlisted-4567"
    shown = {
        text: hashlib.sha256(text.encode()).hexdigest()[:12] for text in (listed, encoded, unlisted)
    }
    keys = f'{{ key = "{listed}"; name = "ci"; }}, {{ key = "{encoded}"; }}'
    assert (
        daemon.start(f"token = {{ keys = ( {keys} ); }};")
        .worker()
        .consume(token=unlisted, usage=tokens(1))
    )
    reason = 'leaked {0}. See “{0}”, key={0} and ("{1}"), café'
    daemon.command("block", "token", "ci", "--reason", reason.format(listed, encoded))
    daemon.command("block", "token", shown[unlisted], "--reason", f"found {unlisted}")
    daemon.command("block", "user", "ann", "--reason", listed)
    assert [change["reason"] for change in daemon.json("audit")["changes"]] == [
        reason.format(shown[listed], shown[encoded]),
        f"found {shown[unlisted]}",
        shown[listed],
    ]
    for path in daemon.state_dir.iterdir():
        assert not any(text.encode() in path.read_bytes() for text in shown), path


def test_overage_with_no_ceiling_has_none_after_a_reset(daemon):
    assert daemon.start(limited("user", OVERAGE)).worker().consume(user="ann", usage=costing(3))
    daemon.command("reset", "user", "ann")
    overage = daemon.json("usage", "user", "ann")["limits"][0]["overage"]
    assert (overage["used"], overage["limit"], overage["remaining"]) == ("0.00", None, None)


def test_room_freed_by_a_late_settle_goes_to_later_calls(daemon):
    worker = daemon.start(limited("user", OVERAGE)).worker()
    lease = worker.acquire(user="ann", **costing(1))
    assert worker.abandon(lease) and worker.consume(user="ann", usage=costing("0.50"))
    assert worker.settle(lease, usage=costing("0.10"))
    assert worker.consume(user="ann", usage=costing("0.90"))
    assert report(daemon, "user", "ann")[0]["overage_cost"] == "0.50"


def test_a_cost_given_at_acquire_is_only_the_estimate_of_a_priced_model(daemon):
    worker = daemon.start(PRICES).worker()
    for model in ("big", "unknown"):
        assert worker.acquire(
            user=model, model=model, **costing(2), then="settle", usage=tokens(1000)
        )
    assert (invoice(daemon, "big"), invoice(daemon, "unknown")) == (Decimal("0.01"), 2)


def test_a_reload_that_drops_a_plan_says_what_becomes_of_its_keys(daemon):
    plans = 'plans = ( { name = "free"; }, { name = "pro"; } ); user = { plan = "free"; };'
    assert daemon.start(plans).worker().check(user="ann", user_plan="pro")
    daemon.reload(plans.replace("pro", "plus"))
    assert daemon.log.count("is gone") == 1 and 'the plan "pro" is gone' in daemon.log
    assert daemon.json("usage", "user", "ann")["plan"] == "free"


def test_requests_drawn_from_credit_are_reported_once(daemon):
    daemon.start(limited("user", 'quota = "5/month"; when_spent = "credit";'))
    daemon.command("credit", "user", "ann", "10 requests")
    for drawn in (1, 7):
        assert daemon.worker().check(user="ann", repeat=6)
        assert report(daemon, "user", "ann")[0]["credit_requests"] == drawn
        daemon.reboot()
    assert sum(item["credit_requests"] for item in daemon.json("export")["items"]) == 7
    assert "CREDIT REQUESTS" in daemon.command("report").stdout
