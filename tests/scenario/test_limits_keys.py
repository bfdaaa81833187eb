"""Which requests share a count, and which limits a key gets."""

import hashlib

import pytest
from harness import eventually
from policies import (
    REASONS,
    admitted,
    caller,
    every_kind,
    every_tier,
    limit,
    limited,
    listed,
    spend,
    standing,
    used_and_held,
)

pytestmark = pytest.mark.usefixtures("small_room")

ONE = listed(limit("quota", 1))
PLANS = "plans = ( {} );\n".format(
    ", ".join(f'{{ name = "p{n}"; {listed(limit("quota", n))} }}' for n in (10, 20, 30, 40))
)


@pytest.mark.parametrize("tier", ["token", "user", "channel"])
def test_keys_that_differ_anywhere_count_apart(daemon, language, tier):
    worker = daemon.start(f"{tier} = {{ {ONE} }};").worker(language)
    keys = [b"", b"\0", b"a", b"A", b"a ", b"a\0", b"a\0b", b"a\0c", b"a\xffb", b"a\xffc"]
    keys += [b"k" * size + last for size in (15, 55, 255, 4095) for last in (b"1", b"2")]
    assert [worker.check(**{tier: key}).result for key in keys] == ["ok"] * len(keys)
    assert [worker.check(**{tier: key}).result for key in keys] == ["quota"] * len(keys)
    assert admitted(worker, 3) == 3, "a tier that is left out is skipped"


@every_kind
def test_keys_on_one_plan_and_one_text_in_several_tiers_count_apart(daemon, kind):
    tiers = ["ip", "token", "user", "channel"]
    plan = f'plans = ( {{ name = "one"; {listed(limit(kind, 1))} }} );'
    worker = daemon.start(plan + "".join(f'{t} = {{ plan = "one"; }};' for t in tiers)).worker()
    for tier in tiers:
        for key in ("192.0.2.1", "192.0.2.2"):
            assert admitted(worker, 2, "acquire", **{tier: key}) == 1, (tier, key)


@every_kind
def test_a_user_reached_by_two_routes_counts_once(daemon, kind):
    owned = 'token = { keys = ( { key = "a"; user = "ann"; }, { key = "b"; user = "ann"; } ); };'
    worker = daemon.start(owned + limited("user", limit(kind, 4))).worker()
    routes = [{"token": "a", "user": "ann"}, {"token": "a"}, {"token": "b"}, {"user": "ann"}]
    assert [worker.acquire(**route).remaining for route in routes] == [3, 2, 1, 0]
    assert [worker.acquire(**route).tier for route in routes] == ["user"] * 4


def test_a_pool_is_shared_by_its_tokens_and_judged_after_the_user(daemon):
    digest = hashlib.sha256(b"b").hexdigest()
    worker = daemon.start(f"""
        token = {{ keys = ( {{ key = "a"; pool = "team"; }},
                            {{ sha256 = "{digest}"; pool = "team"; user = "bob"; }} ); }};
        user = {{ {listed(limit("quota", "40 tokens"))} }};
        pool = {{ keys = ( {{ key = "team"; {listed(limit("quota", "100 tokens"))} }} ); }};
    """).worker()
    assert spend(worker, 60, token="a") and spend(worker, 40, token="b")
    assert [worker.check(token=key).tier for key in "ab"] == ["pool", "user"]
    assert spend(worker, 1000, token="outsider")
    assert used_and_held(daemon, "pool", "team") == [(100, 0)]


def test_an_address_is_one_key_however_it_is_written(daemon, language):
    worker = daemon.start(limited("ip", limit("rate", 3))).worker(language)
    for spellings in (
        ["1.2.3.4", "::ffff:1.2.3.4", "::FFFF:102:304"],
        ["2001:db8:0:1::1", "2001:DB8:0:1:ffff:ffff:ffff:ffff", "2001:0db8:0000:0001::"],
    ):
        assert [worker.check(ip=each).remaining for each in spellings] == [2, 1, 0]
    for neighbour in ("1.2.3.5", "::ffff:1.2.3.6", "2001:db8:0:2::1", "::102:304", "102:304::"):
        assert worker.check(ip=neighbour).remaining == 2, neighbour


@pytest.mark.parametrize("prefix, count", [(48, 1), (64, 1), (128, 9)])
def test_the_ipv6_prefix_is_settable(daemon, prefix, count):
    worker = daemon.start(f"ip = {{ {ONE} ipv6_prefix = {prefix}; }};").worker()
    assert admitted(worker, 9, ip="2001:db8::{n}") == count
    assert bool(worker.check(ip="2001:db8:0:1::")) == (prefix > 48)


def test_allow_skips_only_the_ip_tier_and_deny_blocks(daemon, language):
    worker = daemon.start(f"""
        ip = {{ {ONE} allow = [ "10.0.0.0/8", "fd00::/8" ];
                deny = [ "192.0.2.8/30", "10.9.9.9", "2001:db8:bad::/48" ]; }};
        user = {{ {ONE} }};
    """).worker(language)
    for address in ("10.0.0.0", "10.255.255.255", "::ffff:10.1.1.1", "fd12::1"):
        assert admitted(worker, 3, ip=address) == 3, address
    for address in ("9.255.255.255", "11.0.0.0", "192.0.2.7", "192.0.2.12", "2001:db8:bae::"):
        assert admitted(worker, 3, ip=address) == 1, address
    for address in ("192.0.2.8", "::ffff:192.0.2.11", "10.9.9.9", "2001:db8:bad:ffff::1"):
        refusal = worker.check(ip=address, user="ann", http=True)
        assert (refusal.reason, refusal.status, refusal.retry_after) == ("blocked", 403, 0)
    assert admitted(worker, 3, ip="10.1.1.1", user="ann") == 1


@pytest.mark.parametrize("tier", ["ip", "token", "user", "channel"])
def test_unknown_keys_can_be_denied(daemon, tier):
    config = f'{tier} = {{ unknown = "deny"; keys = ( {{ key = "192.0.2.1"; }} ); }};'
    worker = daemon.start(config).worker()
    assert worker.check(**{tier: "192.0.2.1"}) and worker.check()
    refusal = worker.acquire(**{tier: "192.0.2.2"})
    assert (refusal.reason, refusal.tier) == ("blocked", tier)
    daemon.reload(config.replace("2.1", "2.2"))
    assert worker.check(**{tier: "192.0.2.2"}) and not worker.check(**{tier: "192.0.2.1"})


@pytest.mark.parametrize("tier", ["token", "user"])
def test_set_wins_over_the_file_over_the_request_over_the_default(daemon, language, tier):
    config = PLANS + f'{tier} = {{ plan = "p10"; keys = ( KEYS ); }};'
    worker = daemon.start(config.replace("KEYS", "")).worker(language)
    asking = {f"{tier}_plan": "p20"}

    def next_check(**plan):
        answer = worker.check(**caller(tier), **plan)
        source = daemon.json("usage", tier, "ann")["source"]
        return source, answer.limit, answer.limit - answer.remaining

    assert next_check() == ("default", 10, 1)
    assert next_check(**asking) == ("request", 20, 2)
    assert next_check() == ("request", 20, 3)
    daemon.reload(config.replace("KEYS", '{ key = "ann"; plan = "p30"; }'))
    assert next_check(**asking) == ("file", 30, 4)
    daemon.command("set", tier, "ann", "--plan", "p40")
    assert next_check(**asking) == ("admin", 40, 5)
    daemon.command("unset", tier, "ann")
    assert next_check() == ("file", 30, 6)


def test_a_remembered_plan_outlasts_a_reload_that_reorders_plans(daemon):
    worker = daemon.start(PLANS + 'user = { plan = "p10"; };').worker()
    assert worker.check(user="ann", user_plan="p30")
    daemon.reload(PLANS.replace("(", f'( {{ name = "new"; {ONE} }},', 1))
    assert (worker.check(user="ann").remaining, worker.check(user="bob").kind) == (28, None)


def test_a_spent_key_that_names_a_better_plan_is_admitted_at_once(daemon):
    worker = daemon.start(PLANS + 'user = { plan = "p10"; };').worker()
    assert admitted(worker, 50, user="ann") == 10
    assert admitted(worker, 50, user="ann", user_plan="p30") == 20
    assert admitted(worker, 50, user="ann", user_plan="p20") == 0


@every_kind
def test_a_limit_for_some_models_counts_them_together(daemon, kind):
    worker = daemon.start(limited("user", limit(kind, 3, 'model = "gpt-4*";'))).worker()
    assert admitted(worker, 5, "acquire", user="ann", model="gpt-4.{n}") == 3
    assert admitted(worker, 5, "acquire", user="ann", model="my-gpt-4") == 5
    assert admitted(worker, 5, "acquire", user="ann") == 5


@every_tier
def test_each_model_counts_apart_within_the_keys_total(daemon, tier):
    config = limited(tier, limit("rate", 2, "each_model = true;"), limit("quota", 5))
    worker = daemon.start(config).worker()
    assert [admitted(worker, 4, model=model, **caller(tier)) for model in "abc"] == [2, 2, 1]
    assert standing(daemon, tier, None, "--model", "c")[0]["remaining"] == 1


@every_kind
def test_a_shadow_limit_reports_and_counts_only_what_it_would_admit(daemon, kind):
    config = limited("user", limit(kind, 2, "shadow = true;"), 'window = "5/day";')
    worker = daemon.start(config).worker()
    answers = [worker.acquire(user="ann") for _ in range(6)]
    assert [bool(answer) for answer in answers] == [True] * 5 + [False]
    assert [answer.shadowed for answer in answers[:5]] == [None] * 2 + [REASONS[kind]] * 3
    shadow = standing(daemon, "user")[0]
    assert shadow["used"] + shadow["held"] == 2
    series = f'slotgate_shadow_rejections_total{{tier="user",reason="{REASONS[kind]}"}}'
    eventually(lambda: daemon.metrics()[series] == 3)


@every_kind
def test_shadow_mode_stops_refusing_until_it_is_ended(daemon, kind):
    worker = daemon.start(limited("user", limit(kind, 1))).worker()
    assert worker.acquire(user="ann")
    daemon.command("mode", "shadow", "--for", "15m")
    answer = worker.acquire(user="ann", http=True)
    assert (answer.status, answer.shadowed) == (200, REASONS[kind])
    assert worker.settle(answer, usage={"input_tokens": 7}, durable=True)
    daemon.command("mode", "enforce")
    assert worker.acquire(user="ann").reason == REASONS[kind]
    assert [row["input_tokens"] for row in daemon.json("report")["rows"]] == [7]


def test_shadow_mode_also_lifts_blocks_and_cooldowns(daemon):
    worker = daemon.start(
        'ip = { deny = [ "192.0.2.9" ]; }; token = { unknown = "deny"; };'
    ).worker()
    assert worker.cooldown(channel="main", duration_ms=600_000)
    daemon.command("mode", "shadow", "--for", "15m")
    answers = [
        worker.check(ip="192.0.2.9"),
        worker.check(token="new"),
        worker.check(channel="main"),
    ]
    assert all(answers)
    assert [answer.shadowed for answer in answers] == ["blocked", "blocked", "cooldown"]


def test_where_a_key_lands_differs_from_host_to_host(new_daemon):
    """Or keys could be chosen to collide. A tier's keys are listed in the order of their slots."""
    orders = []
    for daemon in (new_daemon(), new_daemon()):
        daemon.start("capacity = { ip = 9; user = 999; };" + limited("user", limit("quota", 1)))
        assert daemon.worker().check(user="u{n}", repeat=30)
        orders.append([each["key"] for each in daemon.json("usage", "user")["keys"]])
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1])
