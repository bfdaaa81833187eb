"""Admin changes and cooldowns across the hosts of a cluster."""

import hashlib
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness import eventually
from harness.books import export, repeat_change, tokens, used

CONFIG = """
plans = (
    { name = "pro"; limits = ( { quota = "1000 tokens/month"; when_spent = "credit"; } ); },
    { name = "each"; limits = ( { quota = "100 tokens/month"; each_model = true; } ); },
    { name = "local"; limits = ( { quota = "100 tokens/month"; scope = "host"; } ); }
);
user = { plan = "pro"; };
"""
TOKEN = "sk-canary-0123456789abcdefghijklmnopqrstuv"


def records(host, *words):
    return host.json("overrides", *words)["overrides"]


def record(host, tier, key):
    return next((each for each in records(host, tier) if each["key"] == key), None)


def credit(host, user="ann"):
    return sum(each["remaining"] for each in host.json("usage", "user", user)["credit"])


def limit(host, *words):
    return host.json("usage", *words)["limits"][0]["limit"]


def everywhere(hosts, condition, seconds=10):
    eventually(lambda: all(condition(host) for host in hosts), seconds)


def agreed(hosts):
    """Waits until the hosts list the same records, and returns them."""
    eventually(lambda: all(records(host) == records(hosts[0]) for host in hosts))
    return records(hosts[0])


def at_once(hosts, *words, **options):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda host: host.command(*words, **options), hosts))


def in_redis(redis):
    redis.client.config_set("rdbcompression", "no")
    return redis.snapshot()


def cut_off(host):
    host.proxy.cut()
    eventually(lambda: "Redis" in host.command("topup", "global", "1 requests", status=None).stderr)


@pytest.mark.alone
def test_each_kind_of_change_reaches_every_host_within_a_second(cluster):
    first, second, third = cluster.start(CONFIG)
    worker = third.worker()

    def after(host, words, result, **request):
        assert not host.json(*words)["warning"]
        eventually(lambda: worker.check(**request).result == result, seconds=1)

    after(first, ["block", "user", "ann", "--reason", "fraud"], "blocked", user="ann")
    after(second, ["mode", "shadow", "--for", "1h"], "ok", user="ann")
    after(first, ["mode", "enforce"], "blocked", user="ann")
    after(second, ["unblock", "user", "ann"], "ok", user="ann")
    after(first, ["block", "ip", "10.1.0.0/16"], "blocked", ip="10.1.2.3")
    after(first, ["block", "token", TOKEN, "--literal"], "blocked", token=TOKEN)
    after(second, ["cooldown", "east", "--for", "1h"], "cooldown", channel="east")
    after(first, ["cooldown", "east", "--for", "0"], "ok", channel="east")
    first.command("set", "ip", "--rate", "100/s")
    second.command("allow", "ip", "192.0.2.0/24")
    first.command("set", "token", TOKEN, "--name", "ci", "--user", "bob", "--plan", "each")
    second.command("set", "user", "bob", "--contact", "bob@example.org", "--anchor", "2027-01-20")
    first.command("unset", "user", "bob", "--contact")
    assert len(agreed(cluster)) == 5
    assert not record(third, "user", "bob")["contact"]

    # At first the third host has no tag for the token, and then one of its own.
    first.command("topup", "token", "ci", "50 tokens", "--model", "m")
    eventually(lambda: limit(third, "token", "ci", "--model", "m") == 150, seconds=1)
    assert limit(third, "token", "ci", "--model", "other") == 100
    assert worker.consume(token=TOKEN, model="m", usage=tokens(1))
    assert limit(third, "token", "ci", "--model", "m") == 150

    trail = [(row["host"], row["action"]) for row in third.json("audit", "user", "ann")["changes"]]
    assert trail == [("host0", "block"), ("host1", "unblock")]
    assert "host1" in third.command("audit").stdout
    assert TOKEN.encode() not in in_redis(cluster.redis)
    client = cluster.redis.client
    assert all(client.ttl(key) > 0 for key in client.keys("*:facts*"))


def test_payments_at_one_moment_all_count_and_an_id_counts_once(cluster):
    cluster.start(CONFIG)
    for _ in range(3):
        at_once(cluster, "credit", "user", "ann", "10 tokens")
        at_once(cluster, "topup", "user", "ann", "1 tokens")
    answers = at_once(cluster, "credit", "user", "ann", "500 tokens", "--id", "pay-1", "--json")
    assert sum('"repeated": true' in answer.stdout for answer in answers) == 2
    everywhere(cluster, lambda host: (credit(host), limit(host, "user", "ann")) == (590, 1009))
    other = cluster[2].command("credit", "user", "bob", "500 tokens", "--id", "pay-1", status=None)
    assert "used for another change" in other.stderr

    removals = at_once(cluster, "credit", "user", "ann", "400 tokens", "--remove", status=None)
    assert [removal.returncode for removal in removals].count(0) == 1
    everywhere(cluster, lambda host: credit(host) == 190)

    cluster[0].command("set", "user", "cy", "--plan", "local")
    cluster[0].command("topup", "user", "cy", "5 tokens")
    cluster[0].command("block", "user", "cy")
    everywhere(cluster, lambda host: (record(host, "user", "cy") or {}).get("blocked"))
    assert all(worker.consume(user="cy", usage=tokens(1)) for worker in cluster.workers())
    assert [limit(host, "user", "cy") for host in cluster] == [105, 100, 100]


def test_a_reset_and_a_refund_go_by_what_all_hosts_have_used(cluster):
    first, second, third = cluster.start(CONFIG)
    first.command("credit", "user", "ann", "500 tokens")
    everywhere(cluster, lambda host: credit(host) == 500)
    call = {"user": "ann", "input_tokens": 600, "then": "settle", "usage": tokens(600)}
    assert second.worker().acquire(**call)
    worker = third.worker()
    eventually(lambda: worker.acquire(**call))
    everywhere(cluster, lambda host: (used(host, "user", "ann"), credit(host)) == ([1000], 300))
    refund = first.command("credit", "user", "ann", "301 tokens", "--remove", status=None)
    assert "only 300 tokens" in refund.stderr
    at_once(cluster, "reset", "user", "ann")
    everywhere(cluster, lambda host: used(host, "user", "ann") == [0])
    assert not worker.acquire(user="ann", input_tokens=1301)
    eventually(lambda: worker.acquire(user="ann", input_tokens=1300))


def test_a_cut_off_host_protects_itself_refuses_money_and_catches_up(cluster):
    first, second, third = cluster.start(CONFIG, proxied=True)
    first.command("set", "user", "gone", "--plan", "each")
    agreed(cluster)
    cut_off(third)
    first.command("set", "user", "ann", "--contact", "ann@example.org")
    first.command("unset", "user", "gone")
    first.command("mode", "shadow", "--for", "1h")
    second.command("credit", "user", "ann", "7 tokens")

    assert "in force on this host" in third.command("block", "user", "ann").stdout
    assert third.worker().check(user="ann").result == "blocked"
    third.command("mode", "enforce")
    for words in (["credit", "user", "ann", "1 tokens"], ["reset", "user", "ann"]):
        assert "nothing has changed" in third.command(*words, status=None).stderr
    third.proxy.heal()

    everywhere(cluster, lambda host: credit(host) == 7 and record(host, "user", "ann")["blocked"])
    assert [(each["key"], each["contact"]) for each in agreed(cluster)] == [
        ("ann", "ann@example.org")
    ]
    assert first.worker().check(user="ann").result == "blocked"

    third.proxy.swallow_reply(b":grant:")
    third.command("credit", "user", "ann", "100 tokens", "--id", "pay-2")
    everywhere(cluster, lambda host: credit(host) == 107)
    assert second.json("credit", "user", "ann", "100 tokens", "--id", "pay-2")["repeated"]


def test_forget_clears_every_host_and_leaves_no_name(cluster):
    first, second, third = cluster.start(CONFIG + 'alerts = { at = "50%"; };')
    name = "wilhelmina"
    first.command("credit", "user", name, "9 tokens", "--id", "pay-1")
    first.command("set", "token", TOKEN, "--literal", "--user", name)
    for host in second, third:
        assert host.worker().consume(user=name, usage=tokens(600))
    eventually(lambda: name in first.command("alerts").stdout)
    assert name.encode() in in_redis(cluster.redis)
    third.stop()

    first.command("forget", "user", name, "--id", "erase-1")
    third.start()

    def is_clean(host):
        files = host.state_dir.glob("ledger.db*")
        return not any(name.encode() in path.read_bytes() for path in files)

    everywhere(cluster, is_clean)
    eventually(lambda: name.encode() not in in_redis(cluster.redis))
    assert [each["user"] for each in agreed(cluster)] == [""]
    assert third.json("forget", "user", name, "--id", "erase-1")["repeated"]
    assert second.json("credit", "user", name, "9 tokens", "--id", "pay-1")["repeated"]
    second.command("credit", "user", name, "2 tokens")
    everywhere(cluster, lambda host: credit(host, name) == 2)
    everywhere(cluster, lambda host: used(host, "user", name) == [0])
    worker = third.worker()
    eventually(lambda: worker.acquire(user=name, input_tokens=1002), seconds=2)


def test_a_down_hosts_usage_of_a_forgotten_key_raises_no_alert_until_it_is_used_again(cluster):
    first, second = cluster.start(CONFIG + 'alerts = { at = "50%"; };', hosts=2)
    name, worker = "wilhelmina", first.worker()
    assert second.worker().consume(user=name, usage=tokens(600))
    assert worker.consume(user=name, usage=tokens(1))
    everywhere(cluster, lambda host: name in host.command("alerts").stdout)
    # Redis has the other's usage, once there is no room for this.
    eventually(lambda: worker.acquire(user=name, input_tokens=500, then="cancel").result == "quota")
    second.stop()

    first.command("forget", "user", name)
    time.sleep(2)  # it tells Redis of its cleared count, and hears of the other's
    assert name not in first.command("alerts").stdout
    assert name.encode() not in in_redis(cluster.redis)
    assert worker.consume(user=name, usage=tokens(1))
    eventually(lambda: name in first.command("alerts").stdout)


@pytest.mark.alone
def test_cooldowns_and_blocks_end_together_though_clocks_differ(cluster):
    workers = cluster.start(CONFIG, skews=(5, 0, -5)).workers()
    cluster[0].command("cooldown", "west", "--for", "60s")
    cluster[2].command("block", "user", "ann", "--for", "60s")
    began = time.monotonic()
    assert workers[2].cooldown(channel="east", duration_ms=4000)
    assert workers[0].cooldown(channel="east", duration_ms=1000)

    def error(worker, seconds, **request):
        waited = worker.check(**request).retry_after or 0
        return abs(waited - (seconds - (time.monotonic() - began)))

    everywhere(workers, lambda worker: error(worker, 4, channel="east") < 0.3, seconds=1)
    assert all(error(worker, 60, channel="west") < 1 for worker in workers)
    ends = [record(host, "user", "ann")["blocked_until"] for host in cluster]
    assert [end - ends[1] for end in ends] == [5, 0, -5]


@pytest.mark.slow
def test_a_frozen_redis_does_not_hold_up_a_block(cluster):
    first, second = cluster.start(CONFIG, hosts=2)
    worker = first.worker()
    first.command("credit", "user", "ann", "1 tokens")
    cluster.redis.freeze()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(first.json, "block", "user", "ann")
        eventually(lambda: worker.check(user="ann").result == "blocked", seconds=0.7)
    assert "in force on this host" in answer.result()["warning"]
    cluster.redis.thaw()
    eventually(lambda: (record(second, "user", "ann") or {}).get("blocked"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["flush", "rollback", "eviction"])
def test_redis_is_refilled_and_nothing_is_undone(cluster, fault):
    first, second, third = cluster.start(CONFIG)
    first.command("block", "user", "unblocked")
    first.command("set", "user", "forgotten", "--plan", "each")
    first.command("credit", "user", "ann", "5 tokens")
    agreed(cluster)
    snapshot = cluster.redis.snapshot()
    third.stop()
    second.command("unblock", "user", "unblocked")
    second.command("forget", "user", "forgotten")
    second.command("credit", "user", "ann", "6 tokens")
    expected = agreed([first, second])

    if fault == "flush":
        cluster.redis.flush()
    elif fault == "rollback":
        cluster.redis.restore(snapshot)
    else:
        assert cluster.redis.client.delete(*cluster.redis.client.keys("*:facts:order")) == 1
    third.start()
    newcomer = cluster.join().start()
    everywhere(cluster, lambda host: records(host) == expected and credit(host) == 11)
    eventually(lambda: b"user/forgotten" not in in_redis(cluster.redis))

    cluster.redis.kill()
    newcomer.reboot()
    assert records(newcomer) == expected


@pytest.mark.slow
def test_a_single_host_brings_its_records_each_time_that_it_joins(cluster, daemon, small_room):
    first, _ = cluster.start(CONFIG, hosts=2)
    first.command("credit", "user", "ann", "5 tokens")
    first.command("set", "user", "both", "--plan", "each")
    daemon.start(CONFIG)
    daemon.command("credit", "user", "ann", "20 tokens", "--id", "pay-1")
    daemon.command("set", "user", "both", "--plan", "local", "--contact", "b@example.org")
    daemon.command("topup", "user", "both", "1 tokens")
    daemon.command("set", "user", "cy", "--plan", "each")
    daemon.command("topup", "user", "cy", "3 tokens", "--model", "m")
    daemon.command("block", "ip", "10.0.0.0/8")
    daemon.stop()

    cluster.join(daemon).start()
    everywhere(cluster, lambda host: credit(host) == 25 and record(host, "ip", "10.0.0.0/8"))
    everywhere(cluster, lambda host: limit(host, "user", "cy", "--model", "m") == 103)
    everywhere(cluster, lambda host: record(host, "user", "both")["contact"] == "b@example.org")
    assert {record(host, "user", "both")["plan"] for host in cluster} == {"each"}
    eventually(lambda: "pay-1" in first.command("audit").stdout)
    assert first.json("credit", "user", "ann", "20 tokens", "--id", "pay-1")["repeated"]

    settings = daemon.settings.pop("cluster")
    daemon.restart(CONFIG)
    daemon.command("credit", "user", "ann", "100 tokens")
    daemon.command("unblock", "ip", "10.0.0.0/8")
    daemon.settings["cluster"] = settings
    daemon.restart(CONFIG)
    daemon.restart()
    everywhere(cluster, lambda host: credit(host) == 125 and not records(host, "ip"))


@pytest.mark.slow
def test_hosts_may_number_tiers_differently_or_lack_a_plan(cluster):
    def config(*tiers, plans=CONFIG):
        return plans + "tiers = ( " + ", ".join(f'{{ name = "{tier}"; }}' for tier in tiers) + " );"

    first, second, third = cluster.start(CONFIG)
    with_gold = CONFIG.replace(
        "plans = (", 'plans = ( { name = "gold"; limits = { quota = "7/day"; }; },'
    )
    first.reload(config("team", "org", plans=with_gold))
    second.reload(config("org", "team"))
    first.command("block", "team", "red")
    first.command("set", "user", "ann", "--plan", "gold")
    everywhere(cluster, lambda host: record(host, "user", "ann"))
    worker = second.worker()
    assert worker.check(extras={"team": "red"}).result == "blocked"
    assert worker.check(extras={"org": "red"})

    assert limit(second, "user", "ann") == 1000 and 'no plan "gold"' in second.log
    second.command("block", "user", "ann")
    second.restart()
    second.reload(config("org", "team", plans=with_gold))
    assert limit(second, "user", "ann") == 7
    assert "does not fit" in second.reload(config("org", "team"), status=2).stderr
    third.reload(config("team"))
    assert third.worker().check(extras={"team": "red"}).result == "blocked"


@pytest.mark.slow
def test_a_ban_holds_on_every_host_and_any_can_lift_it(cluster):
    cluster.start(
        """ip = { limits = ( { rate = "2/day"; scope = "host"; } ); };
           abuse = { ban = { after = "5/min"; for = "10min"; }; };"""
    )
    workers = cluster.workers()
    workers[0].check(ip="192.0.2.1", repeat=8)
    everywhere(cluster, lambda host: record(host, "ip", "192.0.2.1"))
    assert workers[1].check(ip="192.0.2.1").result == "blocked"
    cluster[2].command("unblock", "ip", "192.0.2.1")
    eventually(lambda: workers[1].check(ip="192.0.2.1"), seconds=1)


@pytest.mark.slow
def test_a_forget_waits_on_a_host_where_the_key_has_an_open_lease(cluster):
    first, second = cluster.start(CONFIG, hosts=2)
    worker = second.worker()
    first.command("set", "user", "ann", "--plan", "local")
    agreed(cluster)
    lease = worker.acquire(user="ann", input_tokens=5)
    first.command("forget", "user", "ann")
    eventually(lambda: not records(second))
    second.restart()
    assert worker.settle(lease, usage=tokens(5))
    eventually(lambda: [row["user"] for row in export(second, "--local")] == ["forgotten-1"])


@pytest.mark.slow
def test_many_records_are_shared_without_holding_up_the_loop(cluster, daemon, small_room):
    count = 100_000
    daemon.start(CONFIG)
    names = (hashlib.md5(b"%d" % number).hexdigest() for number in range(count - 1))
    repeat_change(daemon, ["block", "user", "ann"], (f"user:{name}" for name in names))
    (other,) = cluster.start(CONFIG, hosts=1)
    cluster.join(daemon).start()

    def stored():
        with closing(sqlite3.connect(other.state_dir / "ledger.db")) as ledger:
            return ledger.execute("SELECT count(*) FROM overrides").fetchone()[0]

    began, waits = time.monotonic(), []
    while stored() < count:
        for host in list(cluster) * 20:
            asked = time.monotonic()
            host.get("/healthz")
            waits.append(time.monotonic() - asked)
            time.sleep(0.002)
        assert time.monotonic() - began < 120
    print(f"{time.monotonic() - began:.1f} s; the longest wait {max(waits) * 1000:.0f} ms;")
    print(cluster.redis.client.info()["used_memory_human"], "in Redis")
    assert max(waits) < 0.25
    assert other.worker().check(user="ann").result == "blocked"
