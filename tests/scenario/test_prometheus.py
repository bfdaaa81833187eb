"""The files in etc/prometheus and etc/grafana, with a real Prometheus."""

import json
import re
import shutil
from datetime import datetime, timedelta, timezone
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from harness import ROOT, eventually
from harness.programs import free_port, promtool

FILES = ROOT / "etc/prometheus"

CONFIG = """
    token = { limits = ( { rate = "50/s"; } ); keys = ( { key = "sk-ci"; name = "ci"; } ); };
    ip = { limits = ( { rate = "5/s"; shadow = true; } ); };
    user = { limits = ( { quota = "1M tokens/day"; from = "%s"; } ); };
"""
CALL = {"ip": "192.0.2.1", "token": "sk-ci", "user": "ann", "channel": "main", "model": "large"}
USAGE = {"input_tokens": 30, "output_tokens": 10, "cost_nanodollars": 5000}


def start_prometheus(daemon):
    """With the shipped config, but for the port and the pace. Returns a way to call its API."""
    folder, address = daemon.folder / "prometheus", f"127.0.0.1:{free_port()}"
    config = shutil.copytree(FILES, folder) / "prometheus.yml"
    config.write_text(config.read_text().replace("9477", str(daemon.port)).replace("15s", "250ms"))
    options = [f"--web.listen-address={address}", f"--storage.tsdb.path={folder}/data"]
    daemon.spawn(["prometheus", f"--config.file={config}", *options], "prometheus")

    def ask(path, **fields):
        url = f"http://{address}/api/v1/{path}?{urlencode(fields)}"
        with build_opener(ProxyHandler({})).open(url) as reply:
            return json.load(reply)["data"]

    eventually(lambda: "ready to receive" in (daemon.folder / "prometheus.log").read_text(), 30)
    return ask


def dashboard_queries():
    panels = json.loads((ROOT / "etc/grafana/slotgate.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    return [q.replace("$instance", ".*").replace("$__rate_interval", "1m") for q in queries]


def test_every_rule_passes_its_test_and_names_metrics_that_exist(daemon):
    promtool("test", "rules", FILES / "rules_test.yml")
    rules, tests = (FILES / "rules.yml").read_text(), (FILES / "rules_test.yml").read_text()
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"alertname: (\w+)", tests))
    served = re.findall(r"^# HELP (\w+)", daemon.start().get("/metrics").text, re.MULTILINE)
    assert set(re.findall(r"slotgate_(?!cluster_)\w+", rules)) <= set(served)


def test_prometheus_scrapes_under_load_and_every_dashboard_query_has_data(daemon):
    began = datetime.now(timezone.utc) - timedelta(hours=6)
    daemon.start(CONFIG % began.strftime("%Y-%m-%d %H:%M"), clock=began)
    worker = daemon.worker()
    # A forecast needs a history, so the day's use so far is played through.
    for hour in range(7):
        daemon.clock.set(began + timedelta(hours=hour))
        assert worker.consume(user="ann", usage={"input_tokens": 70_000})
        daemon.get("/healthz")
    assert worker.acquire(**CALL)
    ask = start_prometheus(daemon)

    def under_load(condition):
        worker.acquire(**CALL, then="settle", usage=USAGE, for_ms=200)
        return condition()

    def empty_queries():
        return [query for query in dashboard_queries() if not ask("query", query=query)["result"]]

    enough = "count_over_time(up[1m]) >= 5"
    eventually(lambda: under_load(lambda: ask("query", query=enough)["result"]), 60)
    assert len(dashboard_queries()) > 20
    eventually(lambda: under_load(lambda: empty_queries() == []), 20)
    assert [target["health"] for target in ask("targets")["activeTargets"]] == ["up"]
    assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}
    promtool("check", "metrics", text=daemon.get("/metrics").text)
