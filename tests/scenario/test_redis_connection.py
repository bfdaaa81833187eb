"""The connection to Redis by itself, through a probe that prints what it is told."""

import queue
import subprocess
import threading
import time

import pytest
from harness import program
from harness.redis import Sentinels

COUNTER, CHANNEL = "slotgate:{default}:probe", "slotgate:{default}:0:probe"


class Probe:
    def __init__(self, daemon, settings):
        daemon.configure(f"cluster = {{ {settings} }};")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = daemon.spawn([program("redis_probe"), daemon.config], **pipes)
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=lambda: [*map(self._lines.put, self.process.stdout)])
        self._reader.start()

    def send(self, *lines):
        print(*lines, sep="\n", file=self.process.stdin, flush=True)

    def next(self):
        return self._lines.get(timeout=20).strip()

    def until(self, start):
        deadline = time.monotonic() + 20
        while not (line := self.next()).startswith(start):
            assert time.monotonic() < deadline, line
        return line

    def ask(self, line):
        self.send(line)
        return self.until("reply").removeprefix("reply ")

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(20) == 0
        self._reader.join()


@pytest.fixture
def connect(daemon):
    probes = []

    def start(settings):
        probes.append(Probe(daemon, settings if ";" in settings else f'redis = "{settings}";'))
        return probes[-1]

    yield start
    for probe in probes:
        probe.close()


def test_commands_scripts_and_messages(connect, redis):
    probe = connect(f"redis://localhost:{redis.port}")
    assert probe.next() == f"up {redis.client.info()['master_replid']}"
    probe.send("script 1", f"GET {COUNTER}", "script 2", "NONSENSE")
    assert [probe.next() for _ in range(3)] == ["reply 1", "reply 1", "reply 3"]
    assert probe.next().startswith("reply ERR unknown command")
    assert redis.client.publish(CHANNEL, "hello") == 1
    assert probe.next() == "message hello"
    assert (redis.commands()["eval"], redis.commands()["evalsha"]) == (1, 1)


def test_a_forgotten_script_is_sent_again_but_never_out_of_order(connect, redis):
    probe = connect(redis.url)
    probe.until("up")
    assert probe.ask("script 1") == "1"
    redis.client.script_flush()
    assert probe.ask("script 1") == "2"
    redis.client.script_flush()
    probe.send("script 1", "PING")
    assert [probe.next(), probe.next()] == ["reply lost"] * 2
    probe.until("up")
    assert probe.ask("script 1") == "3"


def test_a_unix_socket_a_database_and_a_password(connect, new_redis, daemon):
    redis = new_redis(password="p@ss/word#1").start()
    (daemon.folder / "password").write_text("\ufeffp@ss/word#1\r\n")
    probe = connect(f'redis = "unix://{redis.socket}?db=3"; password_file = "password";')
    probe.until("up")
    assert probe.ask("script 5") == "5"
    probe = connect(f"redis://:p%40ss%2Fword%231@{redis.address}/3")
    probe.until("up")
    assert probe.ask("script 5") == "10"
    assert redis.connect(3).get(COUNTER) == b"10"


@pytest.mark.parametrize(
    ("lines", "login", "cause"),
    [
        (["requirepass right"], ":hunter2@", "the login was refused (WRONGPASS)"),
        (["requirepass right"], "", "NOAUTH"),
        (['rename-command AUTH ""'], ":hunter2@", "the login was refused (ERR)"),
        (["user u on >hunter2 ~* resetchannels +@all"], "u:hunter2@", "NOPERM"),
        (["maxmemory 1gb", "maxmemory-policy volatile-lru"], "", "noeviction"),
    ],
)
def test_an_unfit_server_is_refused_with_the_cause(connect, new_redis, lines, login, cause):
    redis = new_redis(*lines, password="right" if "requirepass right" in lines else None).start()
    line = connect(f"redis://{login}{redis.address}").next()
    assert line.startswith(f"down {redis.address}: ") and cause in line and "hunter2" not in line


def test_it_comes_up_late_and_a_restart_changes_the_history(connect, new_redis):
    redis = new_redis()
    probe = connect(redis.url)
    assert probe.next() == f"down {redis.address}: Connection refused"
    assert probe.ask("PING") == "lost"
    redis.start()
    first = probe.until("up")
    redis.restore(redis.snapshot())
    assert probe.until("up") != first


def test_a_master_that_becomes_a_replica_is_left(connect, new_redis):
    redis, other = new_redis().start(), new_redis()
    probe = connect(redis.url)
    probe.until("up")
    redis.client.replicaof("127.0.0.1", other.port)
    assert probe.ask("script 1") == "lost"
    assert "it is a replica" in probe.until(f"down {redis.address}: it is a")


def test_a_lost_reply_is_not_sent_again(connect, redis, new_proxy):
    proxy = new_proxy(redis.port)
    probe = connect(proxy.url)
    probe.until("up")
    proxy.swallow_reply()
    assert probe.ask("script 1") == "lost"
    probe.until("up")
    assert (probe.ask("script 1"), proxy.swallowed) == ("2", 1)


@pytest.mark.slow
def test_silence_ends_the_connection_whether_or_not_it_is_in_use(connect, redis, new_proxy):
    proxy = new_proxy(redis.port)
    probe = connect(proxy.url)
    probe.until("up")
    redis.freeze()
    began = time.monotonic()
    assert probe.ask("PING") == "lost"
    assert 0.9 < time.monotonic() - began < 2
    assert probe.next().endswith("no answer for a second")
    redis.thaw()
    probe.until("up")
    proxy.black_hole()
    assert probe.next().endswith("no answer for a second")
    proxy.heal()
    probe.until("up")


@pytest.mark.slow
def test_a_first_replica_changes_the_history_on_a_live_connection(connect, redis, new_redis):
    probe = connect(redis.url)
    probe.until("up")
    new_redis(f"replicaof 127.0.0.1 {redis.port}").start()
    assert probe.next().endswith("its replication id has changed")
    assert probe.next() == f"up {redis.client.info()['master_replid']}"


@pytest.mark.slow
def test_it_follows_most_of_the_sentinels(connect, new_redis):
    group = Sentinels(new_redis, password="watchword")
    login = 'sentinel_password = "watchword";'
    assert "no master of that name" in connect(group.settings.replace("budget", "x") + login).next()
    assert "it is a Sentinel" in connect(f"redis://:watchword@{group.sentinels[0].address}").next()
    for sentinel in group.sentinels:
        rights = ["on", ">pw", "+sentinel|get-master-addr-by-name"]
        sentinel.client.execute_command("ACL", "SETUSER", "asker", *rights)
    probe = connect(group.settings + 'sentinel_user = "asker"; sentinel_password = "pw";')
    first = probe.next()
    assert first.startswith("up")
    master = group.fail_over(kill=True)
    assert probe.until("up") != first
    assert probe.ask("script 7") == "7" and master.client.get(COUNTER) == b"7"

    group.sentinels[1].kill()
    time.sleep(1.3)
    probe.send("PING")
    assert probe.next() == "reply PONG"
    group.sentinels[2].freeze()
    assert "no longer name it" in probe.next()
    group.sentinels[2].thaw()
    probe.until("up")
