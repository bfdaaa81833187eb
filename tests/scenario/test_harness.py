"""The harness itself: the other scenarios mean nothing if these fail."""

import signal
import sys

import pytest
from harness import Daemon, race

ONE_A_DAY = 'user = { limits = ( { quota = "1/day"; } ); };'


@pytest.mark.parametrize(
    "fault",
    [
        "print('==1==ERROR: AddressSanitizer: heap-use-after-free', file=sys.stderr)",
        "print('gate.c:1:2: runtime error: shift exponent 64', file=sys.stderr)",
        f"os.kill(os.getpid(), {signal.SIGABRT.value})",
    ],
)
def test_a_report_or_a_crash_fails_the_test_and_nothing_is_left(fault):
    daemon = Daemon().start()
    files = daemon.segment_files()
    daemon.spawn([sys.executable, "-c", f"import os, sys; {fault}"]).wait()
    with pytest.raises(AssertionError, match="Sanitizer|runtime error|signal"):
        daemon.close()
    assert files and not any(path.exists() for path in [*files, daemon.folder])


def test_the_clock_moves_for_the_daemon_and_workers(daemon, language):
    worker = daemon.start(ONE_A_DAY, clock="2031-05-01T12:00:00Z").worker(language)
    started_at = daemon.metrics()["slotgate_start_time_seconds"]
    assert started_at == pytest.approx(daemon.clock.now(), abs=60)
    assert worker.check(user="ann")
    daemon.clock.set("2031-05-01T23:59:59Z", frozen=True)
    assert worker.check(user="ann").retry_after == pytest.approx(1, abs=0.01)
    daemon.clock.advance(1)
    assert worker.check(user="ann")


def test_a_forked_worker_races_its_parent(daemon, language):
    parent = daemon.start(ONE_A_DAY).worker(language)
    child = parent.fork()
    assert child.pid != parent.pid
    assert race([parent, child], "check", user="u{n}", repeat=100) == {"ok": 100, "quota": 100}


def test_a_reboot_removes_the_segment(daemon):
    daemon.start('user = { limits = ( { rate = "1/day"; } ); };')
    assert daemon.worker().check(user="ann")
    assert daemon.restart().worker().check(user="ann", http=True).status == 429
    assert daemon.reboot().worker().check(user="ann")
