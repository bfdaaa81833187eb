"""slotgated's options, its start and stop, and reloads."""

import re
import shutil
import signal
import socket

import pytest
from harness import eventually


def daily(amount):
    return f'user = {{ limits = ( {{ quota = "{amount}/day"; }} ); }};'


def admitted(worker, **request):
    return worker.check(repeat=50, **request).results["ok"]


def test_check_config_touches_nothing_and_foretells_the_size(daemon):
    daemon.configure(daily(5))
    said = daemon.run("slotgated", "-c", daemon.config, "--check-config").stdout
    assert not daemon.segment_files() and not daemon.state_dir.exists()
    taken = sum(path.stat().st_size for path in daemon.start().segment_files())
    assert float(re.search(r"([\d.]+) MiB", said)[1]) == pytest.approx(taken / 2**20, rel=0.05)


@pytest.mark.parametrize("options", [["--check-config"], []])
def test_a_bad_config_is_named_with_its_line(daemon, options):
    daemon.configure('\nuser = { plan = "gold"; };')
    assert (
        f"{daemon.config}:2"
        in daemon.run("slotgated", "-c", daemon.config, *options, status=1).stderr
    )
    daemon.configure('admin_group = "no-such-group";')
    assert (
        "no-such-group" in daemon.run("slotgated", "-c", daemon.config, *options, status=1).stderr
    )
    assert not daemon.segment_files()


def test_options(daemon):
    daemon.configure()
    assert re.fullmatch(r"slotgated [\d.]+\n", daemon.run("slotgated", "--version").stdout)
    assert "--simulate" in daemon.run("slotgated", "--help").stdout
    for words in (["--nonsense"], ["stray"], ["--decisions"]):
        assert "--help" in daemon.run("slotgated", "-c", daemon.config, *words, status=2).stderr
    assert "missing.conf" in daemon.run("slotgated", "-c", "missing.conf", status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_books_what_is_waiting(daemon, number):
    daemon.start('user = { limits = ( { quota = "1M tokens"; }, { quota = "1000"; } ); };')
    worker = daemon.worker()
    daemon.process.send_signal(signal.SIGSTOP)
    assert worker.acquire(user="ann", then="settle", usage={"input_tokens": 3}, repeat=100)
    assert daemon._end(number) == 0
    daemon.reboot()
    assert [limit["used"] for limit in daemon.json("usage", "user", "ann")["limits"]] == [300, 100]


def test_a_new_ledger_adopts_the_segment_and_another_is_refused(daemon, new_daemon):
    worker = daemon.start(daily(5)).worker()
    assert worker.check(user="ann", repeat=3)
    daemon.stop()
    other = new_daemon().start()
    other.stop()
    daemon.configure(f'{daily(5)} state_dir = "{other.state_dir}";')
    assert "another ledger" in daemon.run("slotgated", "-c", daemon.config, status=1).stderr
    shutil.rmtree(daemon.state_dir)
    daemon.start(daily(5))
    assert admitted(worker, user="ann") == 2


def test_a_reload_holds_at_once_and_keeps_usage(daemon):
    worker = daemon.start(daily(5)).worker()
    assert admitted(worker, user="ann") == 5
    daemon.reload(daily(8))
    assert admitted(worker, user="ann") == 3
    daemon.configure(daily(9)).process.send_signal(signal.SIGHUP)
    eventually(lambda: len(daemon.json("audit")["changes"]) == 2)
    assert admitted(worker, user="ann") == 1
    assert daemon.json("audit")["changes"][1]["caller"] == "SIGHUP"


@pytest.mark.parametrize(
    ("snippet", "cause"),
    [
        (daily(9) + "\nusr = {};", "slotgate.conf:2"),
        (daily(9) + 'socket = "{folder}/other.sock";', "socket needs a restart"),
        (daily(9) + 'segment = "/slotgate-test-other";', "segment needs a restart"),
        (daily(9) + 'state_dir = "{folder}/other";', "state_dir needs a restart"),
        (daily(9) + 'http = { listen = "off"; };', "http.listen needs a restart"),
        (daily(9) + 'group = "61001";', "group needs a restart"),
    ],
)
def test_a_refused_reload_changes_nothing_and_says_why(daemon, snippet, cause):
    worker = daemon.start(daily(5)).worker()
    assert cause in daemon.reload(snippet.replace("{folder}", str(daemon.folder)), status=2).stderr
    assert cause in daemon.log and cause in daemon.json("status")["reload_error"]
    assert admitted(worker, user="ann") == 5
    daemon.reload(daily(6))
    assert not daemon.json("status")["reload_error"]


def test_a_reload_may_not_take_away_a_plan_in_use(daemon):
    daemon.start('plans = ( { name = "pro"; limits = (); } );' + daily(5))
    daemon.command("set", "user", "ann", "--plan", "pro")
    assert "pro" in daemon.reload(daily(5), status=2).stderr
    assert admitted(daemon.worker(), user="ann") == 50


def test_a_reload_adds_room_and_keeps_usage(daemon):
    worker = daemon.start(daily(5) + 'capacity = { user = "1K"; };').worker()
    assert admitted(worker, user="ann") == 5
    daemon.reload(daily(5) + 'capacity = { user = "40K"; };')
    assert worker.check(user="u{n}", repeat=30000).results == {"ok": 30000}
    assert admitted(worker, user="ann") == 0


def test_workers_pass_no_limit_while_changes_race(daemon):
    daemon.start(daily(100))
    workers = daemon.workers(2)
    for worker in workers:
        worker.send("check", user="ann", for_ms=500)
    for amount in range(101, 111):
        daemon.reload(daily(amount))
        daemon.command("set", "user", f"u{amount}", "--rate", "1/s")
        assert daemon.metrics()
    total = sum(worker.receive().results["ok"] for worker in workers)
    assert total + admitted(workers[0], user="ann") == 110


@pytest.mark.parametrize("prefix", ["", "@"])
def test_a_service_manager_hears_when_it_is_ready(daemon, small_room, prefix):
    name = f"{prefix}{daemon.folder}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        daemon.environment["NOTIFY_SOCKET"] = name
        daemon.start()
        assert manager.recv(100, socket.MSG_DONTWAIT) == b"READY=1"
