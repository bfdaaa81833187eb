"""/metrics and /healthz of a real daemon."""

import hashlib
import re
import signal
import socket
import sqlite3
import time
from contextlib import closing

import pytest
from harness import ROOT, eventually
from harness.programs import promtool

HOT = "slotgate_hot_key_requests_per_second"
HOT_REJECTED = "slotgate_hot_key_rejections_per_second"


def hot_keys(daemon, tier, metric=HOT):
    """The keys as their labels are written, with their rates."""
    prefix = f'{metric}{{tier="{tier}",key="'
    series = daemon.metrics().items()
    return {name[len(prefix) : -2]: rate for name, rate in series if name.startswith(prefix)}


def check_quietly(worker, **request):
    """Only a quiet worker samples every decision."""
    time.sleep(0.025)
    return worker.check(**request)


def test_decisions_are_counted_by_tier_and_reason_also_while_the_daemon_is_down(daemon):
    daemon.start("""
        ip = { deny = [ "192.0.2.9" ]; };
        user = { limits = ( { rate = "3/day"; } ); };
        channel = { limits = ( { quota = "2/month"; shadow = true; } ); };
    """)
    worker = daemon.worker()
    worker.check(user="ann", repeat=10)
    worker.check(channel="openai", repeat=6)
    daemon.kill()
    worker.check(ip="192.0.2.9", repeat=2)
    counts = daemon.start().metrics().items()
    assert {name: n for name, n in counts if n and re.search("(deci|rejec).ions_total", name)} == {
        'slotgate_decisions_total{outcome="admitted"}': 9,
        'slotgate_decisions_total{outcome="rejected"}': 9,
        'slotgate_rejections_total{tier="user",reason="rate"}': 7,
        'slotgate_rejections_total{tier="ip",reason="blocked"}': 2,
        'slotgate_shadow_rejections_total{tier="channel",reason="quota"}': 4,
    }


def test_hot_tokens_show_by_name_or_digest_and_never_by_text(daemon):
    daemon.start("""
        token = { limits = ( { rate = "1/day"; } );
                  keys = ( { key = "sk-canary-listed"; name = "ci"; limits = (); } ); };
    """)
    worker = daemon.worker()
    for _ in range(6):
        check_quietly(worker, token="sk-canary-listed", ip="2001:db8::1")
        check_quietly(worker, token="sk-canary-other", ip="::ffff:1.2.3.4")
    digest = hashlib.sha256(b"sk-canary-other").hexdigest()[:12]
    six_lately = pytest.approx(6 / 5, rel=0.2)
    assert hot_keys(daemon, "token") == {"ci": six_lately, digest: six_lately}
    assert set(hot_keys(daemon, "ip")) == {"2001:db8::/64", "1.2.3.4"}
    assert set(hot_keys(daemon, "token", HOT_REJECTED)) == {digest}
    assert set(hot_keys(daemon, "token", "slotgate_listed_key_requests_per_second")) == {"ci"}
    assert "canary" not in daemon.get("/metrics").text


def test_awkward_keys_stay_valid_and_distinct(daemon):
    labels = {
        b'a"} 1\nforged 2': r"a\"} 1\nforged 2",
        b"back\\n": r"back\\n",
        b"\xff": "%FF",
        b"\xfe": "%FE",
        b"%FF": "%25FF",
        b"zero\0byte": "zero%00byte",
        b"": "",
        "名前".encode(): "名前",
        ("x" + "é" * 40).encode(): "x" + "é" * 39 + "%C3",
    }
    worker = daemon.start('user = { limits = ( { rate = "9/day"; } ); };').worker()
    for key in labels:
        assert check_quietly(worker, user=key)
    assert set(hot_keys(daemon, "user")) == set(labels.values())
    reply = daemon.get("/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    promtool("check", "metrics", text=reply.text)


def test_a_flood_of_keys_leaves_the_series_bounded_and_the_hot_key_on_top(daemon):
    daemon.start('ip = { limits = ( { rate = "1/day"; } ); }; capacity = { ip = "1K"; };')
    quiet, worker = len(daemon.metrics()), daemon.worker()
    for first in range(0, 100_000, 10_000):
        keys = {"ip": "{ip}", "token": "sk-{n}", "user": 'a"\n{n}', "model": "model-{n}"}
        worker.check(**keys, first=first, repeat=10_000)
        worker.check(user="hot", repeat=5000)
    rates, metrics = hot_keys(daemon, "user"), daemon.metrics()
    assert max(rates, key=rates.get) == "hot"
    assert len(metrics) <= quiet + 2 * 3 * 10
    assert metrics['slotgate_rejections_total{tier="ip",reason="full"}'] > 0
    eventually(lambda: daemon.metrics()['slotgate_keys{tier="ip"}'] >= 1000)
    promtool("check", "metrics", text=daemon.get("/metrics").text)


def reaches(daemon, expected, seconds=10):
    eventually(lambda: expected.items() <= daemon.metrics().items(), seconds)


def test_leases_workers_and_bookings(daemon):
    daemon.start('user = { limits = ( { concurrent = 5; }, { quota = "1M tokens"; } ); };')
    steady, doomed = daemon.workers(2)
    lease = steady.acquire(user="ann")
    assert doomed.acquire(user="ann", input_tokens=7, output_tokens=3)
    reaches(daemon, {'slotgate_leases{state="open"}': 2, "slotgate_workers": 2})
    steady.settle(lease, usage={"input_tokens": 100, "output_tokens": 20, "cost_nanodollars": 1500})
    doomed.kill()
    expected = {
        'slotgate_leases{state="open"}': 0,
        'slotgate_leases{state="unbooked"}': 0,
        'slotgate_leases_lost_total{cause="worker_died"}': 1,
        'slotgate_booked_items_total{usage="reported"}': 1,
        'slotgate_booked_items_total{usage="estimated"}': 1,
        'slotgate_booked_tokens_total{direction="input"}': 107,
        'slotgate_booked_tokens_total{direction="output"}': 23,
        "slotgate_booked_dollars_total": 0.0000015,
        "slotgate_workers": 1,
    }
    reaches(daemon, expected)


def series(daemon, prefix):
    served = daemon.metrics().items()
    return {name[len(prefix) :]: n for name, n in served if name.startswith(prefix)}


def test_tokens_cost_and_open_leases_by_model_and_channel(daemon):
    worker = daemon.start().worker()
    usage = {"input_tokens": 100, "output_tokens": 20, "cost_nanodollars": 250_000_000}
    worker.acquire(user="ann", model="large", channel="main", repeat=3)
    worker.acquire(user="ann", model="small", channel="main")
    worker.acquire(user="ann", model="large", channel="main", then="settle", usage=usage, repeat=2)
    for _ in range(2):
        worker.consume(user="ann", model="small", id="once", usage=usage)
    reaches(daemon, {"slotgate_booked_dollars_total": 0.75})
    assert series(daemon, "slotgate_model_open_leases") == {
        '{model="large"}': 3,
        '{model="small"}': 1,
    }
    assert series(daemon, "slotgate_channel_open_leases") == {'{channel="main"}': 4}
    assert series(daemon, "slotgate_model_dollars_total") == {
        '{model="large"}': 0.5,
        '{model="small"}': 0.25,
        '{model="(other)"}': 0,
    }
    tokens = series(daemon, "slotgate_channel_tokens_total")
    assert tokens['{channel="main",direction="input"}'] == 200
    assert tokens['{channel="",direction="output"}'] == 20


def test_a_flood_of_models_and_quotas_leaves_room_for_priced_and_listed_ones(daemon):
    daemon.start("""
        capacity = { user = "110K"; leases = "110K"; };
        user = { limits = ( { quota = "1000 tokens"; } ); keys = ( { key = "listed"; } ); };
    """)
    worker, booked = daemon.worker(), 0
    assert worker.consume(user="listed", usage={"input_tokens": 1})
    assert worker.consume(user=b"\xff", model=b"\xff", usage={"input_tokens": 900})
    worker.consume(user="last", model="made-up-{n}", usage={"input_tokens": 1}, repeat=60)
    assert worker.consume(user="last", model="real", usage={"cost_nanodollars": 10**9})
    while booked < 100_000:
        names = dict.fromkeys(["user", "model"], 'a"\n{n}')
        flood = {"input_tokens": 1, "output_tokens": 1, "then": "abandon", "repeat": 10_000}
        booked += worker.acquire(**names, **flood, first=booked).results.get("ok", 0)
    reaches(daemon, {'slotgate_booked_tokens_total{direction="output"}': booked}, 60)

    tokens = series(daemon, "slotgate_model_tokens_total")
    assert sum(tokens.values()) == 2 * booked + 961 and len(tokens) == 2 * 52
    assert series(daemon, "slotgate_model_dollars_total")['{model="real"}'] == 1
    quotas = series(daemon, 'slotgate_quota_used_ratio{tier="user",key=')
    assert quotas.pop('"%FF",quota="lifetime",unit="tokens",model=""}') == 0.9
    assert quotas.pop('"listed",quota="lifetime",unit="tokens",model=""}') == 0.001
    assert list(quotas.values()) == [0.06] + [0.002] * 18
    assert daemon.metrics()["slotgate_quota_histories"] <= 16384
    promtool("check", "metrics", text=daemon.get("/metrics").text)


def test_reloads_and_shadow_mode(daemon):
    def reloads(success, failure, last):
        return {
            'slotgate_config_reloads_total{result="success"}': success,
            'slotgate_config_reloads_total{result="failure"}': failure,
            "slotgate_config_last_reload_successful": last,
        }

    daemon.start().reload("misspelt = 1;", status=2)
    reaches(daemon, {**reloads(0, 1, 0), "slotgate_shadow_mode": 0})
    daemon.configure().process.send_signal(signal.SIGHUP)
    reaches(daemon, reloads(1, 1, 1))
    daemon.command("mode", "shadow", "--for", "15m")
    reaches(daemon, {"slotgate_shadow_mode": 1})


def test_health_gives_the_cause_while_the_ledger_cannot_write(daemon):
    worker = daemon.start('user = { limits = ( { quota = "1M tokens"; } ); };').worker()
    assert daemon.get("/healthz")[::2] == (200, "ok\n")
    [ledger] = daemon.state_dir.glob("*-wal")
    with closing(sqlite3.connect(str(ledger).removesuffix("-wal"))) as other:
        other.execute("BEGIN IMMEDIATE")
        assert worker.acquire(user="ann", then="settle", usage={"input_tokens": 5})
        eventually(lambda: daemon.get("/healthz").status == 503, 20)
        assert re.fullmatch(r"the ledger is failing: .+\n", daemon.get("/healthz").text)
        metrics = daemon.metrics()
        assert metrics["slotgate_ledger_healthy"] == 0 < metrics["slotgate_ledger_lag_seconds"]
    reaches(daemon, {'slotgate_booked_tokens_total{direction="input"}': 5})
    eventually(lambda: daemon.get("/healthz").status == 200)


def test_a_port_in_use_stops_the_daemon_with_advice(daemon):
    with socket.create_server(("127.0.0.1", daemon.port)):
        failed = daemon.configure().run("slotgated", "-c", daemon.config, status=None)
    assert failed.returncode > 0
    assert f"port {daemon.port}: Address already in use; set http.listen" in failed.stderr


def test_the_manual_matches_what_is_served(daemon):
    manual = (ROOT / "docs/metrics.md").read_text()
    served = re.findall(r"^# HELP (\w+) (.*)", daemon.start().get("/metrics").text, re.MULTILINE)
    assert re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", manual, re.MULTILINE) == served
    assert set(re.findall(r"slotgate_\w+", manual)) == set(dict(served))
