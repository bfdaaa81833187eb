"""What raises an alert, how often, and how subscribers see it."""

import json
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from harness import eventually, program, race
from harness.python import python_command

pytestmark = pytest.mark.usefixtures("small_room")

NOON = "2027-03-10T12:00:00Z"
MIDNIGHT = 1804723200
TOKENS = """user = { limits = ( { quota = "1000 tokens/day"; } ); };
alerts = ( { at = "80%"; }, { at = "95%"; } );
"""


def alerts(daemon, kind):
    return [a for a in daemon.json("alerts", "--most", 500)["alerts"] if a["kind"] == kind]


def settled(daemon, kind="threshold"):
    """Alerts come in order, so all that a consume has raised are there once a later test is."""
    daemon.command("test-alert")
    return alerts(daemon, kind)


def crossings(daemon):
    return [(a["key"], a["figures"][0]["value"]) for a in settled(daemon)]


def spend(daemon, tokens, user="ann", *words):
    daemon.command("consume", "--user", user, "--input-tokens", tokens, *words)


def test_one_alert_a_threshold_a_period_across_workers_restarts_and_reboots(daemon):
    config = 'user = { limits = ( { quota = "1000/day"; } ); }; alerts = { at = "80%"; };'
    daemon.start(config, clock=NOON)
    workers = daemon.workers(3)
    assert race(workers, "check", user="ann", repeat=300) == {"ok": 900}
    (alert,) = eventually(lambda: alerts(daemon, "threshold"))
    assert alert["summary"] == "user ann has reached 80% of its quota of 1000/day"
    assert alert["quota"]["resets_at"] == MIDNIGHT

    daemon.restart()
    assert race(workers, "check", user="ann", repeat=10) == {"ok": 30}
    daemon.stop()
    daemon.reboot()
    worker = daemon.worker()
    assert worker.check(user="ann") and worker.check(user="bob", requests=800)
    eventually(lambda: len(alerts(daemon, "threshold")) > 1)
    assert crossings(daemon) == [("ann", 80), ("bob", 80)]

    daemon.clock.advance(86400)
    eventually(lambda: worker.check(user="ann", requests=800))
    eventually(lambda: len(alerts(daemon, "threshold")) > 2)
    assert crossings(daemon) == [("ann", 80), ("bob", 80), ("ann", 80)]


def test_thresholds_are_exact_and_armed_again_by_a_reset_or_a_real_top_up(daemon):
    daemon.start(TOKENS, clock=NOON)
    spend(daemon, 799)
    assert crossings(daemon) == []
    spend(daemon, 1)
    (alert,) = settled(daemon)
    assert not alert["link"]
    quota = alert["quota"]
    assert (quota["limit"], quota["used"], quota["remaining"]) == (1000, 800, 200)
    assert (quota["runs_out_at"], quota["lasts"]) == (None, False)

    spend(daemon, 100)
    daemon.command("topup", "user", "ann", "10 tokens")
    spend(daemon, 1)
    assert crossings(daemon) == [("ann", 80)]
    daemon.command("topup", "user", "ann", "990 tokens")
    spend(daemon, 1000)
    assert crossings(daemon)[1:] == [("ann", 80), ("ann", 95)]
    daemon.command("reset", "user", "ann")
    spend(daemon, 1600)
    assert crossings(daemon)[3:] == [("ann", 80)]


def test_a_quotas_own_thresholds_replace_the_list(daemon):
    keys = """token = { keys = ( { key = "sk-1"; name = "ci"; limits = (
        { quota = "100 tokens"; each_model = true; alert_at = [ "10%", "50%" ]; } ); } ); };"""
    daemon.start(TOKENS + keys)
    daemon.command("set", "user", "ann", "--quota", "10 tokens", "--alert-at", "off")
    daemon.command("set", "user", "bob", "--quota", "100 tokens", "--alert-at", "12.5%")
    spend(daemon, 99, "ann", "--token", "sk-1", "--model", "m")
    spend(daemon, 99, "bob")
    assert [alert["summary"] for alert in settled(daemon)] == [
        "token ci on m has reached 10% of its quota of 100 tokens",
        "token ci on m has reached 50% of its quota of 100 tokens",
        "user bob has reached 12.5% of its quota of 100 tokens",
    ]


def test_a_lowered_quota_alerts_with_no_more_traffic(daemon):
    daemon.start(TOKENS, clock=NOON)
    spend(daemon, 400)
    daemon.reload(TOKENS.replace("1000", "500"))
    assert eventually(lambda: crossings(daemon)) == [("ann", 80)]


def test_a_flood_is_paced_loses_nothing_and_hides_no_other_tier(daemon):
    daemon.start(TOKENS + 'channel = { limits = ( { quota = "10 tokens"; } ); };', clock=NOON)
    usage = {"input_tokens": 800}
    worker, began = daemon.worker(), time.monotonic()
    worker.acquire(user="u{n}", repeat=620, then="settle", usage=usage, **usage)
    daemon.command("consume", "--channel", "east", "--input-tokens", 8)
    eventually(lambda: "channel east has reached" in daemon.log, 0.9)
    eventually(lambda: daemon.metrics()['slotgate_alerts_total{kind="threshold"}'] == 621)
    assert time.monotonic() - began > 1
    watched = daemon.command("watch", "--json", "--after", 0, "--most", last(daemon)).stdout
    keys = [a["key"] for a in map(json.loads, watched.splitlines()) if a["kind"] == "threshold"]
    assert sorted(keys) == sorted(["east", *(f"u{n}" for n in range(620))])


def last(daemon):
    return daemon.json("test-alert")["after"]


def test_a_downgrade_names_its_quota_once_and_a_full_table_is_told(daemon):
    daemon.start(
        """token = { limits = ( { quota = "100 tokens/day"; } ); };
        user = { limits = ( { quota = "1000 tokens/day"; } ); };
        downgrade = ( { from = "big"; to = "small"; at = "90%"; } );
        capacity = { ip = 100; token = 100; user = 100; leases = 400; };""",
        clock=NOON,
    )
    spend(daemon, 90, "ann", "--token", "sk-1")
    daemon.command("set", "token", "sk-1", "--name", "ci")
    worker = daemon.worker()
    for user in ("ann", "bob"):
        assert worker.check(token="sk-1", user=user, model="big").downgraded
    worker.acquire(user="u{n}", repeat=85, input_tokens=1)
    (full,) = eventually(lambda: alerts(daemon, "table_full"))
    assert full["summary"].startswith("The table for user keys is 8")
    assert [alert["summary"] for alert in settled(daemon, "downgrade")] == [
        "token ci has its requests for big sent to small, at 90% of its quota of 100 tokens/day"
    ]


def test_period_reports_and_notices_of_new_limits_are_for_those_who_ask(daemon):
    daemon.start(TOKENS, clock=NOON)
    spend(daemon, 300)
    daemon.command("set", "user", "bob", "--rate", "5/s")
    daemon.reload(
        TOKENS.replace('{ at = "95%"; }', '{ on = ["period_report", "limits_changed"]; }')
    )
    daemon.command("set", "user", "bob", "--quota", "5 USD/month", "--concurrent", 2)
    daemon.command("set", "user", "bob", "--contact", "bob@example.com")
    daemon.command("unset", "user", "bob", "--contact")
    assert [alert["summary"] for alert in settled(daemon, "limits_changed")] == [
        "user bob has new limits: $5.00/month, 2 at once"
    ]
    daemon.clock.set(MIDNIGHT + 61)
    (report,) = eventually(lambda: alerts(daemon, "period_report"))
    assert report["summary"] == (
        "user ann used 300 tokens of its quota of 1000 tokens/day, "
        "from 2027-03-10T00:00:00Z to 2027-03-11T00:00:00Z"
    )
    spend(daemon, 7, "cat")
    daemon.stop()
    daemon.clock.set(MIDNIGHT + 86400 + 61)
    daemon.start()
    eventually(lambda: len(alerts(daemon, "period_report")) == 2)
    daemon.restart()
    time.sleep(1)
    assert [alert["key"] for alert in settled(daemon, "period_report")] == ["ann", "cat"]


def test_forgetting_a_key_takes_its_alerts_too(daemon):
    daemon.start(TOKENS, clock=NOON)
    spend(daemon, 800, "someone-private")
    assert crossings(daemon) == [("someone-private", 80)]
    daemon.command("forget", "user", "someone-private")
    assert crossings(daemon) == []
    assert not any(b"someone-private" in f.read_bytes() for f in daemon.state_dir.glob("ledger*"))
    spend(daemon, 800, "someone-private")
    assert crossings(daemon) == [("someone-private", 80)]


def test_watch_goes_on_through_a_restart_and_a_stalled_subscriber_hurts_no_one(daemon):
    daemon.start(TOKENS, clock=NOON)
    words = [program("slotgate"), "watch", "--after", "0", "--most", "2"]
    watch = daemon.spawn(words, stdout=subprocess.PIPE, text=True)
    stalled = daemon.spawn(words, stdout=subprocess.DEVNULL)
    stalled.send_signal(signal.SIGSTOP)
    spend(daemon, 800, "a\nb")
    line = watch.stdout.readline()
    assert "warning   user a\\x0ab has reached 80% of its quota" in line
    assert "used 800, 200 left, resets 2027-03-11" in line
    began = time.monotonic()
    daemon.restart()
    assert time.monotonic() - began < 4, "a subscriber held the daemon up"
    spend(daemon, 150, "a\nb")
    assert "critical  user a\\x0ab has reached 95%" in watch.stdout.readline()
    assert watch.wait(10) == 0


def test_python_iterates_until_ctrl_c(daemon):
    script = """
import slotgate
alerts = slotgate.Admin().watch()
print(list(slotgate.Admin().watch(timeout=0)), flush=True)
try:
    for alert in alerts:
        print(alert["key"], repr(alert["quota"]["used"]), flush=True)
except KeyboardInterrupt:
    print("interrupted")
"""
    daemon.start('user = { limits = ( { quota = "$10"; alert_at = "50%"; } ); };')
    daemon.command("consume", "--user", "earlier", "--cost", "6")
    settled(daemon)
    python = daemon.spawn(
        python_command("-S", "-c", script),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert python.stdout.readline() == "[]\n"
    daemon.command("consume", "--user", "ann", "--cost", "5.25")
    assert python.stdout.readline() == "ann Decimal('5.25')\n"
    python.send_signal(signal.SIGINT)
    assert python.communicate(timeout=2)[0] == "interrupted\n"


def test_alerts_go_out_while_the_ledger_is_stalled(daemon):
    daemon.start(TOKENS)
    with closing(sqlite3.connect(daemon.state_dir / "ledger.db", isolation_level=None)) as books:
        books.execute("BEGIN IMMEDIATE")
        (alert,) = daemon.json("test-alert")["alerts"]
    daemon.restart()
    assert alerts(daemon, "test") == [alert]


@pytest.mark.parametrize(
    "snippet, complaint",
    [
        ('alerts = { at = "0%"; };', "is always reached"),
        ('alerts = { on = "forcast"; };', "forecast"),
        ('alerts = { email = "Ops <ops@example.com>"; };', "one plain e-mail address"),
        ('alerts = { webhook = "ftp://127.0.0.1/hidden"; };', "begins https:// or http://"),
        ('notify = { smtp = { url = "smtp://u:hidden@127.0.0.1"; }; };', "not in the URL"),
        ('notify = { smtp = { password = "hidden"; }; };', "set both or neither"),
        ('notify = { contacts = [ "table_full" ]; };', "for operators alone"),
        ('user = { limits = { quota = "5"; alert_at = "90%, 50%"; }; };', "rising shares"),
    ],
)
def test_a_bad_setting_is_explained_without_its_secret(daemon, snippet, complaint):
    daemon.configure(snippet)
    errors = daemon.run("slotgated", "-c", daemon.config, "--check-config", status=1).stderr
    assert "slotgate.conf:1: " in errors and complaint in errors and "hidden" not in errors


LIFETIME = 'user = { limits = ( { quota = "100 tokens"; } ); }; alerts = ( { at = "80%"; } );'


def test_the_link_is_given_only_where_it_leads_to_the_console(daemon):
    def listen_on(port):
        daemon.settings["http"] = f'{{ listen = "{port}"; admin_secret = "{"s" * 24}"; }}'

    listen_on(daemon.port)
    spend(daemon.start(LIFETIME), 80)
    link = f"http://127.0.0.1:{daemon.port}/console/#key?tier=user&key=ann"
    assert [alert["link"] for alert in settled(daemon)] == [link]
    daemon.stop()
    listen_on(0)
    daemon.configure(LIFETIME)
    second = daemon.spawn([program("slotgated"), "-c", daemon.config])
    eventually(lambda: daemon.command("test-alert", status=None).returncode == 0)
    assert not alerts(daemon, "test")[-1]["link"]
    second.terminate()
    assert second.wait(10) == 0


def test_forgetting_and_resetting_leave_no_mark(daemon):
    daemon.start(LIFETIME)
    for user in ("ann", "bob", "cy"):
        spend(daemon, 80, user)
    assert len(settled(daemon)) == 3
    daemon.command("forget", "user", "ann")
    daemon.command("reset", "user", "bob")
    daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "ledger.db")) as books:
        assert books.execute("SELECT level FROM alert_marks").fetchall() == [(800000,)]


def test_a_full_table_of_marks_shows_and_spares_the_global_tier(daemon):
    daemon.start(LIFETIME + 'global = { limits = ( { quota = "100 tokens"; } ); };').stop()
    with closing(sqlite3.connect(daemon.state_dir / "ledger.db")) as books, books:
        books.execute(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000000)"
            " INSERT INTO alert_marks SELECT i, 4294967295, 1, 1 FROM n"
        )
    spend(daemon.start(), 80)
    assert [alert["tier"] for alert in settled(daemon)] == ["global"]
    assert daemon.metrics()["slotgate_alert_marks_full_total"] >= 1
    assert "alerts about keys are held back" in daemon.log
