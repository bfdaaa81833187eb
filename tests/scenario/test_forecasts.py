"""Forecasts and surges in a real daemon, whose clock the tests move."""

from datetime import datetime

import pytest
from harness import eventually

pytestmark = pytest.mark.usefixtures("small_room")

MIDNIGHT = datetime.fromisoformat("2027-03-01T00:00:00+00:00").timestamp()
HOUR, DAY = 3600, 86400
RUNS_OUT = "slotgate_quota_forecast_exhaustion_timestamp_seconds"


def start(daemon, quota):
    daemon.start(f"user = {{ limits = ( {{ {quota} }} ); }};", clock=MIDNIGHT + 1)
    return daemon.worker()


def spend(daemon, worker, hour, **tokens):
    """Each user's tokens, in the last seconds of that many hours after midnight."""
    daemon.clock.set(MIDNIGHT + max(hour * HOUR - 10, 1))
    for user, count in tokens.items():
        assert worker.consume(user=user, usage={"input_tokens": count})
    # The forecasts must hear before the clock moves again. They are told after the answer, but
    # before the ledger's next round, and take it in at the next turn of the loop.
    assert worker.consume(usage={})
    daemon.get("/healthz")


def forecast(daemon, user):
    return daemon.json("usage", "user", user)["limits"][0]["forecast"]


def alerts(daemon, words):
    return [line for line in daemon.log.splitlines() if words in line]


def test_a_steady_burn_is_forecast_and_alerted_only_if_it_beats_the_reset(daemon):
    worker = start(daemon, 'quota = "24K tokens/day";')
    spend(daemon, worker, 0, fast=1, slow=1)
    assert forecast(daemon, "fast") is None
    for quarter in range(1, 33):
        spend(daemon, worker, quarter / 4, fast=500, slow=225)

    assert forecast(daemon, "fast") == {
        "runs_out_at": pytest.approx(MIDNIGHT + 12 * HOUR, abs=120),
        "used_at_end": pytest.approx(48_000, rel=0.01),
    }
    assert forecast(daemon, "slow") == {
        "runs_out_at": None,
        "used_at_end": pytest.approx(21_600, rel=0.01),
    }
    assert "RUNS OUT" in daemon.command("usage", "user", "fast").stdout
    assert "RUNS OUT" not in daemon.command("usage", "user", "slow").stdout
    assert [name for name in daemon.metrics() if name.startswith(RUNS_OUT)] == [
        RUNS_OUT + '{tier="user",key="fast",quota="day",unit="tokens",model=""}'
    ]
    [alert] = alerts(daemon, "on course")
    assert "fast" in alert

    daemon.command("topup", "user", "fast", "30K tokens")
    assert forecast(daemon, "fast")["runs_out_at"] is None


def test_one_large_call_is_no_trend_and_a_trend_must_last(daemon):
    worker = start(daemon, 'quota = "100K tokens/day";')
    spend(daemon, worker, 12, once=10, steady=10)
    spend(daemon, worker, 12 + 125 / HOUR, once=26_000, steady=26_000)
    for minute in range(3, 30):
        spend(daemon, worker, 12 + minute / 60, once=10, steady=1000)
        assert minute >= 10 or not alerts(daemon, "on course")
    [alert] = alerts(daemon, "on course")
    assert "steady" in alert


def test_the_daily_rhythm_survives_a_restart_and_a_reboot(daemon):
    worker = start(daemon, 'quota = "10K tokens/day";')
    spend(daemon, worker, 0, owl=1)
    for hour in range(1, 48 + 13):
        spend(daemon, worker, hour, owl=1200 if (hour - 1) % 24 >= 18 else 10)
    daemon.reload('user = { limits = ( { quota = "5K tokens/day"; } ); };')

    # By noon a straight line expects 240 tokens. The evenings have had 1,200 an hour.
    expected = {
        "runs_out_at": pytest.approx(MIDNIGHT + 2 * DAY + 22 * HOUR, abs=600),
        "used_at_end": pytest.approx(7380, rel=0.03),
    }
    assert forecast(daemon, "owl") == expected
    assert forecast(daemon.restart(), "owl") == expected
    assert forecast(daemon.reboot(), "owl") == expected
    eventually(lambda: daemon.json("top")["quotas"])

    daemon.stop()
    saved = daemon.state_dir / "forecasts"
    assert b"owl" not in saved.read_bytes() and saved.stat().st_mode & 0o77 == 0
    saved.write_bytes(saved.read_bytes()[::-1])
    assert forecast(daemon.start(), "owl") is None
    assert "forecasts start afresh" in daemon.log


def test_a_reset_keeps_the_pace_and_forgetting_drops_it(daemon):
    worker = start(daemon, 'quota = "100K tokens/day";')
    for hour in range(7):
        spend(daemon, worker, hour, ann=1000, bob=1000)
    daemon.command("reset", "user", "ann")
    daemon.command("forget", "user", "bob")
    spend(daemon, worker, 7, ann=1000)
    assert forecast(daemon, "ann")["used_at_end"] == pytest.approx(18_000, rel=0.02)
    assert [quota["key"] for quota in daemon.json("top")["quotas"]] == ["ann"]
    eventually(lambda: forecast(daemon, "bob") in (None, {"runs_out_at": None, "used_at_end": 0}))


def test_a_tenfold_surge_is_flagged_for_that_key_alone(daemon):
    worker = start(daemon, 'rate = "1000/s";')

    def send(minute, **requests):
        daemon.clock.set(MIDNIGHT + 60 * minute + 1)
        daemon.metrics()  # the daemon reads its clock
        for user, count in requests.items():
            worker.check(user=user, repeat=count)
        return {key["key"]: key["surging"] for key in daemon.json("top")["hot_users"]}

    for minute in range(6):
        assert send(minute, ann=10, bob=100) == {"ann": False, "bob": False}
    assert send(6, ann=100, bob=100) == {"ann": True, "bob": False}
    assert daemon.metrics()['slotgate_surges_total{tier="user"}'] == 1
    [alert] = eventually(lambda: alerts(daemon, "times its usual 10"))
    assert "ann" in alert
    assert "SURGE" in daemon.command("top").stdout
    assert send(8, ann=10, bob=100) == {"ann": False, "bob": False}
