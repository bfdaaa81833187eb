"""Input past a limit of docs/limits.md is refused quickly, clearly and in little memory."""

import http.client
import json
import os
import resource
import socket
import sqlite3
from contextlib import closing
from subprocess import PIPE

import pytest
from harness import program
from harness.books import repeat_change

MIB = 1 << 20
PROCESSOR_SECONDS = 5


def capped(mebibytes):
    """For `preexec_fn`. A sanitizer's shadow memory fits under no cap."""
    is_sanitized = b"san_init" in program("slotgated").read_bytes()

    def cap():
        if not is_sanitized:
            resource.setrlimit(resource.RLIMIT_DATA, (mebibytes * MIB,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS,) * 2)

    return cap


def refusal(daemon, *words, mebibytes=64):
    cap = capped(mebibytes)
    return daemon.run("slotgated", "-c", daemon.config, *words, status=1, preexec_fn=cap).stderr


def sparse(path, size):
    path.touch()
    os.truncate(path, size)
    return path


def listing(item, count):
    return "( " + ", ".join(item.replace("#", str(number)) for number in range(count)) + " )"


def test_a_file_that_is_too_large_or_endless_is_not_read(daemon):
    huge = sparse(daemon.folder / "huge", 100 << 30)
    for setting, cause in [
        (f'@include "{huge}"', "over 256 MiB"),
        ('@include "/dev/zero"', "zero bytes"),
        (f'prices = {{ file = "{huge}"; }};', "over 32 MiB"),
        (f'http = {{ admin_secret_file = "{huge}"; }};', "holds only the secret"),
    ]:
        assert cause in refusal(daemon.configure(setting), "--check-config")
    assert "over 8 GiB" in refusal(daemon.configure(), "--simulate", huge)
    assert "zero bytes" in refusal(daemon, "--simulate", "/dev/zero")


def test_short_values_cannot_swell_a_small_file(daemon):
    (daemon.folder / "prices.json").write_text("[" + "{}," * 500_001 + "{}]")
    daemon.configure('prices = { file = "prices.json"; };')
    assert "over a million values" in refusal(daemon, "--check-config")
    daemon.configure("ip = { deny = ( " + "1," * 10_000_001 + " ); };")
    assert "over 10 million values" in refusal(daemon, "--check-config", mebibytes=192)


def test_a_trace_of_too_many_lines_is_not_loaded(daemon):
    trace = daemon.folder / "trace.csv"
    trace.write_bytes(b"time\n" + b"1\n" * 50_000_000)
    assert "over 50000000 lines" in refusal(daemon.configure(), "--simulate", trace)


LISTS = [
    ("downgrade = %s;", '{ from = "m#"; to = "cheap"; }', 1000),
    ('channel = { keys = { key = "c"; group = "g"; models = %s; }; };', '"m#"', 4096),
    ("http_check = { listen = 1; trusted_proxies = %s; };", '"10.0.0.1"', 10_000),
    ("user = { limits = %s; };", '{ quota = 1#; name = "q#"; }', 16),
    ("plans = %s;", '{ name = "p#"; }', 10_000),
    pytest.param(
        "prices = { models = %s; };",
        '{ name = "m#"; input = "$1/1M"; output = "$1/1M"; }',
        100_000,
        marks=pytest.mark.slow,
    ),
]


@pytest.mark.parametrize(("setting", "item", "most"), LISTS)
def test_a_list_may_be_as_long_as_stated_and_no_longer(daemon, setting, item, most):
    daemon.configure(setting % listing(item, most))
    daemon.run("slotgated", "-c", daemon.config, "--check-config")
    daemon.configure(setting % listing(item, most + 1))
    told = refusal(daemon, "--check-config", mebibytes=192)
    assert f"has {most + 1} items; write at most {most}" in told


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["user = { keys = %s; };", "ip = { deny = %s; };"])
def test_the_longest_lists_end_too(daemon, setting):
    daemon.configure(setting % listing("1", 2_000_001))
    assert "write at most 2000000" in refusal(daemon, "--check-config", mebibytes=512)


def test_a_reload_past_a_limit_leaves_the_daemon_as_it_was(daemon, small_room):
    daemon.start("user = { limits = { quota = 1; }; };", preexec_fn=capped(256))
    huge = sparse(daemon.folder / "huge", 100 << 30)
    assert "over 256 MiB" in daemon.reload(f'@include "{huge}"', status=2).stderr
    assert daemon.worker().check(user="ann", repeat=2).results == {"ok": 1, "quota": 1}


def test_blocked_networks_are_bounded_and_single_callers_go_on(daemon, small_room):
    networks = (f"network:11.{number >> 8}.{number & 255}.0/24" for number in range(9998))
    repeat_change(daemon.start(), ["block", "ip", "192.0.2.0/24"], networks)
    daemon.start()
    daemon.command("block", "ip", "12.0.0.0/24")
    assert "at most 10000 networks" in daemon.command("block", "ip", "13.0.0.0/24", status=2).stderr
    daemon.command("block", "ip", "12.0.0.0/24", "--for", "1h")
    daemon.command("block", "ip", "13.0.0.1")
    daemon.command("block", "ip", "2001:db8::1")
    addresses = ["11.0.7.7", "13.0.0.1", "2001:db8::2", "13.0.0.2"]
    for _ in range(2):
        worker = daemon.worker()
        results = [worker.check(ip=address).result for address in addresses]
        assert results == ["blocked", "blocked", "blocked", "ok"]
        daemon.restart()
    daemon.command("unblock", "ip", "13.0.0.1")
    assert worker.check(ip="13.0.0.1")


def test_an_http_request_past_a_limit_is_answered_unread(daemon, small_room):
    daemon.start(preexec_fn=capped(256))
    for head, status in [
        (b"GET /" + b"a" * 33_000, 414),
        (b"GET /healthz HTTP/1.1\r\nX: " + b"a" * 33_000, 431),
        (b"POST /healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999\r\n\r\n", 413),
    ]:
        with socket.create_connection(("127.0.0.1", daemon.port), 10) as peer:
            peer.sendall(head)
            with http.client.HTTPResponse(peer) as reply:
                reply.begin()
                assert reply.status == status
    assert daemon.get("/healthz").status == 200


@pytest.mark.slow
def test_threads_past_the_limit_fail_at_once_and_leave_the_daemon_its_room(daemon, small_room):
    daemon.start().kill()
    crowd = daemon.spawn([program("crowd")], stdin=PIPE, stdout=PIPE)
    told = json.loads(crowd.stdout.readline())
    assert told["attached"] >= 4000 and "threads are attached" in told["error"]
    assert told["refusal_ms"] < 10
    daemon.start().command("consume", "--user", "ann", "--input-tokens", 5)
    assert daemon.json("report")["rows"][0]["input_tokens"] == 5


@pytest.mark.slow
def test_a_report_of_too_many_rows_is_refused(daemon, small_room):
    daemon.start().command("consume", "--user", "ann", "--input-tokens", 5)
    daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "ledger.db")) as ledger, ledger:
        columns = [row[1] for row in ledger.execute("PRAGMA table_info(items)")]
        cells = [f"{name} + n" if name in ("number", "user") else name for name in columns]
        ledger.execute(f"""
            WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies LIMIT 1000000)
            INSERT INTO items SELECT {", ".join(cells)} FROM items, copies""")
    daemon.start(preexec_fn=capped(512))
    assert "over 1000000 rows" in daemon.command("report", "user", status=2).stderr
    assert daemon.json("report")["rows"][0]["input_tokens"] == 5 * 1_000_001
