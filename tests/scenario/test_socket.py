"""The socket: its file, who may use it, and peers that misbehave."""

import os
import random
import resource
import select
import shutil
import socket
import stat
import struct
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import eventually, program

STATUS = b"\x12\x00"  # Request { status {} }
ERROR_FIELD, STATUS_FIELD = 1, 3
REQUEST_MAX = 64 << 10
WORKERS, ADMINS, SOMEONE = 61001, 61002, 61003  # numbers that need no entry in /etc

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be other users")


def frame(body):
    return struct.pack(">I", len(body)) + body


def receive(line):
    """One answer's bytes, or None once the daemon has hung up."""
    try:
        header = line.recv(4, socket.MSG_WAITALL)
    except ConnectionResetError:
        return None
    return line.recv(struct.unpack(">I", header)[0], socket.MSG_WAITALL) if header else None


def field_of(answer):
    return answer[0] >> 3


def answers_status(line):
    line.sendall(frame(STATUS))
    return field_of(receive(line)) == STATUS_FIELD


def is_hung_up(line, seconds=0):
    watch = select.poll()
    watch.register(line, select.POLLRDHUP)
    return bool(watch.poll(seconds * 1000))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.fixture
def connect(daemon):
    def connect():
        line = lines.enter_context(socket.socket(socket.AF_UNIX))
        # Not settimeout, under which MSG_WAITALL does not wait.
        line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 20, 0))
        line.connect(str(daemon.socket))
        return line

    with ExitStack() as lines:
        yield connect


def test_frames_may_come_in_pieces_or_together(daemon, connect):
    daemon.start()
    line = connect()
    for byte in frame(STATUS):
        line.sendall(bytes([byte]))
        time.sleep(0.005)
    line.sendall(frame(STATUS) * 20)
    line.shutdown(socket.SHUT_WR)
    assert [field_of(receive(line)) for _ in range(21)] == [STATUS_FIELD] * 21
    assert receive(line) is None


def test_a_bad_frame_is_explained_and_ends_only_its_connection(daemon, connect):
    daemon.start()
    bystander = connect()
    for sent, explanation in [
        (struct.pack(">I", REQUEST_MAX + 1), b"1 to 65536"),
        (b"GET / HTTP/1.1\r\n\r\n", b"big-endian length"),
        (frame(b""), b"1 to 65536"),
        (frame(b"\xff" * 9), b"does not hold a Request"),
    ]:
        line = connect()
        line.sendall(sent)
        answer = receive(line)
        assert field_of(answer) == ERROR_FIELD and explanation in answer
        assert receive(line) is None
    assert answers_status(bystander)


def test_a_call_from_a_later_version_is_refused(daemon, connect):
    daemon.start()
    line = connect()
    line.sendall(frame(b"\xfa\x06\x00"))  # field 111
    assert b"no call that slotgated" in receive(line)
    assert answers_status(line)


def random_message(chance, depth):
    """Well-formed fields with any numbers, so that many pass the decoder and reach a handler."""
    words = [
        b"",
        b"user",
        b"token",
        b"ip",
        b"global",
        b"channel",
        b"shadow",
        b"5 tokens",
        b"\xff\0",
    ]
    body = b""
    for _ in range(chance.randrange(4)):
        number = chance.randrange(1, 7 if depth else 3)
        if chance.random() < 0.15:
            body += bytes([number << 3]) + chance.choice([b"\x00", b"\x01", b"\xff" * 9 + b"\x01"])
            continue
        nested = depth and chance.random() < 0.5
        value = random_message(chance, depth - 1) if nested else chance.choice(words)
        body += bytes([number << 3 | 2, len(value)]) + value
    return body[:127]


def test_every_call_with_any_content_is_answered(daemon, connect):
    daemon.start('user = { limits = ( { quota = "10 tokens/day"; } ); };')
    chance, line, carried_out = random.Random(1), connect(), 0
    for round_ in range(1900):
        tag = (round_ % 19 + 1) << 3 | 2
        body = random_message(chance, 1) if round_ >= 19 else b""
        line.sendall(frame(bytes([tag, 1] if tag > 127 else [tag]) + bytes([len(body)]) + body))
        answer = receive(line)
        carried_out += field_of(answer) != ERROR_FIELD
        if b"does not hold a Request" in answer:
            line.close()
            line = connect()
    assert carried_out > 100
    assert answers_status(line)


def test_stalled_peers_are_dropped_and_idle_ones_stay(daemon, connect):
    daemon.start()
    idle, half_header, dripping, deaf = connect(), connect(), connect(), connect()
    half_header.sendall(b"\0\0")
    dripping.sendall(struct.pack(">I", 1000))
    assert deaf.send(frame(STATUS) * 20000, socket.MSG_DONTWAIT) > 10000
    began = time.monotonic()
    while not is_hung_up(dripping, 0.4):
        assert time.monotonic() - began < 20
        dripping.send(b"x")
        assert answers_status(connect())
    assert time.monotonic() - began > 4
    assert is_hung_up(half_header, 5) and is_hung_up(deaf, 5)
    assert answers_status(idle)


def field(number, value):
    """A field of bytes or of a message. Its length always takes two bytes, as protobuf allows."""
    return bytes([number << 3 | 2, len(value) & 127 | 128, len(value) >> 7]) + value


def test_large_answers_are_paged_and_do_not_pile_up(daemon, connect):
    daemon.start()
    line = connect()
    for number in range(520):
        subject = field(1, b"token") + field(2, b"sk-%d" % number)
        line.sendall(frame(field(5, field(1, subject) + field(8, b"u" * 4096))))  # set, with a user
        assert field_of(receive(line)) != ERROR_FIELD
    assert len({row["key"] for row in daemon.json("overrides")["overrides"]}) == 520
    assert len(daemon.json("audit")["changes"]) == 520
    deaf = [connect() for _ in range(20)]
    for line in deaf:
        line.sendall(frame(field(7, b"")))  # overrides, whose first page is just under 2 MiB
        line.recv(1, socket.MSG_PEEK)
    assert [is_hung_up(line) for line in deaf] == [True] * 4 + [False] * 16
    assert len(receive(deaf[-1])) > 2_000_000


def test_a_peer_that_hangs_up_in_mid_call_harms_nothing(daemon, connect):
    daemon.start()
    for _ in range(20):
        with connect() as line:
            line.sendall(frame(b"\x6a\x00"))  # reload
    eventually(lambda: daemon.log.count("reloaded") == 20)
    assert answers_status(connect())


def test_at_the_limit_idle_connections_make_way(daemon, connect):
    daemon.start(
        'user = { limits = ( { quota = "100 tokens"; } ); };',
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
    )
    worker = daemon.worker()
    assert worker.consume(user="ann", usage={"input_tokens": 1})
    lines = []
    for _ in range(200):
        lines.append(connect())
        assert answers_status(lines[-1])
    assert [is_hung_up(line) for line in lines] == [True] * 136 + [False] * 64
    assert daemon.log.count("closing idle ones") == 1
    assert worker.consume(user="ann", usage={"input_tokens": 1})
    assert daemon.json("usage", "user", "ann")["limits"][0]["used"] == 2


def test_with_no_descriptors_left_the_daemon_rests_and_recovers(daemon, connect):
    pid = daemon.start().process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    line = connect()
    eventually(lambda: "Too many open files" in daemon.log)
    before = cpu_seconds(pid)
    time.sleep(0.5)
    assert cpu_seconds(pid) - before < 0.1
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert answers_status(line)


def test_a_stale_socket_is_replaced_and_a_clean_stop_leaves_none(daemon):
    daemon.start().kill()
    assert daemon.socket.is_socket()
    assert daemon.start().json("status")["pid"] == daemon.process.pid
    daemon.stop()
    assert not daemon.socket.exists() and daemon.segment_files()


def test_a_file_in_the_sockets_place_is_left_alone(daemon):
    daemon.configure().socket.write_text("precious")
    assert "is not a socket" in daemon.run("slotgated", "-c", daemon.config, status=1).stderr
    assert daemon.socket.read_text() == "precious"


@pytest.mark.parametrize("shared", ["socket", "segment", "state_dir"])
def test_a_second_daemon_is_refused_and_disturbs_nothing(daemon, new_daemon, shared):
    daemon.start('user = { limits = ( { quota = "1/day"; } ); };')
    second = new_daemon().configure(f'{shared} = "{getattr(daemon, shared)}";')
    assert "another" in second.run("slotgated", "-c", second.config, status=1).stderr
    assert daemon.json("status")["pid"] == daemon.process.pid
    assert daemon.worker().check(user="ann", repeat=2).results == {"ok": 1, "quota": 1}


def test_folders_are_made_whatever_the_umask(daemon):
    daemon.socket = daemon.folder / "run/slotgate/slotgate.sock"
    daemon.start(umask=0o077)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (daemon.socket, *daemon.socket.parents)]
    assert modes[:3] == [0o660, 0o755, 0o755]


@pytest.fixture
def run_as(daemon):
    """Runs the command as another user, from a copy that they can reach."""
    copy = shutil.copy(program("slotgate"), daemon.folder)

    def run_as(*words, user=SOMEONE, group=SOMEONE, groups=()):
        options = {"user": user, "group": group, "extra_groups": groups, "text": True}
        process = daemon.spawn(
            [copy, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        output = process.communicate()[0]
        return process.returncode, output

    return run_as


GROUPS = f'group = "{WORKERS}"; admin_group = "{ADMINS}";'
PAYING = """
token = { limits = ( { quota = "100 tokens"; } ); keys = ( { key = "sk-1"; name = "ci"; } ); };
"""
ADMIN_CALLS = [
    "set user ann --unlimited",
    "unset user ann",
    "overrides",
    "block user ann",
    "unblock user ann",
    "cooldown channel a --for 1s",
    "forget user ann",
    "mode shadow --for 1m",
    "reload",
    "reset user ann",
    "topup user ann 1 USD",
    "credit user ann 1 USD",
    "report",
    "export",
    "audit",
    "backup -",
    "usage token",
]


@as_root
def test_outsiders_reach_neither_socket_nor_segment_nor_ledger(daemon, run_as):
    daemon.start(GROUPS)
    status, output = run_as("status", groups=[ADMINS])
    assert status == 2 and "ermission" in output
    assert daemon.socket.stat().st_gid == WORKERS
    for path in [daemon.socket, daemon.state_dir, *daemon.segment_files()]:
        assert path.stat().st_mode & 0o007 == 0, path


@as_root
def test_workers_book_and_ask_but_change_nothing(daemon, run_as):
    daemon.start(GROUPS + PAYING)
    for call in ["status", "consume --token sk-1 --input-tokens 7", "usage token sk-1"]:
        assert run_as(*call.split(), groups=[WORKERS])[0] == 0
    for call in ADMIN_CALLS:
        status, output = run_as(*call.split(), groups=[WORKERS])
        assert status == 2 and "admin" in output, call
    # To a worker, a name is only some other token's text.
    assert run_as("consume", "--token", "ci", "--input-tokens", "50", group=WORKERS)[0] == 0
    assert daemon.json("usage", "token", "ci")["limits"][0]["used"] == 7
    assert daemon.json("audit")["changes"] == []


@as_root
def test_the_admin_group_counts_as_primary_or_supplementary(daemon, run_as):
    daemon.start(GROUPS)
    many = [*range(62000, 62200), WORKERS, ADMINS]
    assert run_as("block", "user", "ann", group=ADMINS, groups=[WORKERS])[0] == 0
    assert run_as("unblock", "user", "ann", groups=many)[0] == 0
    assert [row["caller"] for row in daemon.json("audit")["changes"]] == [f"uid {SOMEONE}"] * 2
    daemon.reload(f'group = "{WORKERS}";')
    assert run_as("block", "user", "ann", groups=many)[0] == 2


@as_root
def test_the_daemons_own_user_is_an_admin(daemon, run_as):
    os.chown(daemon.configure().folder, SOMEONE, SOMEONE)
    copy = shutil.copy(program("slotgated"), daemon.folder)
    daemon.process = daemon.spawn(
        [copy, "-c", daemon.config], "daemon", user=SOMEONE, group=SOMEONE, extra_groups=[]
    )
    eventually(lambda: "ready" in daemon.log)
    assert run_as("block", "user", "ann")[0] == 0
    assert run_as("block", "user", "bob", user=SOMEONE + 1)[0] == 2
    daemon.command("block", "user", "cat")
