"""Bans and attack mode."""

import time

import pytest
from harness import eventually

pytestmark = pytest.mark.usefixtures("small_room")

MORNING = "2027-03-15T08:00:00+00:00"
BANS = """
    ip = { limits = ( { rate = "2/day"; } ); allow = [ "10.0.0.0/8", "2001:db8::7" ]; };
    user = { keys = ( { key = "spent"; limits = ( { quota = "0/day"; } ); } ); };
    abuse = { ban = { after = "5/min"; for = "10min"; most = 3; }; };"""
ATTACK = """
    ip = { limits = ( { rate = "20/day"; }, { quota = "30/day"; } ); allow = [ "10.0.0.0/8" ];
           keys = ( { key = "192.0.2.50"; limits = ( { rate = "20/day"; } ); } ); };
    abuse = { attack = { after = "100/min"; ip_limits = "25%"; for = "5min"; }; };"""


def banned(daemon):
    return sorted(each["key"] for each in daemon.json("overrides", "ip")["overrides"])


def earn_ban(daemon, worker, ip):
    worker.check(ip=ip, repeat=7)
    eventually(lambda: ip in banned(daemon) and worker.check(ip=ip).result == "blocked")


def under_attack(daemon):
    return daemon.json("status")["attack_until"] is not None


def test_an_admins_allow_lifts_a_ban(daemon):
    daemon.start(BANS)
    worker = daemon.worker()
    earn_ban(daemon, worker, "192.0.2.1")
    worker.check(ip="2001:db8:1::1", repeat=7)
    eventually(lambda: "2001:db8:1::/64" in banned(daemon))
    for network, address in [("192.0.2.0/24", "192.0.2.1"), ("2001:db8:1::5/128", "2001:db8:1::5")]:
        daemon.command("allow", "ip", network)
        assert worker.check(ip=address)


def test_both_are_off_until_configured(daemon):
    daemon.start('ip = { limits = ( { rate = "2/day"; } ); };')
    worker = daemon.worker()
    worker.check(ip="192.0.2.1", repeat=100_000)
    time.sleep(0.5)
    assert worker.check(ip="192.0.2.1").result == "rate"
    assert not under_attack(daemon)


def test_a_ban_shows_and_can_be_lifted(daemon):
    daemon.start(BANS)
    worker = daemon.worker()
    worker.check(ip="192.0.2.2", repeat=6)
    earn_ban(daemon, worker, "192.0.2.1")
    assert banned(daemon) == ["192.0.2.1"]
    assert worker.check(ip="192.0.2.1", http=True).status == 403
    assert daemon.json("status")["banned"] == daemon.metrics()["slotgate_banned_ips"] == 1
    until = daemon.json("usage", "ip", "192.0.2.1")["blocked_until"]
    assert until == pytest.approx(time.time() + 600, abs=10)
    eventually(lambda: "is banned for 10min" in daemon.log)

    daemon.command("block", "ip", "192.0.2.1")
    daemon.command("unblock", "ip", "192.0.2.1")
    assert banned(daemon) == [] and worker.check(ip="192.0.2.1").result == "rate"
    earn_ban(daemon, worker, "192.0.2.1")
    daemon.command("unblock", "ip", "192.0.2.1")
    earn_ban(daemon, worker, "192.0.2.2")
    daemon.reload(BANS.replace("10.0.0.0/8", "192.0.2.0/24"))
    assert banned(daemon) == [] and worker.check(ip="192.0.2.2")


def test_only_an_ips_own_doing_gets_it_banned(daemon):
    daemon.start(BANS + 'global = { limits = ( { quota = "0/day"; model = "spent"; } ); };')
    worker = daemon.worker()
    assert worker.check(ip="192.0.2.2", model="spent", repeat=20).results == {"quota": 20}
    assert worker.check(ip="192.0.2.3", user="spent", repeat=20).results == {"quota": 20}
    assert worker.check(ip="10.0.0.1", user="spent", repeat=20).results == {"quota": 20}
    assert worker.check(ip="2001:db8::8", repeat=20).results == {"ok": 2, "rate": 18}
    daemon.command("set", "ip", "192.0.2.4", "--rate", "1/day", "--shadow")
    worker.check(ip="192.0.2.4", repeat=20)
    earn_ban(daemon, worker, "192.0.2.1")
    assert daemon.json("status")["banned"] == 1
    assert worker.check(ip="2001:db8::7")

    for ip in ("192.0.2.5", "2001:db8:1::1", "192.0.2.6", "192.0.2.7"):
        worker.check(ip=ip, repeat=7)
    eventually(lambda: "No more IPs can be banned" in daemon.log)
    assert daemon.json("status")["banned"] == 3
    assert worker.check(ip="2001:db8:1::2").result == "blocked"


def test_a_ban_outlasts_a_reboot_and_ends_while_the_daemon_is_down(daemon):
    daemon.start(BANS, clock=MORNING)
    earn_ban(daemon, daemon.worker(), "192.0.2.1")
    daemon.stop()
    daemon.reboot()
    worker = daemon.worker()
    daemon.kill()
    daemon.clock.advance(580)
    assert worker.check(ip="192.0.2.1").result == "blocked"
    daemon.clock.advance(30)
    eventually(lambda: worker.check(ip="192.0.2.1"))
    daemon.start()
    eventually(lambda: banned(daemon) == [])


def test_an_attack_tightens_ip_limits_and_usage_carries_over(daemon):
    daemon.start(ATTACK, clock=MORNING)
    worker = daemon.worker()
    worker.check(ip="192.0.2.1", repeat=3)
    worker.check(ip="10.0.0.1", repeat=110)
    time.sleep(0.4)
    assert not under_attack(daemon)
    worker.check(ip="{ip}", repeat=110)
    eventually(lambda: "IP limits are cut to 25%" in daemon.log)
    assert daemon.metrics()["slotgate_attack_mode"] == 1
    assert "UNDER ATTACK" in daemon.command("status").stdout
    assert worker.check(ip="192.0.2.1", repeat=10).results == {"ok": 2, "rate": 8}
    assert worker.check(ip="192.0.2.50", repeat=10).results == {"ok": 10}

    daemon.restart()
    limits = daemon.json("usage", "ip", "192.0.2.1")["limits"]
    assert [(each["limit"], each["used"]) for each in limits] == [(5, 5), (30, 5)]
    daemon.clock.advance(310)
    eventually(lambda: "Attack mode has ended" in daemon.log)
    assert worker.check(ip="192.0.2.1", repeat=20).results == {"ok": 15, "rate": 5}


def test_attack_mode_is_renewed_and_ends_with_its_setting(daemon):
    daemon.start(ATTACK, clock=MORNING)
    worker = daemon.worker()
    worker.check(ip="{ip}", repeat=110)
    first_end = eventually(lambda: daemon.json("status")["attack_until"])
    daemon.clock.advance(200)
    worker.check(ip="{ip}", repeat=110)
    eventually(lambda: daemon.json("status")["attack_until"] >= first_end + 200)
    daemon.command("set", "ip", "--window", "8/min")
    assert worker.check(ip="192.0.2.1", repeat=9).results == {"ok": 2, "rate": 7}
    daemon.reload(ATTACK.rpartition("abuse")[0])
    assert not under_attack(daemon)
    assert worker.check(ip="192.0.2.1", repeat=9).results == {"ok": 6, "rate": 3}


def test_an_operator_sees_attack_mode_and_can_end_it(daemon):
    worker = daemon.start(ATTACK).worker()
    worker.check(ip="{ip}", repeat=110)
    eventually(lambda: "IP limits are cut" in daemon.log)
    for words in (["mode"], ["usage", "ip", "192.0.2.1"]):
        assert "IP limits are tighter until" in daemon.command(*words).stdout
    assert daemon.json("usage", "ip", "192.0.2.50")["attack_until"] is None
    assert "attack mode ended" in daemon.command("mode", "enforce").stdout
    assert worker.check(ip="192.0.2.1", repeat=21).results == {"ok": 20, "rate": 1}
    assert daemon.restart().command("mode").stdout == "enforce\n"


def test_one_burst_starts_no_attack_and_tight_limits_ban_no_innocent(daemon):
    daemon.start(ATTACK.replace("abuse = {", 'abuse = { ban = { after = "5/min"; };'))
    worker = daemon.worker()
    worker.check(ip="192.0.2.66", repeat=200)
    eventually(lambda: banned(daemon) == ["192.0.2.66"])
    worker.check(ip="192.0.2.66", repeat=200)
    time.sleep(0.3)
    assert not under_attack(daemon)

    worker.check(ip="{ip}", repeat=110)
    eventually(lambda: under_attack(daemon))
    assert worker.check(ip="192.0.2.1", repeat=24).results == {"ok": 5, "rate": 19}
    worker.check(ip="192.0.2.2", repeat=30)
    worker.check(ip="192.0.2.50", repeat=25)
    eventually(lambda: {"192.0.2.2", "192.0.2.50"} <= set(banned(daemon)))
    assert "192.0.2.1" not in banned(daemon)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('abuse = { ban = { for = "1h"; }; };', "after is missing"),
        ('abuse = { ban = { after = "$5/min"; }; };', "is not one or more requests"),
        ('abuse = { attack = { after = "9/s"; ip_limits = "0%"; }; };', "leaves nothing"),
        ('abuse = { attack = { after = "9/hour"; }; };', "make `for` longer"),
        ("events = { most = 0; };", "out of range"),
    ],
)
def test_bad_settings_are_explained(daemon, config, message):
    daemon.configure(config)
    errors = daemon.run("slotgated", "-c", daemon.config, "--check-config", status=1).stderr
    assert ":1: " in errors and message in errors
