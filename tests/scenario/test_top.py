"""`slotgate top`, and the traffic call behind it."""

import fcntl
import os
import pty
import select
import signal
import struct
import termios

import pytest
from harness import eventually, program

pytestmark = pytest.mark.usefixtures("small_room")

CONFIG = """
    token = { keys = ( { key = "sk-canary"; name = "ci"; } ); };
    user = { limits = ( { quota = "40/day"; } ); };
    ip = { limits = ( { rate = "5/day"; shadow = true; } ); };
"""


def test_one_reading_has_rates_keys_quotas_and_history(daemon):
    worker = daemon.start(CONFIG).worker()
    worker.check(user="ann", token="sk-canary", ip="192.0.2.1", repeat=100)
    worker.check(user="\x1b[2Jbob", repeat=10)

    def whole_reading():
        top = daemon.json("top", "--history", "seconds")
        rates = top["history"]["admitted"]
        return sum(rates) > 49.99 and rates[-1] == 0 and len(top["quotas"]) == 2 and top

    top = eventually(whole_reading)
    history = top["history"]
    assert sum(history["refused"]) == pytest.approx(60, abs=0.01)
    assert sum(history["shadowed"]) == pytest.approx(35, abs=0.01)
    assert history["refusals"] == [
        {"tier": "user", "reason": "quota", "refused": history["refused"]}
    ]
    assert 0 <= top["taken_at"] - history["starts_at"] - len(history["admitted"]) <= 1.01
    assert [(cause["tier"], cause["reason"]) for cause in top["refusals"]] == [
        ("user", "quota"),
        ("ip", "rate"),
    ]
    [token] = top["hot_tokens"]
    assert token["name"] == "ci"
    assert token["refused_per_second"] / token["per_second"] == pytest.approx(0.6, abs=0.01)
    assert [quota["used_share"] for quota in top["quotas"]] == [1, 0.25]
    assert [key["key"] for key in daemon.json("top", "--most", "1")["hot_users"]] == ["ann"]

    text = daemon.command("top").stdout
    assert "user quota" in text and "spent" in text and r"\x1b[2Jbob" in text
    assert "\x1b" not in text and "canary" not in text + str(top)
    assert "seconds or minutes" in daemon.command("top", "--history", "x", status=2).stderr
    assert "at most 50" in daemon.command("top", "--most", "51", status=2).stderr


@pytest.mark.parametrize("ending", ["q", "signal"])
def test_it_fits_the_screen_outlasts_the_daemon_and_gives_the_terminal_back(daemon, ending):
    daemon.start(CONFIG).worker().check(user="user-{n}-" + "long" * 20, repeat=40)
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 20, 80, 0, 0))
    settings, shown = termios.tcgetattr(terminal), bytearray()
    top = daemon.spawn([program("slotgate"), "top"], stdin=terminal, stdout=terminal)

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 1 << 16))
        return text in shown

    eventually(lambda: shows(b"q quits"))
    frame = shown.partition(b"q quits")[0]
    assert b"user-" in frame and 15 < frame.count(b"\n") < 20
    rows = [line for line in frame.decode().splitlines() if "user-" in line]
    assert {(len(row), row[-1]) for row in rows} == {(80, "…")}
    if ending == "q":
        daemon.stop()
        os.write(screen, b" ")
        eventually(lambda: shows(b"Trying again"))
        os.write(screen, b"q")
    else:
        top.send_signal(signal.SIGINT)
    assert top.wait(10) == 0
    assert shows(b"\x1b[?1049l") and termios.tcgetattr(terminal) == settings
    os.close(screen)
    os.close(terminal)
