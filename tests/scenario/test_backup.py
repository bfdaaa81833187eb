"""`slotgate backup`, and going on from its file."""

import os
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from harness import eventually, program
from harness.books import booked, tokens, used
from policies import limited

pytestmark = pytest.mark.usefixtures("small_room")

QUOTAS = limited("user", 'quota = "1B tokens";', 'quota = "1B";')


def ask(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as ledger:
        return ledger.execute(sql).fetchall()


def pad(daemon, mebibytes):
    """So that a backup takes many steps and parts."""
    sql = f"INSERT INTO facts VALUES ('padding', randomblob({mebibytes << 20}))"
    ask(daemon.state_dir / "ledger.db", sql)


def restored(daemon, backup):
    daemon.state_dir.mkdir()
    shutil.copy(backup, daemon.state_dir / "ledger.db")
    return daemon.start(QUOTAS)


def snapshots(daemon):
    links = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
    return [link for link in links if "-snapshot" in os.path.realpath(link)]


def stuck_backup(daemon):
    """It has its first part, and waits for its reader."""
    backup = daemon.spawn([program("slotgate"), "backup", "-"], stdout=subprocess.PIPE)
    assert backup.stdout.read(15) == b"SQLite format 3"
    return backup


def test_another_host_goes_on_from_a_backup_made_under_load(daemon, new_daemon):
    pad(daemon.start(QUOTAS), 4)
    worker, busy = daemon.workers(2)
    busy.send("consume", user="bob", usage=tokens(3), for_ms=500)
    eventually(lambda: used(daemon, "user", "bob")[0])
    daemon.command("credit", "user", "ann", "5 USD")
    assert worker.consume(user="ann", usage=tokens(100), id="once")
    assert worker.acquire(user="ann", then="settle", usage=tokens(10), repeat=50)
    assert worker.check(user="ann", repeat=7)
    backup = daemon.folder / "backup.db"
    assert daemon.json("backup", backup, umask=0) == {"bytes": backup.stat().st_size}
    assert backup.stat().st_mode & 0o777 == 0o600
    assert busy.receive() and not snapshots(daemon)
    assert ask(backup, "PRAGMA integrity_check") == [("ok",)]

    other = new_daemon()
    other.settings = daemon.settings
    assert restored(other, backup).worker().consume(user="ann", usage=tokens(100), id="once")
    assert used(other, "user", "ann") == used(daemon, "user", "ann") == [600, 57]
    assert other.json("usage", "user", "ann")["credit"][0]["remaining"] == "5.00"
    assert used(other, "user", "bob")[0] == booked(other, "user", "bob")[1] > 0


def test_a_stuck_backup_holds_up_nothing_and_gives_way_to_the_next(daemon):
    pad(daemon.start(QUOTAS), 2)
    first = stuck_backup(daemon)
    daemon.command("consume", "--user", "ann", "--input-tokens", "5")
    assert booked(daemon)[1] == 5
    assert ask(daemon.state_dir / "ledger.db", "PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]
    second = stuck_backup(daemon)
    assert len(snapshots(daemon)) == 1
    assert first.stdout.read() and first.wait() == 2
    assert "back up again" in "".join(daemon.logs())
    (daemon.folder / "piped.db").write_bytes(b"SQLite format 3" + second.stdout.read())
    assert second.wait() == 0
    assert ask(daemon.folder / "piped.db", "SELECT input_tokens FROM items") == [(5,)]

    stuck_backup(daemon)
    daemon.kill()
    assert not list(daemon.state_dir.glob("*snapshot*"))


def test_a_backup_that_fails_leaves_no_file_and_replaces_none(daemon):
    def refusal(name, **options):
        return daemon.command("backup", name, status=2, **options).stderr

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "cannot reach slotgated" in refusal("new.db")
    daemon.start()
    assert "replaces nothing" in refusal(daemon.state_dir / "ledger.db")
    assert "cannot write nowhere/new.db: No such file" in refusal("nowhere/new.db")
    assert "needs a file's name" in refusal("")
    assert "File too large" in refusal("new.db", preexec_fn=little_room, restore_signals=False)
    assert not list(daemon.folder.glob("new.db*"))
