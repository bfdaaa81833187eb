"""The HTTP admin API, against the real daemon."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from harness import ROOT, eventually

pytestmark = pytest.mark.usefixtures("small_room")

SECRET = "correct-horse-battery-staple"
TOKEN = "sk-canary-0123456789"
QUOTAS = 'limits = ( { quota = "100K tokens/day"; }, { quota = "2/day"; } );'
CONFIG = f"""
plans = ( {{ name = "pro"; limits = ( {{ rate = "5/s"; burst = 9; }} ); }} );
global = {{ {QUOTAS.replace("2/day", "1M/day")} }};
ip = {{ {QUOTAS} deny = [ "192.0.2.0/24" ]; }};
token = {{ {QUOTAS} keys = ( {{ key = "{TOKEN}"; name = "ci"; }} ); }};
user = {{ {QUOTAS} keys = ( {{ key = "own"; limits = ( {{ concurrent = 3; }} ); }} ); }};
"""


def http_section(daemon, setting=f'admin_secret = "{SECRET}";'):
    return f'http = {{ listen = "127.0.0.1:{daemon.port}"; {setting} }};'


@pytest.fixture
def api(daemon):
    daemon.start(CONFIG + http_section(daemon))

    def call(path, body=None, status=200, method=None, **headers):
        reply = daemon.get(
            f"/api/{path}",
            method or ("GET" if body is None else "POST"),
            body=json.dumps(body) if isinstance(body, dict) else body,
            headers={"Authorization": f"Bearer {SECRET}", **headers},
        )
        assert reply.status == status, reply.text
        assert TOKEN not in reply.text
        return json.loads(reply.text)

    return call


def test_it_is_off_until_a_reload_brings_a_secret(daemon):
    def statuses(secret):
        headers = {"Authorization": f"Bearer {secret}"}
        return [daemon.get(path, headers=headers).status for path in ("/api/status", "/console/")]

    daemon.start()
    assert statuses("") == statuses(SECRET) == [404, 404]
    file = daemon.folder / "secret"
    file.write_bytes(b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n")
    daemon.reload(http_section(daemon, 'admin_secret_file = "secret";'))
    assert statuses(SECRET) == [200, 200]
    file.write_text(SECRET[::-1])
    daemon.reload()
    assert (statuses(SECRET), statuses(SECRET[::-1])) == ([401, 200], [200, 200])
    refusal = daemon.reload(http_section(daemon, 'admin_secret = "hunter2";'), status=2).stderr
    assert "24 to 1024" in refusal
    assert "hunter2" not in refusal + daemon.log


def test_every_call_needs_the_secret(daemon, api):
    calls = (ROOT / "proto/slotgate.proto").read_text().partition("oneof call {")[2].partition("}")
    headers = {"Authorization": f"Bearer {SECRET}"}
    for call in re.findall(r"(\w+) = \d+;", calls[0]):
        assert daemon.get(f"/api/{call}", "POST").status == 401
        expected = [403] if call == "backup" else [200, 400]
        assert daemon.get(f"/api/{call}", "POST", headers=headers).status in expected, call
    for wrong in ("", "Bearer", f"Bearer {SECRET[:-1]}", f"Bearer {SECRET}x", f"Basic {SECRET}"):
        api("status", status=401, Authorization=wrong, **{"x-api-key": SECRET})


@pytest.mark.parametrize(
    ("path", "keys"),
    [
        ("token/ci", {"token": TOKEN}),
        (f"token/{hashlib.sha256(b'sk-other').hexdigest()[:8]}", {"token": "sk-other"}),
        ("user/" + quote("a/b c+\n\0%", safe=""), {"user": "a/b c+\n\0%"}),
        ("global", {}),
    ],
)
def test_reset_and_add(daemon, api, path, keys):
    assert daemon.worker().consume(**keys, usage={"input_tokens": 70000})
    api(f"{path}/quota/add", {"amount": 50000, "reason": "goodwill"})
    tokens = api(f"{path}/quota")["limits"][0]
    assert (tokens["limit"], tokens["used"]) == (150000, 70000)
    api(f"{path}/quota/reset", b"", **{"X-Slotgate-Caller": "Zo%C3%AB"})
    assert api(f"{path}/usage")["limits"][0]["used"] == 0
    assert [(row["action"], row["reason"], row["caller"]) for row in api("audit")["changes"]] == [
        ("topup", "goodwill", "api@127.0.0.1"),
        ("reset", "", "Zoë by api@127.0.0.1"),
    ]


def test_answers_are_the_commands(daemon, api):
    api("user/ann/set", {"limits": [{"quota": "$5/month"}, {"concurrent": 2, "shadow": True}]})
    api("consume", {"user": "ann", "usage": {"input_tokens": 7, "cost_nanodollars": 1500}})
    assert api("user/ann") == daemon.json("usage", "user", "ann")
    assert api("report?by=user") == daemon.json("report", "--by", "user")
    assert api("check", {"token_name": "ci", "requests": 3})["reason"] == "too_large"
    assert "group" in api("check", {"group": "none"}, status=400)["error"]["message"]
    assert api("overrides") == daemon.json("overrides")
    assert api("user/caf%C3%A9%FF")["key"] == "café\\xff"
    change = {"amount": "$1", "id": "once"}
    assert [api("user/ann/quota/add", change)["repeated"] for _ in "ab"] == [False, True]
    assert api("user/ann/topup", {**change, "amount": "$2"}, 409)["error"]["code"] == "conflict"


def test_a_name_that_matches_nothing_is_no_new_token(api, daemon):
    for key in ("billing", "cj", "sk-unseen"):
        assert "--" not in str(api("block", {"tier": "token", "key": key}, 404))
    assert "duration_ms" in str(api("mode", {"mode": "shadow"}, 400))
    assert daemon.json("overrides")["overrides"] == []
    unseen = {"tier": "token", "key": "sk-unseen", "literal": True}
    assert api("usage", unseen)["sha256"] == hashlib.sha256(b"sk-unseen").hexdigest()
    api("block", unseen)
    assert daemon.worker().check(token="sk-unseen").result == "blocked"


def test_a_url_never_takes_a_tokens_text(api):
    for path in (f"token/{TOKEN}/block", f"block?tier=token&key={TOKEN}&literal=true"):
        assert "never in a URL" in api(path, {}, 404)["error"]["message"]
    api(f"consume?token={TOKEN}", {}, 400)
    assert api("block", {"tier": "token", "key": TOKEN})["name"] == "ci"


def test_bad_requests_change_nothing(api):
    for path, body, status, words in [
        ("user/ann/block", None, 405, "POST"),
        ("user/ann/explode", {}, 404, "no such call"),
        ("user//block", {}, 400, "empty"),
        ("planet/ann/block", {}, 400, "tier must be"),
        ("user/ann/block", f'{{"reason": {TOKEN}}}', 400, "line 1"),
        ("user/ann/block", "[]", 400, "object"),
        ("user/ann/block", {"reason": "x" * 70000}, 413, "65536"),
        ("user/ann/block", {"key": "bob"}, 400, "twice"),
        ("user/ann/block", {"duration": 5}, 400, "no argument"),
        ("user/ann/block", {"duration_ms": -5}, 400, "whole number"),
        ("user/ann/set", {"limits": "10/s"}, 400, "list"),
        ("user/ann/set?limits=10/s", {}, 400, "body"),
        ("user/ann/set", {"limits": {"rate": "10/s"}}, 400, "list"),
        ("user/ann/set", {"plan": "por"}, 400, "no plan"),
        ("set", {"tier": "user", "key": None, "plan": "pro"}, 400, "key takes"),
        ("user/ann/quota/add", {"amount": -5}, 400, "negative"),
        ("backup", {}, 403, "only through the socket"),
        ("user/ann/allow", {}, 400, "only the ip tier"),
        ("ip/10.0.0.1/disallow", {}, 404, "ip.allow"),
    ]:
        assert words in api(path, body, status)["error"]["message"], path
    assert api("audit")["changes"] == api("overrides")["overrides"] == []


def test_pages_follow_their_cursor(daemon, api):
    daemon.worker().check(user="u{n}", repeat=500)
    page = api("usage?tier=user")
    keys = page["keys"]
    assert len(keys) < 500
    while "cursor" in page:
        page = api("usage", {"tier": "user", "cursor": page["cursor"]})
        keys += page["keys"]
    assert {key["key"] for key in keys} >= {f"u{n}" for n in range(500)}


def test_the_allow_list_lasts(daemon, api):
    def admitted():
        return daemon.worker().check(ip="10.1.2.3", repeat=5).results.get("ok", 0)

    assert admitted() == 2
    api("ip/10.1.0.0%2F16/allow", {})
    assert admitted() == 5
    daemon.reboot()
    assert admitted() == 5
    assert "on the allow list" in daemon.command("overrides").stdout
    api("ip/10.1.0.0%2F16/block", {})
    assert admitted() == 0
    api("ip/10.1.0.0%2F16/unblock", {})
    daemon.command("disallow", "10.1.0.0/16")
    assert admitted() <= 2


def test_rules_give_limits_as_written(api):
    default = ['quota = "100K tokens/day";', 'quota = "2/day";']
    assert api("user/ann/rules")["limits"] == api("rules?tier=user")["limits"] == default
    assert api("user/own/rules")["limits"] == ['concurrent = "3";']
    api("user/ann/set", {"plan": "pro"})
    assert api("user/ann/rules")["limits"] == ['rate = "5/s"; burst = "9";']
    api("set", {"tier": "user", "limits": [{"window": "7/min"}]})
    api("global/set", {"limits": [{"rate": "8/s"}]})
    assert api("user/bob/rules")["limits"] == ['window = "7/min";']
    assert api("global/rules")["limits"] == ['rate = "8/s";']
    lists = api("rules?tier=ip")
    assert (lists["deny"], lists["plans"]) == (["192.0.2.0/24"], ["pro"])


def test_the_daemon_stops_cleanly_among_calls(daemon, api):
    def ask_until_it_stops():
        headers = {"Authorization": f"Bearer {SECRET}"}
        with pytest.raises(OSError):
            while True:
                daemon.get("/api/user/ann/block", "POST", headers=headers)

    with ThreadPoolExecutor(8) as pool:
        askers = [pool.submit(ask_until_it_stops) for _ in range(8)]
        while len(api("audit")["changes"]) < 20:
            pass
        daemon.stop()
    assert not any(asker.exception() for asker in askers)


def test_a_quiet_history_is_a_list_of_zeros(api):
    admitted = eventually(lambda: api("traffic?history=seconds")["history"]["admitted"])
    assert set(admitted) == {0}
