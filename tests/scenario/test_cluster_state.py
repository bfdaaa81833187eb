"""How a cluster's state shows: status, hosts, /healthz, metrics, the log and alerts."""

import re
import time

import pytest
from harness import ROOT, eventually
from harness.books import booked, tokens
from harness.programs import promtool
from test_cluster_books import CONFIG, is_whole, start


def state(host):
    return host.json("status")["cluster"]


def alerts(host):
    raised = host.json("alerts")["alerts"]
    return [(each["severity"], each["summary"]) for each in raised if each["kind"] == "cluster"]


def test_hosts_whose_configs_differ_say_so(cluster):
    start(cluster)
    hosts = cluster[0].json("hosts")["hosts"]
    shown = [(h["name"], h["self"], h["live"], h["config_differs"]) for h in hosts]
    assert shown == [(f"host{n}", n == 0, True, False) for n in range(3)]
    assert "is live" in cluster[0].command("hosts", "drop", "host1", status=2).stderr
    assert "no host" in cluster[0].command("hosts", "drop", "host9", status=2).stderr
    assert "hosts drop HOST" in cluster[0].command("hosts", "host1", status=2).stderr
    assert cluster[0].get("/healthz/cluster").text == "ok\n"

    page, manual = cluster[0].get("/metrics").text, (ROOT / "docs/cluster.md").read_text()
    served = re.findall(r"^# HELP (slotgate_cluster_\w+) (.*)", page, re.MULTILINE)
    assert re.findall(r"^\| `(slotgate_cluster_\w+)` \|.*\| (.*) \|$", manual, re.M) == served
    rules = (ROOT / "etc/prometheus/rules.yml").read_text()
    assert set(re.findall(r"slotgate_cluster_\w+", rules)) <= set(dict(served))
    promtool("check", "metrics", text=page)

    cluster[2].reload(CONFIG.replace("$0.37", "$0.38"))
    eventually(lambda: "config differs from this host's on host2" in cluster[0].log)
    assert re.search(r"CONFIG DIFFERS +host2", cluster[0].command("status").stdout)
    assert re.search(r"host2 .* DIFFERS", cluster[0].command("hosts").stdout)
    assert cluster[0].metrics()["slotgate_cluster_differing_hosts"] == 1
    assert state(cluster[2])["differing"] == ["host0", "host1"]
    cluster[2].reload("# the same again\n" + CONFIG)
    eventually(lambda: state(cluster[0])["differing"] == [])


@pytest.mark.slow
def test_a_host_that_is_cut_off_shows_it_and_stays_healthy(cluster):
    start(cluster, proxied=True)
    host = cluster[1]
    host.proxy.cut()
    eventually(lambda: state(host)["state"] == "cut_off")
    assert "CUT OFF from Redis" in host.command("status").stdout
    assert host.metrics()['slotgate_cluster_state{state="cut_off"}'] == 1
    for path, status in (("/healthz", 200), ("/healthz/cluster", 503)):
        reply = host.get(path)
        assert (reply.status, reply.text[:28]) == (status, "degraded: cut off from Redis")
    [(severity, summary)] = eventually(lambda: alerts(host), 10)
    assert severity == "critical" and summary.startswith("Host host1 is cut off from Redis: ")
    eventually(lambda: state(cluster[0])["silent"] == ["host1"], 10)

    host.proxy.heal()
    eventually(lambda: alerts(host)[1:] == [("info", "Host host1 reaches Redis again")], 10)
    eventually(lambda: host.get("/healthz").text == "ok\n")


@pytest.mark.slow
def test_a_rebuild_waits_for_a_host_until_it_is_dropped(cluster):
    for worker in start(cluster):
        assert worker.consume(user="ann", usage=tokens(5))
    cluster[2].kill()
    cluster.redis.flush()
    left = cluster[:2]
    eventually(lambda: all(state(host)["awaited"] == ["host2"] for host in left), 10)
    assert "waiting for host2" in left[0].get("/healthz").text
    assert left[0].metrics()["slotgate_cluster_awaited_hosts"] == 1
    eventually(lambda: any("report from host2" in str(alerts(host)) for host in left), 10)

    dropped = left[0].command("hosts", "drop", "host2", "--reason", "scaled in")
    assert dropped.stdout.startswith("Dropped host2")
    [entry] = left[0].json("audit")["changes"]
    assert (entry["action"], entry["reason"]) == ("drop_host", "scaled in")
    eventually(lambda: all(state(host)["state"] == "healthy" for host in left), 10)
    eventually(lambda: any("Redis is rebuilt" in str(alerts(host)) for host in left))
    assert sum(host.metrics()['slotgate_alerts_total{kind="cluster"}'] for host in left) == 2

    # Its usage is gone from reports for good, which even a host that joins later must say.
    late = cluster.join().start()
    eventually(lambda: is_whole(late))
    left[0].restart()
    for host in (left[0], late):
        [lack] = host.json("report", status=3)["cluster"]["missing"]
        assert lack["host"] == "host2" and lack["why"].startswith("was dropped at 20")
    assert booked(late, "--from", time.strftime("%F %T", time.gmtime(time.time() + 2)))[0] == 0
