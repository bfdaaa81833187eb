"""Joining a cluster, reaching its Redis, what is kept there, and spending while it is away."""

import re
import shutil
import time

import pytest
from harness import ROOT, eventually, race
from policies import KINDS, admitted, limit, limited, spend, tokens

QUOTA = limited("user", limit("quota", 1000))
CANARY = "sk-canary-5f1c9a7e3b"


def spend_all(workers, expected, user="ann"):
    """Asks until this many are admitted, and then some more. Returns how many were."""
    total = 0

    def ask():
        nonlocal total
        total += sum(admitted(worker, 200, user=user) for worker in workers)
        return total >= expected

    eventually(ask, 15)
    ask()
    return total


def used(host, user="ann"):
    return host.json("usage", "user", user)["limits"][0]["used"]


def documented_rights():
    page = (ROOT / "docs/cluster.md").read_text()
    words = re.search(r'SETUSER slotgate on ">\S+" (.*?)```', page, re.S)[1]
    return " ".join(re.findall(r"[~&+][\w:*]+", words))


def test_the_documented_rights_are_just_those_that_the_code_uses():
    sources = "".join(path.read_text() for path in (ROOT / "daemon/cluster").rglob("*.[cl]*"))
    scripted = {name.lower() for name in re.findall(r"redis\.p?call\('(\w+)'", sources)}
    sent = {"info", "select", "subscribe", "publish", "eval", "evalsha"}
    assert set(re.findall(r"\+(\w+)", documented_rights())) == scripted | sent


def test_the_documented_rights_are_enough(cluster, new_redis):
    redis = new_redis(f"user slotgate on >hunter2 {documented_rights()}", password="admin").start()
    config = (
        limited("user", *(limit(kind, 100) for kind in KINDS)) + 'alerts = ( { at = "50%"; } );'
    )
    cluster.start(
        config, hosts=2, connection=f'redis = "redis://slotgate:hunter2@{redis.address}/2";'
    )
    workers = cluster.workers()
    assert workers[0].acquire(user="bob", then="settle", usage=tokens(1))
    assert 95 <= spend_all(workers, 95) <= 100
    cluster[0].command("block", "user", "bob", "--for", "1h")
    eventually(lambda: workers[1].check(user="bob").result == "blocked")
    for words in (["usage", "user", "ann"], ["report"], ["status"], ["hosts"]):
        assert "hunter2" not in cluster[1].command(*words).stdout
    redis.flush()
    eventually(lambda: workers[0].check(user="eve"))
    cluster[1].stop()
    assert redis.client.acl_log() == []
    assert list(redis.client.info("keyspace")) == ["db2"]
    assert not any("hunter2" in host.log for host in cluster)


@pytest.mark.slow
def test_names_and_databases_keep_clusters_apart(cluster, redis):
    socket = f"unix://{redis.socket}"
    for connection in (f'"{socket}";', f'"{socket}?db=1";', f'"{redis.url}"; name = "other";'):
        cluster.start(QUOTA, hosts=1, connection=f"redis = {connection}")
    cluster.start(QUOTA, hosts=1, connection=f'redis = "{redis.url}";')
    assert [spend_all([worker], 1000) for worker in cluster.workers()[:3]] == [1000] * 3
    assert cluster[3].worker().check(user="ann").result == "quota"


@pytest.mark.slow
def test_with_a_wrong_password_it_starts_and_says_so(cluster, new_redis):
    redis = new_redis(password="right").start()
    (host,) = cluster.start(
        QUOTA, hosts=1, connection=f'redis = "redis://:hunter2@{redis.address}";'
    )
    assert host.worker().check(user="ann").result == "unavailable"
    assert host.worker().check(ip="192.0.2.1")
    time.sleep(1)
    assert 1 <= host.log.count("the login was refused") <= 2
    shown = [host.log, host.get("/healthz").text, host.command("status", status=None).stdout]
    assert "hunter2" not in "".join(shown) + host.get("/metrics").text


@pytest.mark.slow
def test_a_host_that_starts_before_redis_admits_nothing_until_it_is_there(cluster, new_redis):
    cluster.redis = new_redis()
    workers = cluster.start(QUOTA, hosts=2).workers()
    assert race(workers, "check", user="ann", repeat=5) == {"unavailable": 10}
    cluster.redis.start()
    assert spend_all(workers, 1000) == 1000


def test_redis_holds_no_token_and_its_keys_expire_and_share_a_slot(cluster):
    config = limited("token", *(limit(kind, 100) for kind in KINDS), 'quota = "100/day";')
    cluster.redis = redis = cluster.new_redis("appendonly yes", "appendfsync always").start()
    workers = cluster.start(config + 'alerts = ( { at = "1%"; } );', hosts=2).workers()
    with redis.client.pubsub() as listener:
        listener.psubscribe("*")
        assert all(
            worker.acquire(token=CANARY, then="settle", usage=tokens(1)) for worker in workers
        )
        assert workers[0].consume(token=CANARY, usage=tokens(1))
        cluster[0].command("block", "token", CANARY, "--for", "1h")
        eventually(lambda: workers[1].check(token=CANARY).result == "blocked")
        cluster[1].command("usage", "token", CANARY)
        heard = repr(list(iter(listener.get_message, None))).encode()
    written = b"".join(path.read_bytes() for path in redis.folder.rglob("*.aof*"))
    assert b"slotgate:" in written and CANARY.encode() not in written + heard
    keys = redis.client.keys()
    assert len(keys) >= 5 and all(key.startswith(b"slotgate:{default}:") for key in keys)
    assert [key for key in keys if redis.client.ttl(key) == -1] == []


@pytest.mark.parametrize("after_a_reboot", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_single_host_joins_and_keeps_its_usage(cluster, daemon, small_room, after_a_reboot):
    assert admitted(daemon.start(QUOTA).worker(), 600, user="ann") == 600
    daemon.stop()
    if after_a_reboot:
        daemon.remove_segment()
    cluster.start(QUOTA, hosts=1)
    cluster.join(daemon).start()
    assert spend_all([cluster[0].worker()], 400) == 400
    assert daemon.worker().check(user="ann").result == "quota"
    eventually(lambda: [used(host) for host in cluster] == [1000, 1000])


def test_usage_whose_reply_was_lost_is_counted_once(cluster):
    cluster.start(limited("user", limit("quota", "1000 tokens")), hosts=2, proxied=True)
    first, second = cluster.workers()
    for lost in (1, 2, 3):
        cluster[0].proxy.swallow_reply()
        assert first.consume(user="ann", usage=tokens(100))
        eventually(lambda: spend(first, 100, user="ann"))
        eventually(lambda lost=lost: cluster[0].proxy.swallowed == lost)
    eventually(lambda: spend(second, 400, user="ann"))
    assert not spend(first, 1, user="ann") and not spend(second, 1, user="ann")
    eventually(lambda: [used(host) for host in cluster] == [1000, 1000])


@pytest.mark.parametrize("loss", ["flush", pytest.param("rollback", marks=pytest.mark.slow)])
def test_the_spend_of_a_key_that_nobody_is_using_outlives(cluster, loss):
    cluster.start(QUOTA, hosts=2)
    snapshot = cluster.redis.snapshot()
    assert admitted(cluster[0].worker(), 700, user="ann") == 700
    cluster[0].stop()
    cluster[0].reboot()
    cluster.redis.flush() if loss == "flush" else cluster.redis.restore(snapshot)
    assert spend_all([cluster[1].worker()], 300) == 300


def test_without_redis_a_host_spends_what_it_holds_and_is_then_unavailable(cluster):
    cluster.start(limited("user", limit("quota", 20_000)), hosts=2, proxied=True)
    first, second = cluster.workers()
    assert first.check(user="ann")
    cluster[0].proxy.cut()
    results = first.check(user="ann", repeat=20_000).results
    assert set(results) == {"ok", "unavailable"}
    assert first.check(user="bob").result == "unavailable"
    cluster[0].proxy.heal()
    eventually(lambda: second.check(user="ann", requests=19_999 - results["ok"]))
    assert not first.check(user="ann") and not second.check(user="ann")


@pytest.mark.slow
def test_an_overdraft_is_bounded_and_reconciled_once(cluster):
    cluster.start(QUOTA, settings='overdraft = "30%";', proxied=True)
    workers = cluster.workers()
    total = race(workers, "check", user="ann", repeat=10)["ok"]
    cluster[0].proxy.cut()
    total += spend_all(workers[1:], 500)
    assert total <= 1000
    for _ in range(2):
        for host in cluster:
            host.proxy.cut()
        for _ in range(4):
            total += race(workers, "check", user="ann", repeat=100)["ok"]
            time.sleep(0.25)
        assert 1200 <= total <= 1300
        for host in cluster:
            host.proxy.heal()
        eventually(lambda total=total: {used(host) for host in cluster} == {total})
        assert race(workers, "check", user="ann", repeat=5) == {"quota": 15}


@pytest.mark.slow
def test_a_lost_host_keeps_its_loan_until_it_is_dropped(cluster):
    cluster.start(QUOTA, hosts=2)
    lost, left = cluster.workers()
    assert left.check(user="ann")  # so that its `usage` goes by what Redis was told
    assert admitted(lost, 99, user="ann") == 99
    eventually(lambda: used(cluster[1]) == 100)
    assert cluster[1].command("hosts", "drop", "host0", status=None).returncode != 0
    lost.kill()
    cluster[0].kill()
    before = spend_all([left], 1)
    eventually(lambda: "SILENT" in cluster[1].command("hosts", status=None).stdout)
    before += spend_all([left], 0)
    assert before < 900
    cluster[1].command("hosts", "drop", "host0")
    assert before + spend_all([left], 900 - before) == 900


@pytest.mark.parametrize("is_settled", [True, False])
def test_a_first_call_spills_what_other_hosts_have_left_no_room_for(cluster, is_settled):
    cluster.start(
        limited(
            "user", 'quota = "1000 tokens"; when_spent = "overage"; overage_ceiling = "200 tokens";'
        )
    )
    first, second, _ = cluster.workers()
    assert (
        spend(first, 600, user="ann") if is_settled else first.acquire(user="ann", input_tokens=600)
    )
    assert spend(second, 600, user="ann")
    assert second.acquire(user="ann", input_tokens=1).reason == "quota"


@pytest.mark.slow
def test_a_rates_debt_outlives_both_its_daemon_and_redis(cluster):
    host = cluster.start(limited("user", 'rate = "30/h";'))[0]
    worker = host.worker()
    assert admitted(worker, 40, user="ann") == 30
    time.sleep(13)  # the share and its debt go back to Redis
    host.kill()
    cluster.redis.flush()
    host.start()
    eventually(lambda: worker.check(user="bob"))
    assert admitted(worker, 40, user="ann") == 0


def test_a_host_that_stops_gives_back_what_quiet_keys_hold(cluster):
    cluster.start(limited("user", "concurrent = 1;", 'window = "6/hour";', 'rate = "6/hour";'))
    leaving, staying, _ = cluster.workers()
    assert leaving.acquire(user="ann", then="cancel")
    cluster[0].stop()
    assert staying.acquire(user="ann", repeat=6, then="cancel").results == {"ok": 5, "rate": 1}


@pytest.mark.parametrize("kind", ["rate", "window"])
def test_a_call_that_no_share_can_hold_is_too_large(cluster, kind):
    worker = cluster.start(limited("user", f'{kind} = "10K tokens/hour";'))[0].worker()
    assert worker.acquire(user="ann", input_tokens=10_000).reason == "too_large"
    assert worker.acquire(user="ann", input_tokens=9_700)


def test_a_shadow_limit_reports_what_the_cluster_would_refuse(cluster):
    workers = cluster.start(limited("user", 'rate = "3/hour"; shadow = true;')).workers()
    decisions = [workers[turn % 3].check(user="ann") for turn in range(9)]
    assert all(decisions) and [each.shadowed for each in decisions] == [None] * 3 + ["rate"] * 6


@pytest.mark.slow
def test_a_lowered_limit_leaves_no_host_the_seats_that_others_have_open(cluster):
    cluster.start(limited("user", "concurrent = 90;"))
    *others, busy = cluster.workers()
    assert [admitted(worker, 6, "acquire", user="ann") for worker in others] == [6, 6]
    time.sleep(2)  # so that the last host has nearly all of the demand
    assert admitted(busy, 6, "acquire", user="ann") == 6
    for host in cluster:
        host.reload(limited("user", "concurrent = 20;"))
    for _ in range(15):
        admitted(busy, 20, "acquire", user="ann", then="cancel")
        time.sleep(0.1)
    assert admitted(busy, 10, "acquire", user="ann") == 2


@pytest.mark.slow
def test_usage_past_a_quota_calls_in_the_other_hosts_loans(cluster):
    cluster.start(limited("user", 'quota = "10K tokens";'), hosts=2)
    quiet, spender = cluster.workers()
    assert quiet.check(user="ann") and spender.check(user="ann")
    time.sleep(1.5)  # after which a quiet host has nothing to tell Redis
    assert spender.consume(user="ann", usage=tokens(11_000))
    time.sleep(1)
    assert quiet.check(user="ann").reason == "quota"


@pytest.mark.slow
def test_a_copy_of_a_live_hosts_state_borrows_nothing_until_that_host_is_gone(cluster):
    original = cluster.start(QUOTA, hosts=1)[0]
    original.stop()
    copy = cluster.join()
    shutil.copytree(original.state_dir, copy.state_dir)
    original.start()
    worker = copy.start().worker()
    assert "host0 is live with the same ledger" in copy.get("/healthz").text
    assert worker.check(user="ann").reason == "unavailable"
    assert original.worker().check(user="ann")
    original.stop()
    eventually(lambda: worker.check(user="bob"), 15)
