"""The middleware under real gunicorn and uvicorn, and the example gateway."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import quote

import pytest
from harness import eventually
from harness.books import booked, export, tokens
from harness.php import TWO_CREDENTIALS
from harness.python import example_site, gunicorn_site, uvicorn_site

CONFIG = """
plans = ( { name = "once"; limits = ( { rate = "1/day"; } ); },
          { name = "paced"; limits = ( { rate = "1/200ms"; } ); },
          { name = "budget"; limits = ( { quota = "$1"; } ); } );
user = { limits = ( { concurrent = 1; }, { quota = "1M tokens"; } ); };
"""
ANN = {"user": "ann", "input_tokens": 100, "output_tokens": 50}
SITES = {"wsgi": partial(gunicorn_site, workers=1), "asgi": uvicorn_site}
either_site = pytest.mark.parametrize("serve", SITES.values(), ids=SITES)


def fetch(site, headers=None, **script):
    return site.fetch("/", json.dumps(script), headers)


def begin_stream(site, **script):
    """Returns the connection, the reply, and the process that serves it."""
    connection = site.send("/", json.dumps(script))
    reply = connection.getresponse()
    return connection, reply, json.loads(reply.readline())["pid"]


def next_item(daemon, seen):
    """The next line item's tokens, and whether they are an estimate."""
    item = eventually(lambda: [i for i in export(daemon) if i["item"] not in seen])[0]
    seen.add(item["item"])
    return item["input_tokens"] + item["output_tokens"], item["estimated"]


def server_log(daemon):
    return (daemon.folder / "server.log").read_text()


def test_servers_under_wrk_share_one_limit_exactly(daemon):
    daemon.start('user = { limits = ( { rate = "300/300d"; } ); };')
    path = "/?" + quote(json.dumps({"acquire": {"user": "ann"}}))
    with ExitStack() as stack:
        servers = [
            gunicorn_site(daemon),
            gunicorn_site(daemon, preload=True),
            uvicorn_site(daemon, 2),
        ]
        sites = [stack.enter_context(server) for server in servers]
        assert [site.fetch(path).status for site in sites] == [200] * 3
        command = ["wrk", "-t1", "-c8", "-d2s", "--timeout", "10s"]
        runs = [
            daemon.spawn([*command, s.url + path], stdout=subprocess.PIPE, text=True) for s in sites
        ]
        reports = [run.communicate()[0] for run in runs]
    answered = sum(int(re.search(r"(\d+) requests in", report)[1]) for report in reports)
    refused = sum(int(re.search(r"3xx responses: (\d+)", report)[1]) for report in reports)
    assert 3 + answered - refused == 300
    assert "Traceback" not in server_log(daemon)


@either_site
def test_keys_answers_and_books(daemon, serve):
    daemon.start(CONFIG + 'token = { plan = "once"; };')
    following = partial(next_item, daemon, set())
    with serve(daemon, max_body_bytes=300) as site:
        reply = fetch(site, acquire=ANN, settle={"prompt_tokens": 4, "completion_tokens": 5})
        assert (reply.status, reply.headers["X-Quota-Remaining"]) == (200, "999850")
        assert following() == (9, False)
        for script, status, item in [
            ({}, 200, (150, True)),
            ({"status": 502}, 502, (0, False)),
            ({"status": 502, "update": tokens(3)}, 502, (3, True)),
            ({"fail": 0}, 500, (0, False)),
            ({"fail": 0, "pause": 0}, 500, (0, False)),
        ]:
            assert (fetch(site, acquire=ANN, **script).status, following()) == (status, item)
        with closing(begin_stream(site, acquire=ANN, parts=2, fail=1, pause=0)[0]):
            assert following() == (150, True)

        assert fetch(site, {"Authorization": "Bearer sk-1"}).status == 200
        reply = fetch(site, {"x-api-key": "sk-1"})
        assert (reply.status, reply.headers["X-RateLimit-Remaining"]) == (429, "0")
        assert 86000 < int(reply.headers["Retry-After"]) <= 86400
        assert json.loads(reply.text)["error"]["code"] == "rate_limit_exceeded"
        assert not json.loads(fetch(site, {"x-api-key": "sk-1"}, acquire=None).text)["leased"]

        assert [site.status_with("/", *headers) for headers in TWO_CREDENTIALS] == [400] * 4
        assert fetch(site, {"x-api-key": "sk-2"}, stranger=True).status == 401
        assert fetch(site, {"x-api-key": "sk-2"}, padding="x" * 300).status == 413
        assert fetch(site, {"x-api-key": "sk-2"}).status == 200
        waiting = {"user": "bob", "user_plan": "paced", "wait": 5}
        assert [fetch(site, acquire=waiting).status for _ in range(2)] == [200, 200]


@either_site
@pytest.mark.parametrize("proxies", [[], ["127.0.0.0/8", "10.0.0.1"]], ids=["direct", "proxied"])
def test_forwarded_addresses_count_only_from_listed_proxies(daemon, serve, proxies):
    daemon.start('ip = { limits = ( { rate = "1/day"; } ); };')
    with serve(daemon, trusted_proxies=proxies) as site:

        def status(*values):
            return site.status_with("/", *(("X-Forwarded-For", value) for value in values))

        assert status("192.0.2.1") == 200
        assert status("198.51.100.1, 192.0.2.1:80", "10.0.0.1") == 429
        assert status("192.0.2.1", "192.0.2.2") == (200 if proxies else 429)


@either_site
def test_a_stream_is_renewed_and_a_hang_up_frees_its_seat(daemon, serve):
    worker, following = daemon.start(CONFIG).worker(), partial(next_item, daemon, set())
    with serve(daemon) as site:
        script = {"parts": 16, "pause": 0.05, "settle": tokens(9)}
        connection, reply, _ = begin_stream(site, acquire={**ANN, "ttl": 0.4}, **script)
        time.sleep(0.6)
        assert worker.check(user="ann").reason == "concurrency"
        assert len(reply.readlines()) == 15 and following() == (9, False)
        connection.close()

        # Only an ASGI server tells of a hang-up while the application is silent.
        for pause in [0.02, 60] if serve is uvicorn_site else [0.02]:
            script = {"parts": 10_000, "pause": pause, "update": tokens(7)}
            connection, reply, _ = begin_stream(site, acquire=ANN, **script)
            assert not worker.check(user="ann")
            reply.close()
            connection.close()
            eventually(lambda: worker.check(user="ann"), 1)
            assert following() == (7, True)
    assert "Traceback" not in server_log(daemon)


@pytest.mark.parametrize("preload", [False, True])
def test_a_killed_gunicorn_worker_frees_its_seat(daemon, preload):
    worker = daemon.start(CONFIG).worker()
    with gunicorn_site(daemon, workers=1, preload=preload) as site:
        connection, _, pid = begin_stream(site, acquire=ANN, pause=60, update=tokens(7))
        assert not worker.check(user="ann")
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: worker.check(user="ann"), 1)
        connection.close()
        assert fetch(site, acquire=ANN, settle=tokens(2)).status == 200
    eventually(lambda: booked(daemon, "--by", "user")[1] == 9)
    quota = daemon.json("usage", "user", "ann")["limits"][1]
    assert (quota["used"], quota["held"]) == (9, 0)


@either_site
@pytest.mark.parametrize("fail_open", [False, True], ids=["closed", "open"])
def test_with_no_segment_it_says_why_once_and_recovers(daemon, serve, fail_open):
    with serve(daemon, fail_open=fail_open) as site:
        replies = [fetch(site, acquire=ANN) for _ in range(5)]
        assert [reply.status for reply in replies] == [200 if fail_open else 503] * 5
        assert ('"leased": false' if fail_open else "service_unavailable") in replies[0].text
        assert len(re.findall("Slotgate is unavailable.*slotgate.sock", server_log(daemon))) == 1
        daemon.start(CONFIG)
        assert json.loads(fetch(site, acquire=ANN).text)["leased"]
        # Failing open is for outages, not for what a caller sends.
        assert fetch(site, {"x-api-key": "sk-secret" * 500}).status == 400
        assert fetch(site, acquire={**ANN, "user_plan": "budget", "model": "?"}).status == 400
    assert "available again" in server_log(daemon) and "sk-secret" not in server_log(daemon)


def test_the_example_gateway(daemon):
    worker, following = daemon.start(CONFIG).worker(), partial(next_item, daemon, set())
    with example_site(daemon) as site:

        def send(key="sk-ann", **fields):
            call = {"model": "mock", "messages": [{"role": "user", "content": "a b"}], **fields}
            headers = {"Authorization": f"Bearer {key}"}
            return closing(site.send("/v1/chat/completions", json.dumps(call), headers))

        def answer(**fields):
            with send(**fields) as connection:
                reply = connection.getresponse()
                return reply.status, reply.read().decode()

        assert answer(key="sk-nobody")[0] == 401 and answer(messages=None)[0] == 400
        assert (answer(max_tokens=3, n=50)[0], following()) == (200, (5, False))
        status, text = answer(key="sk-ann-laptop", max_tokens=4, stream=True)
        assert text.endswith("data: [DONE]\n\n") and "usage" not in text
        assert (status, following()) == (200, (6, False))
        assert (answer(model="mock-broken")[0], following()) == (502, (0, False))

        with send(model="mock-slow", max_tokens=5000, stream=True) as connection:
            assert connection.getresponse().readline().startswith(b"data:")
            assert answer()[0] == 429
        eventually(lambda: worker.check(user="ann"), 1)
        count, estimated = following()
        assert estimated and 0 < count < 100
    assert {item["user"] for item in export(daemon)} == {"ann"}
    assert "Traceback" not in server_log(daemon)


def test_the_example_gateway_outlasts_more_hang_ups_than_its_pool_of_100(daemon):
    daemon.start()
    call = {"model": "mock-slow", "messages": [], "max_tokens": 5000, "stream": True}
    request = "/v1/chat/completions", json.dumps(call), {"x-api-key": "sk-ann"}
    with example_site(daemon) as site:
        for _ in range(130):
            with closing(site.send(*request)) as connection, connection.getresponse() as reply:
                assert reply.readline().startswith(b"data:")
        eventually(lambda: len(os.listdir(f"/proc/{site.master.pid}/fd")) < 25)
    assert "Traceback" not in server_log(daemon)
