"""Bad input, a damaged segment, and tokens that must stay secret."""

import hashlib
import mmap
import random
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest
from harness import eventually, program, free_port
from policies import KINDS, PRICES, admitted, books, limit, limited, listed, spend, tokens

pytestmark = pytest.mark.usefixtures("small_room")

TEXTS = ["token", "user", "channel", "model", "token_plan", "user_plan", "group", "id"]
BAD_ADDRESSES = ["", "1.2.3", "1.2.3.4.5", "256.1.1.1", "1..2.3", "1.2.3.4\0", "1.2.3.4/8", "::g"]
BAD_ADDRESSES += ["1::2::3", "1:2:3:4:5:6:7:8:9", "localhost", "1" * 5000]


def test_a_bad_request_is_an_error_that_counts_nothing(daemon, language):
    worker = daemon.start(limited("global", limit("quota", 2))).worker(language)
    for address in BAD_ADDRESSES:
        for call in ("check", "acquire", "consume"):
            answer = worker.call(call, ip=address, usage=tokens(1))
            assert answer.result == "invalid" and "ip" in answer.error.lower(), (call, address)
    for field in TEXTS:
        answer = worker.acquire(**{"user": "ann", "token": "t", field: "k" * 4097})
        assert answer.result == "invalid" and "4096" in answer.error.replace(",", ""), field
    for tier in ("token", "user"):
        answer = worker.check(**{tier: "ann", f"{tier}_plan": "gold"})
        assert answer.result == "unknown_plan" and "gold" in answer.error
    assert worker.check(group="nobody").result == "unknown_group"
    assert admitted(worker, 5) == 2 and books(daemon) == 0


@pytest.mark.parametrize("field", ["requests", "input_tokens", "cost_nanodollars"])
def test_a_huge_amount_never_wraps_round(daemon, field):
    amounts = ["10", "10 tokens", "$10"]
    limits = [limit(kind, amount) for kind in ("rate", "window", "quota") for amount in amounts]
    worker = daemon.start(PRICES + limited("user", *limits)).worker()
    request = {"user": "ann", "model": "big", "input_tokens": 1}
    for bits in (32, 40, 48, 56, 62):
        answer = worker.acquire(**{**request, field: 16 * 10**9 + 2**bits})
        assert answer.result in ("too_large", "invalid"), bits
    assert admitted(worker, 20, "acquire", **request) == 10


def test_before_any_daemon_has_run_there_is_no_segment(daemon, language):
    opened = daemon.worker(language, must_open=False).opened
    assert opened.result == "no_segment" and "slotgated" in opened.error


def test_a_segment_of_another_version_is_refused(daemon):
    daemon.start().stop()
    with open(f"/dev/shm{daemon.segment}", "r+b") as segment:
        segment.write(b"\xff")  # the layout's signature comes first
    opened = daemon.worker(must_open=False).opened
    assert opened.result == "no_segment" and "version" in opened.error
    assert "version" in daemon.run("slotgated", "-c", daemon.config, status=None).stderr


def test_too_little_shared_memory_is_an_error_that_takes_none(daemon):
    apart = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1m small /dev/shm"
    if subprocess.run([*apart, mount], capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed here")
    script = f'{mount} && {{ "$0" -c "$1" || echo failed; find /dev/shm -type f -size +0; }}'
    words = [*apart, script, program("slotgated"), daemon.configure().config]
    process = daemon.spawn(words, "daemon", stdout=subprocess.PIPE, text=True)
    assert process.communicate(timeout=60)[0] == "failed\n"
    assert "/dev/shm" in daemon.log and "capacity" in daemon.log


def test_a_tokens_text_is_kept_nowhere(daemon, language):
    listed_key, stranger = "sk-CANARY-listed-0123456789", "sk-CANARY-stranger-0123456789"
    limits = listed(*(limit(kind, 6) for kind in KINDS), limit("quota", "$1", "each_model = true;"))
    entry = f'keys = ( {{ key = "{listed_key}"; name = "ci"; user = "ann"; }} );'
    daemon.start(f"{PRICES} token = {{ {limits} {entry} }};")
    worker, doomed = daemon.workers(2, language)
    said = []
    for key in (listed_key, stranger):
        request = {"token": key, "model": "big", "usage": tokens(1), "http": True}
        said += [doomed.acquire(**request), worker.acquire(then="settle", durable=True, **request)]
        said += [worker.consume(id="one", **request), worker.check(token_plan="gold", **request)]
        said += [worker.consume(id="one", **{**request, "usage": tokens(2)})]
        said += [worker.acquire(token=key, model="unpriced"), worker.check(token=key * 200)]
        said += [worker.check(token=key, ip="bad"), worker.check(repeat=5000, **request)]
        said += [
            worker.check(**request),
            daemon.command("check", "--token", key, status=None).stdout,
        ]
        for words in (["usage"], ["report"], ["reset"], ["block"], ["unblock"], ["set"]):
            done = daemon.command(*words, "token", key, status=None)
            said += [done.stdout, done.stderr]
    doomed.kill()
    eventually(lambda: books(daemon) > 1000)
    said += [daemon.command(*words.split()).stdout for words in ("report token", "export", "audit")]
    said += [daemon.get("/metrics").text, daemon.reload().stdout]
    files = [path for path in daemon.folder.rglob("*") if path.is_file() and path != daemon.config]
    kept = {path: path.read_bytes() for path in files + daemon.segment_files()}
    assert "CANARY" not in repr(said)
    assert [path for path, content in kept.items() if b"CANARY" in content] == []
    assert hashlib.sha256(stranger.encode()).hexdigest()[:12] in repr(said)
    assert any(b"big" in content for content in kept.values()), "the search can find a name"


def scribble(path, chance, wholly):
    """Damages words that are in use, which random offsets in a sparse table would seldom hit."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as segment:
        lines = [at for at in range(64, len(segment) - 63, 64) if any(segment[at : at + 64])]
        for at in chance.choices(lines, k=400):
            size = chance.choice([1, 2, 4, 8])
            at += chance.randrange(0, 64, size)
            small = chance.randrange(200).to_bytes(size, "little")
            segment[at : at + size] = chance.choice([chance.randbytes(size), b"\xff" * size, small])
        if wholly:
            segment[64:] = chance.randbytes(len(segment) - 64)


@pytest.mark.parametrize("seed", range(4))
def test_no_bytes_in_the_segment_crash_or_hang_the_daemon(daemon, seed):
    limits = [limit(kind, 500) for kind in KINDS] + [limit("window", "1M tokens")]
    limits += ['quota = "$9/day"; each_model = true;']
    room = "capacity = { ip = 200; token = 200; user = 200; pool = 9; channel = 9; leases = 512; };"
    tiers = ["global", "ip", "token", "user"]
    port = free_port()
    endpoint = f'http_check = {{ listen = "{port}"; trusted_proxies = [ "127.0.0.1" ]; }};'
    daemon.start(PRICES + room + endpoint + "".join(limited(tier, *limits) for tier in tiers))
    worker = daemon.worker()
    request = {"ip": "{ip}", "token": "t{n}", "user": "u{n}", "model": "big", "repeat": 50}
    assert worker.acquire(**request) and spend(worker, 5, **request)
    scribble(f"/dev/shm{daemon.segment}", random.Random(seed), wholly=seed % 4 == 0)
    worker.kill()
    for _ in range(2):
        for n in range(50):
            keys = {"x-api-key": f"t{n}", "X-Slotgate-User": f"u{n}", "X-Slotgate-Model": "big"}
            with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
                connection.request("GET", "/check", headers=keys)
                assert connection.getresponse().status
        for user in ("u1", "u2", "new"):
            daemon.command("usage", "user", user, status=None)
        daemon.command("consume", "--user", "u3", "--model", "big", "--cost", "1", status=None)
        daemon.command("forget", "user", "u4", status=None)
        daemon.command("reload", status=None)
        assert daemon.json("status")["pid"] == daemon.process.pid and daemon.metrics()
        daemon.restart()
