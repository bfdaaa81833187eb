"""Alerts across the hosts of a cluster."""

import time

import pytest
from harness import eventually
from harness.books import tokens, used
from harness.receivers import Webhook

RAISED = 'slotgate_alerts_total{kind="period_report"}'


@pytest.fixture
def webhook():
    receiver = Webhook().start()
    yield receiver
    receiver.stop()


def config(webhook, more=""):
    return f"""
        user = {{ limits = ( {{ quota = "1000 tokens/month"; }} ); }};
        pool = {{ limits = ( {{ quota = "1000 tokens/month"; scope = "host"; }} ); }};
        token = {{ keys = ( {{ key = "sk-pooled"; pool = "red"; }} ); }};
        alerts = ( {{ at = "80%"; }}, {{ webhook = "{webhook.url}"; }} ); {more}"""


def shown(host, kind="threshold"):
    return [each for each in host.json("alerts")["alerts"] if each["kind"] == kind]


def sent(webhook, kind="threshold"):
    return [post.alert for post in webhook.received if post.alert["kind"] == kind]


def drain(cluster, webhook):
    """Each host's alerts go out, and round, in order, so all that came before these have."""
    tests = len(sent(webhook, "test")) + len(cluster)
    for host in cluster:
        host.command("test-alert")
    eventually(lambda: len(sent(webhook, "test")) == tests)
    eventually(lambda: all(len(shown(host, "test")) == tests for host in cluster))


def spend(host, **request):
    assert host.worker().consume(**request, usage=tokens(850))


def test_an_alert_that_every_host_raises_is_sent_once_and_shown_on_all(cluster, webhook):
    cluster.start(config(webhook))
    for host in cluster:
        spend(host, user="ann")
    drain(cluster, webhook)
    (alert,) = sent(webhook)
    assert alert["summary"] == "user ann has reached 80% of its quota of 1000 tokens/month"
    assert [[each["id"] for each in shown(host)] for host in cluster] == [[alert["id"]]] * 3
    assert sum("(threshold)" in host.log for host in cluster) == 1

    for host in cluster[:2]:
        spend(host, token="sk-pooled")
    drain(cluster, webhook)
    assert sorted((each["host"], each["summary"][-13:]) for each in sent(webhook)[1:]) == [
        ("host0", "on host host0"),
        ("host1", "on host host1"),
    ]
    cluster[2].restart()
    drain(cluster, webhook)
    assert len(sent(webhook)) == len(shown(cluster[2])) == 3


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut", "lost reply", "killed"])
def test_an_alert_is_not_lost_with_its_claim(cluster, webhook, fault):
    first, second = cluster.start(config(webhook), hosts=2, proxied=True)
    first.command("test-alert")
    eventually(lambda: shown(second, "test"))
    if fault == "cut":
        first.proxy.cut()
    elif fault == "lost reply":
        first.proxy.swallow_reply(b"has reached")
    else:
        first.proxy.black_hole()
    spend(first, user="ann")
    if fault == "killed":
        eventually(lambda: b"has reached" in (first.state_dir / "ledger.db-wal").read_bytes())
        first.kill()
        assert not sent(webhook)
        first.proxy.heal()
        first.start()
    (alert,) = eventually(lambda: sent(webhook))
    first.proxy.heal()
    if fault != "killed":
        assert [each["id"] for each in eventually(lambda: shown(second))] == [alert["id"]]
        spend(second, user="ann")
        drain(cluster, webhook)
        assert len(sent(webhook)) == 1


@pytest.mark.slow
def test_attack_mode_begins_and_ends_on_every_host_with_one_alert_each(cluster, webhook):
    attack = """ip = { limits = ( { rate = "20/day"; scope = "host"; } ); };
        abuse = { attack = { after = "100/min"; ip_limits = "25%"; for = "5min"; }; };"""
    cluster.start(config(webhook, attack))
    cluster[0].worker().check(ip="{ip}", repeat=110)
    eventually(lambda: all(host.json("status")["attack_until"] for host in cluster))
    assert cluster[1].worker().check(ip="192.0.2.1", repeat=20).results["ok"] == 5
    eventually(lambda: all(shown(host, "attack") for host in cluster))
    cluster[2].command("mode", "enforce")
    eventually(lambda: not any(host.json("status")["attack_until"] for host in cluster))
    eventually(lambda: len(sent(webhook, "attack")) > 1)
    drain(cluster, webhook)
    assert [each["severity"] for each in sent(webhook, "attack")] == ["critical", "info"]


@pytest.mark.slow
def test_a_period_is_reported_once_with_all_hosts_usage(cluster, webhook):
    before_midnight = 86400 - time.time() % 86400 - 600
    cluster.start(
        f"""user = {{ limits = ( {{ quota = "1000 tokens/day"; }} ); }};
            alerts = {{ on = "period_report"; webhook = "{webhook.url}"; }};""",
        skews=[before_midnight] * 3,
    )
    for host, amount in zip(cluster, (100, 20, 3)):
        assert host.worker().consume(user="ann", usage=tokens(amount))
    eventually(lambda: all(used(host, "user", "ann") == [123] for host in cluster))
    for host in cluster:
        host.clock.advance(900)
    eventually(lambda: all(host.metrics()[RAISED] for host in cluster))
    drain(cluster, webhook)
    (report,) = sent(webhook, "period_report")
    assert report["summary"].startswith("user ann used 123 tokens of its quota")
