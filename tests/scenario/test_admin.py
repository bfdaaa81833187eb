"""Admin changes: each holds once acknowledged, lasts, and is in the audit trail."""

import hashlib
import json
import os
import pwd
import resource
import sqlite3
import subprocess
from contextlib import closing

import pytest
from harness import eventually, program

NOON = "2027-03-10T12:00:00Z"
PLANS = """
plans = ( { name = "free"; limits = ( { quota = "5/day"; } ); },
          { name = "pro"; limits = ( { quota = "20/day"; } ); } );
user = { plan = "free"; };
token = { plan = "free"; keys = ( { key = "sk-listed-secret"; name = "ci"; } ); };
"""
QUOTAS = """
user = { limits = ( { quota = "5/day"; }, { quota = "100 tokens/day"; },
                    { quota = "1000 tokens/month"; name = "monthly"; },
                    { quota = "1M tokens"; } ); };
"""
SECRET = "sk-canary-0123456789"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def admitted(worker, **request):
    return worker.check(repeat=50, **request).results["ok"]


def column(daemon, name, *key):
    return [limit[name] for limit in daemon.json("usage", *(key or ("user", "ann")))["limits"]]


def actions(daemon, *key):
    return [row["action"] for row in daemon.json("audit", *key)["changes"]]


def refusal(daemon, *words):
    return daemon.command(*words, status=2).stderr


def test_set_and_unset_hold_at_once_and_keep_usage(daemon):
    worker = daemon.start(PLANS, NOON).worker()
    assert admitted(worker, user="ann") == 5
    daemon.command("set", "user", "ann", "--plan", "pro")
    assert admitted(worker, user="ann", user_plan="free") == 15
    daemon.command("set", "user", "ann", "--quota", "22/day")
    assert admitted(worker, user="ann") == 2
    assert daemon.json("usage", "user", "ann")["source"] == "admin"
    daemon.command("unset", "user", "ann")
    assert column(daemon, "limit") == [5] and column(daemon, "used") == [22]
    daemon.command("set", "user", "--quota", "23/day")
    assert admitted(worker, user="cat") == 23
    daemon.command("set", "global", "--quota", "3/day")
    assert admitted(worker, user="bob") == 3


@pytest.mark.parametrize("event", ["reload", "restart", "reboot"])
def test_changes_last(daemon, event):
    daemon.start(PLANS, NOON)
    for words in [
        "set user ann --plan pro --anchor 2027-01-31T18:00",
        "topup user ann 3 requests",
        "set token --quota 7/day",
        "block token ci",
        "block ip 192.0.2.0/24",
        "cooldown channel a --for 1h",
    ]:
        daemon.command(*words.split())
    before = daemon.json("overrides")
    getattr(daemon, event)()
    assert daemon.json("overrides") == before and len(before["overrides"]) == 5
    worker = daemon.worker()
    assert admitted(worker, user="ann") == 23 and admitted(worker, token="sk-other") == 7
    assert worker.check(token="sk-listed-secret").result == "blocked"
    assert worker.check(ip="192.0.2.77").result == "blocked"
    assert worker.check(channel="a").result == "cooldown"


def test_blocks_and_shadow_mode_end(daemon):
    worker = daemon.start(PLANS, NOON).worker()
    daemon.command("block", "ip", "2001:db8::1", "--for", "10m")
    daemon.command("block", "user", "ann", "--for", "10m")
    daemon.command("block", "user", "bob")
    assert worker.check(ip="2001:db8::2").result == worker.check(user="ann").result == "blocked"
    assert daemon.json("usage", "ip", "2001:db8::/64")["blocked"]
    daemon.command("mode", "shadow", "--for", "5m")
    assert admitted(worker, user="cat") == 50 and daemon.json("status")["mode"] == "shadow"
    daemon.clock.advance(660)
    eventually(lambda: len(daemon.json("overrides")["overrides"]) == 1)
    assert worker.check(ip="2001:db8::2", user="ann") and not worker.check(user="bob")
    assert admitted(worker, user="dan") == 5 and daemon.json("status")["mode"] == "enforce"
    daemon.command("unblock", "user", "bob")
    assert worker.check(user="bob")
    assert actions(daemon) == ["block", "block", "block", "mode", "unblock"]


def test_a_bad_change_says_why_and_leaves_nothing(daemon):
    daemon.start(PLANS + "pool = { limits = (); };")
    for words, cause in [
        ("set user ann --plan gold", "gold"),
        ("set user ann --rate 5/fortnight", "fortnight"),
        ("set user ann --plan pro --anchor 01/02/2027", "01/02/2027"),
        ("set user ann --pool team", "token"),
        ("set token sk-other --name ci", "another token"),
        (f"set token {SECRET} --name my-{SECRET}", "must not hold its text"),
        ("set ip 10.0.0.0/8 --plan pro", "one address"),
        ("block ip 10.0.0.256", "IP address"),
        ("unblock user ann", "no such block"),
        ("unset user ann", "nothing there"),
        ("cooldown user ann --for 1m", "channel"),
        ("block user ann --for 4000d", "ten years"),
        ("mode shadow", "--for"),
        ("topup user ann 5", "unit"),
        ("topup user ann 5 USD", "it has 5/day"),
        ("reset pool team", "it has none"),
    ]:
        assert cause in refusal(daemon, *words.split()), words
    assert daemon.json("overrides")["overrides"] == [] and actions(daemon) == []


def test_a_change_that_cannot_be_stored_is_not_made(daemon):
    worker = daemon.start(PLANS, NOON).worker()
    (ledger,) = [path for path in daemon.state_dir.iterdir() if path.read_bytes()[:6] == b"SQLite"]
    with closing(sqlite3.connect(ledger, isolation_level=None)) as database:
        database.execute(
            "CREATE TRIGGER failing BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'no room'); END"
        )
        refusal(daemon, "topup", "user", "ann", "9 requests", "--id", "p1")
        database.execute("DROP TRIGGER failing")
    assert admitted(worker, user="ann") == 5
    eventually(lambda: daemon.get("/healthz").status == 200)
    assert not daemon.json("topup", "user", "ann", "9 requests", "--id", "p1")["repeated"]
    assert admitted(worker, user="ann") == 9


def test_a_change_that_the_segment_has_no_room_for_is_taken_back(daemon):
    worker = daemon.start(PLANS, NOON).worker()
    # A limit on the size of files stands in for a full /dev/shm. The ledger stays below it.
    most = max(path.stat().st_size for path in daemon.segment_files())
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert "nothing has changed" in refusal(daemon, "set", "user", "--window", "1000/day")
    assert actions(daemon) == ["set", "undo"]
    assert admitted(worker, user="ann") == 5
    assert daemon.restart().json("overrides")["overrides"] == []


def test_a_token_goes_by_name_prefix_or_text(daemon):
    worker = daemon.start(PLANS, NOON).worker()
    assert worker.check(token="sk-listed-secret", repeat=2) and worker.check(token="plain")
    for way in ["ci", "sk-listed-secret", digest("sk-listed-secret")[:8].upper()]:
        assert column(daemon, "used", "token", way) == [2]
    for way in ["plain", digest("plain")[:12], f"sha256:{digest('plain')}"]:
        assert column(daemon, "used", "token", way) == [1]
    # A caller who presents a name or a prefix as a token does not take it over.
    assert worker.check(token="ci") and worker.check(token=digest("plain")[:12], repeat=3)
    assert column(daemon, "used", "token", "ci") == [2]
    assert column(daemon, "used", "token", digest("plain")[:12]) == [1]


def test_a_slip_is_not_taken_for_a_new_token(daemon):
    worker = daemon.start(PLANS, NOON).worker()
    for slip in ["cj", "0123456789ab", "f" * 64]:
        for words in ("block token", "check --token", "consume --input-tokens 1 --token"):
            said = refusal(daemon, *words.split(), slip)
            assert "no known token" in said and slip not in said
    assert 'did you mean "ci"?' in refusal(daemon, "usage", "token", "CI")
    assert actions(daemon) == []
    assert daemon.json("block", "token", "sk-unseen")["new_token"]
    daemon.command("block", "token", "-", input="cj\n")
    daemon.command("block", "token", f"sha256:{digest('by-digest')}")
    for token in ["sk-unseen", "cj", "by-digest"]:
        assert worker.check(token=token).result == "blocked"


def test_a_short_token_is_taken_as_it_is(daemon):
    daemon.start('token = { limits = ( { quota = "100 tokens"; } ); };')
    assert column(daemon, "used", "token", "t1") == [0]
    daemon.command("consume", "--token", "t1", "--input-tokens", 7)
    assert column(daemon, "used", "token", "t1") == [7]
    assert daemon.json("block", "token", "abc")["new_token"]


@pytest.mark.parametrize("flags", ["--json", "--json --http", "--http", "--priority low"])
def test_a_check_by_name_reads_and_counts_as_one_by_text(new_daemon, flags):
    def outputs(token):
        daemon = new_daemon().start(PLANS, NOON)
        daemon.clock.set("2027-03-10T13:00:00Z", frozen=True)
        words = f"check --token {token} --user ann --model m --requests 3 {flags}".split()
        said = [daemon.command(*words, status=status).stdout for status in (0, 1)]
        assert column(daemon, "used", "token", "ci") == column(daemon, "used") == [3]
        return said

    assert outputs("ci") == outputs("sk-listed-secret") == outputs(digest("sk-listed-secret")[:8])


def test_a_tier_lists_each_configured_key_once_whether_used_or_not(daemon):
    keys = ",".join(f'{{ sha256 = "{digest(f"t{n}")}"; name = "n{n}"; }}' for n in range(700))
    worker = daemon.start(f"""
        token = {{ limits = ( {{ quota = "9/day"; }} ); keys = ( {keys} ); }};
        user = {{ limits = ( {{ rate = "9/day"; }} ); keys = ( {{ key = "ann"; }} ); }};""").worker()
    assert worker.check(token="t{n}", repeat=250) and worker.check(token="unlisted", user="ann")
    daemon.command("set", "user", "bob", "--rate", "5/day")
    rows = daemon.json("usage", "token")["keys"]
    used = {row["name"] or "": row["limits"][0]["used"] for row in rows}
    assert len(rows) == 701 and used == {"": 1} | {f"n{n}": int(n < 250) for n in range(700)}
    users = daemon.json("usage", "user")["keys"]
    assert {row["key"]: row["limits"][0]["used"] for row in users} == {"ann": 1, "bob": 0}


@pytest.mark.parametrize("tier", ["user", "pool"])
def test_forget_takes_the_name_off_its_tokens(daemon, tier):
    daemon.start(PLANS)
    for token, owner in {"one": "ann@example.com", "two": "ann@example.com", "six": "bob"}.items():
        daemon.command("set", "token", f"sk-{token}", "--name", token, f"--{tier}", owner)
    daemon.command("forget", tier, "ann@example.com")
    assert not any(b"ann@example" in path.read_bytes() for path in daemon.state_dir.iterdir())
    for _ in range(2):
        owners = [daemon.json("usage", "token", name)[tier] for name in ("one", "two", "six")]
        assert not any(owners[:2]) and owners[2] == "bob"
        assert "ann@" not in daemon.command("overrides").stdout + daemon.command("audit").stdout
        daemon.restart()


def test_a_prefix_that_fits_two_tokens_is_refused(daemon):
    seen, number = {}, 0
    while (prefix := digest(f"t{number}")[:6]) not in seen:
        seen[prefix], number = f"t{number}", number + 1
    worker = daemon.start(PLANS).worker()
    daemon.command("set", "token", "-", "--name", "first", input=seen[prefix])
    assert worker.check(token=f"t{number}")
    assert "several" in refusal(daemon, "block", "token", prefix)


def test_a_token_listed_by_its_digest_is_found_after_a_reboot(daemon):
    daemon.start(f"""token = {{ limits = ( {{ quota = "100 tokens"; }} );
                     keys = ( {{ sha256 = "{digest(SECRET)}"; name = "batch"; }} ); }};""")
    assert daemon.worker().consume(token=SECRET, usage={"input_tokens": 30})
    daemon.reboot().command("consume", "--token", "batch", "--input-tokens", 5)
    assert column(daemon, "used", "token", "batch") == [35]
    daemon.command("reset", "token", "batch")
    assert daemon.worker().acquire(token=SECRET, input_tokens=100)


def test_no_change_keeps_a_tokens_text(daemon):
    daemon.start(PLANS)
    said = ""
    for words in [
        "set --plan pro",
        "block",
        "unblock",
        "reset",
        "topup 1 requests",
        "credit 1 USD",
    ]:
        verb, *rest = words.split()
        said += daemon.command(verb, "token", SECRET, *rest, "--reason", f"{SECRET} leaked").stdout
    said += refusal(daemon, "topup", "token", SECRET, "1 USD") + refusal(daemon, "usage", SECRET)
    said += daemon.command("audit").stdout + daemon.command("overrides").stdout + daemon.log
    assert f"{digest(SECRET)[:12]} leaked" in said and SECRET not in said
    for path in [*daemon.state_dir.iterdir(), *daemon.segment_files()]:
        assert SECRET.encode() not in path.read_bytes(), path


def test_reset_writes_off_this_period_but_not_a_lifetime_or_the_books(daemon):
    worker = daemon.start(QUOTAS, NOON).worker()
    assert worker.acquire(user="ann", input_tokens=1, then="settle", usage={"input_tokens": 60})
    daemon.command("reset", "user", "ann", "--quota", "day", "--unit", "tokens")
    assert column(daemon, "used") == [1, 0, 60, 60]
    assert worker.consume(user="ann", usage={"input_tokens": 100})
    assert worker.check(user="ann").result == "quota"
    daemon.command("reset", "user", "ann")
    assert column(daemon, "used") == [0, 0, 0, 160]
    assert admitted(worker, user="ann") == 5
    daemon.restart().command("reset", "user", "ann", "--quota", "lifetime")
    assert column(daemon, "used") == [5, 0, 0, 0]
    assert daemon.json("report", "user", "ann")["rows"][0]["input_tokens"] == 160


def test_a_topup_is_for_one_quota_and_one_period(daemon):
    worker = daemon.start(QUOTAS, NOON).worker()
    assert "several quotas fit" in refusal(daemon, "topup", "user", "ann", "50 tokens")
    daemon.command("topup", "user", "ann", "50 tokens", "--quota", "day")
    daemon.command("topup", "user", "ann", "1K tokens", "--quota", "monthly")
    daemon.command("topup", "user", "ann", "2 requests")
    assert column(daemon, "limit") == [7, 150, 2000, 1000000]
    assert admitted(worker, user="ann") == 7 and admitted(worker, user="bob") == 5
    daemon.clock.advance(86400)
    eventually(lambda: column(daemon, "limit") == [5, 100, 2000, 1000000])
    assert admitted(worker, user="ann") == 5


def test_a_topup_lasts_as_long_as_a_period_whose_end_has_moved(daemon):
    worker = daemon.start('user = { limits = ( { quota = "5/month"; } ); };', NOON).worker()
    assert worker.check(user="ann")
    for user in ("ann", "bob"):
        daemon.command("topup", "user", user, "2 requests")
    daemon.command("set", "user", "ann", "--anchor", "2027-01-05")
    assert column(daemon, "resets_at") == [1806883200]  # 5 April
    daemon.clock.set("2027-04-03T00:00:00Z")
    daemon.restart()
    assert [row["key"] for row in daemon.json("overrides")["overrides"]] == ["ann"]
    worker = daemon.worker()
    assert admitted(worker, user="ann") == 6 and admitted(worker, user="bob") == 5


@pytest.mark.parametrize("reboots", [False, True])
def test_a_topup_of_an_unused_key_outlasts_a_new_anchor_or_zone(daemon, reboots):
    quota = 'user = { limits = ( { quota = "5/month"; }, { rate = "1000/s"; } ); };'
    daemon.start(quota, NOON)
    for user in ("ann", "bob"):
        daemon.command("topup", "user", user, "2 requests")
    daemon.command("report")  # waits for the books
    if reboots:
        daemon.reboot()
    # The keeper has come by once it has reclaimed a key that fell idle later.
    assert daemon.worker().acquire(token="passing", then="cancel")
    eventually(lambda: daemon.json("usage", "token")["keys"] == [], 30)
    daemon.command("set", "user", "ann", "--anchor", "2027-01-05")
    daemon.reload(f'timezone = "Asia/Tokyo"; {quota}')
    assert [admitted(daemon.worker(), user=user) for user in ("ann", "bob")] == [7, 7]


def test_a_topup_waits_for_a_period_that_begins_at_first_use(daemon):
    daemon.start('user = { limits = ( { quota = "5/day"; from = "first_use"; } ); };', NOON)
    assert "first used" in refusal(daemon, "topup", "user", "ann", "2 requests")
    worker = daemon.worker()
    assert worker.check(user="ann")
    daemon.command("topup", "user", "ann", "2 requests")
    assert admitted(worker, user="ann") == 6


def test_a_quota_for_each_model_is_reset_and_raised_for_one(daemon):
    daemon.start('user = { limits = ( { quota = "5/day"; each_model = true; } ); };', NOON)
    worker = daemon.worker()
    assert [admitted(worker, user="ann", model=model) for model in "abc"] == [5, 5, 5]
    assert "--model" in refusal(daemon, "reset", "user", "ann")
    daemon.command("reset", "user", "ann", "--model", "a")
    daemon.command("topup", "user", "ann", "2 requests", "--model", "b")
    assert [admitted(worker, user="ann", model=model) for model in "abc"] == [5, 2, 0]


def test_an_id_makes_a_change_once(daemon):
    worker = daemon.start(QUOTAS, NOON).worker()
    words = [program("slotgate"), "topup", "user", "ann", "2 requests", "--id", "pay-1", "--json"]
    senders = [daemon.spawn(words, stdout=subprocess.PIPE) for _ in range(6)]
    repeats = [json.loads(sender.communicate()[0])["repeated"] for sender in senders]
    assert sorted(repeats) == [False] + [True] * 5
    assert daemon.reboot().json(*words[1:-1])["repeated"]
    for other in (["ann", "3 requests"], ["bob", "2 requests"]):
        assert "id" in refusal(daemon, "topup", "user", *other, "--id", "pay-1")
    worker = daemon.worker()
    assert admitted(worker, user="ann") == 7
    daemon.command("reset", "user", "ann", "--id", "outage")
    assert admitted(worker, user="ann") == 7
    assert daemon.json("reset", "user", "ann", "--id", "outage")["repeated"]
    assert admitted(worker, user="ann") == 0


def test_credit_outlasts_resets_periods_and_plans(daemon):
    daemon.start('user = { limits = ( { quota = "$1/day"; when_spent = "credit"; } ); };', NOON)
    worker = daemon.worker()
    spend = {"user": "ann", "cost_nanodollars": 10**9, "usage": {"cost_nanodollars": 10**9}}
    daemon.command("credit", "user", "ann", "2 USD")
    assert worker.acquire(**spend, then="settle", repeat=2)
    daemon.command("reset", "user", "ann")
    daemon.command("set", "user", "ann", "--quota", "2 USD/month", "--when-spent", "credit")
    daemon.clock.advance(40 * 86400)
    daemon.restart().command("credit", "user", "ann", "0.50 USD")
    assert float(daemon.json("usage", "user", "ann")["credit"][0]["remaining"]) == 1.5
    assert worker.acquire(**spend, then="settle", repeat=9).results == {"ok": 3, "quota": 6}


def test_forget_keeps_the_totals_without_the_name(daemon):
    name = "ann@example.com"
    worker = daemon.start(QUOTAS, NOON).worker()
    daemon.command("topup", "user", name, "2 requests")
    lease = worker.acquire(user=name, input_tokens=1)
    assert "open lease" in refusal(daemon, "forget", "user", name)
    assert column(daemon, "limit", "user", name)[0] == 7
    assert worker.settle(lease, usage={"input_tokens": 60})
    daemon.command("forget", "user", name)
    eventually(lambda: daemon.json("usage", "user")["keys"] == [])
    for _ in range(2):
        assert column(daemon, "remaining", "user", name) == [5, 100, 1000, 1000000]
        for words in ("audit", "overrides", "export", "report --by user", "usage user"):
            assert name not in daemon.command(*words.split()).stdout, words
        (row,) = daemon.json("report", "--by", "user")["rows"]
        assert row["key"].startswith("forgotten-") and row["input_tokens"] == 60
        daemon.reboot()


def test_audit_tells_who_when_and_why(daemon):
    daemon.start(QUOTAS, NOON)
    daemon.command("topup", "user", "ann", "2 requests", "--reason", "goodwill", "--id", "t1")
    daemon.command("block", "ip", "10.0.0.0/8")
    (row,) = daemon.json("audit", "user", "ann")["changes"]
    assert row.pop("made_at") == pytest.approx(1804680000, abs=60)
    caller = pwd.getpwuid(os.geteuid()).pw_name
    assert row == {"action": "topup", "tier": "user", "key": "ann", "detail": "2 requests",
                   "reason": "goodwill", "caller": caller, "id": "t1", "host": ""}  # fmt: skip
    assert actions(daemon, "ip", "10.0.0.0/8") == ["block"]
    assert actions(daemon, "--to", "2027-03-10") == ["topup", "block"]
    assert actions(daemon, "--to", "2027-03-09") == actions(daemon, "--from", "2027-03-11") == []


def test_long_lists_come_whole(daemon):
    worker = daemon.start(QUOTAS, NOON).worker()
    assert worker.acquire(user="u{n}", input_tokens=1, then="settle", usage={}, repeat=1500)
    names = sorted(f"u{number}" for number in range(1500))
    assert sorted(key["key"] for key in daemon.json("usage", "user")["keys"]) == names
    assert sorted(row["key"] for row in daemon.json("report", "--by", "user")["rows"]) == names
