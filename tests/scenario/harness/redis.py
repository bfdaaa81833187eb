"""Real Redis servers, alone or under Sentinels, and the ways in which they fail."""

import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import redis

from .programs import TIMEOUT_SECONDS, eventually, free_port


class Redis:
    """A server on a loopback port and a Unix socket. Each setting is a line of its config."""

    def __init__(self, *settings, password=None, sentinel=False):
        self.folder = Path(tempfile.mkdtemp(prefix="slotgate-redis-"))
        self.port, self.socket = free_port(), self.folder / "redis.sock"
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.address}"
        self.process, self._password, self._is_sentinel = None, password, sentinel
        lines = [f"port {self.port}", "bind 127.0.0.1", f"unixsocket {self.socket}", "logfile log"]
        lines += [] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        lines += [f'requirepass "{password}"'] if password else []
        (self.folder / "redis.conf").write_text("\n".join([*lines, *settings, ""]))
        self.client = self.connect()

    def connect(self, database=0):
        return redis.Redis(
            unix_socket_path=str(self.socket),
            db=database,
            password=self._password,
            socket_timeout=TIMEOUT_SECONDS,
        )

    def start(self):
        """It starts empty, unless a snapshot has been restored."""
        words = ["redis-server", self.folder / "redis.conf", *["--sentinel"] * self._is_sentinel]
        self.process = subprocess.Popen(words, cwd=self.folder)
        eventually(self._answers, TIMEOUT_SECONDS)
        (self.folder / "dump.rdb").unlink(missing_ok=True)
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def flush(self):
        self.client.flushall()

    def snapshot(self):
        self.client.save()
        return (self.folder / "dump.rdb").replace(self.folder / "snapshot").read_bytes()

    def restore(self, snapshot):
        """Kills it, and starts it again from what `snapshot` returned."""
        self.kill()
        (self.folder / "dump.rdb").write_bytes(snapshot)
        self.start()

    def commands(self):
        """How often each command has run, those inside scripts included."""
        counts = self.client.info("commandstats")
        return {name.removeprefix("cmdstat_"): count["calls"] for name, count in counts.items()}

    def close(self):
        self.kill()
        self.client.connection_pool.disconnect()
        shutil.rmtree(self.folder)


class Sentinels:
    """A master, its replica, and three Sentinels. `new_redis` is the fixture."""

    NAME = "budget"

    def __init__(self, new_redis, password=None):
        self.servers = [new_redis().start()]
        master = self.servers[0]
        self.servers.append(new_redis(f"replicaof 127.0.0.1 {master.port}").start())
        eventually(lambda: master.client.info().get("slave0", {}).get("state") == "online")
        self.sentinels = [self._new_sentinel(new_redis, password) for _ in range(3)]
        addresses = ", ".join(f'"{sentinel.address}"' for sentinel in self.sentinels)
        self.settings = f'sentinels = [ {addresses} ]; master = "{self.NAME}";'
        eventually(lambda: all(self._sees_replica(sentinel) for sentinel in self.sentinels))

    def _new_sentinel(self, new_redis, password):
        return new_redis(
            f"sentinel monitor {self.NAME} 127.0.0.1 {self.servers[0].port} 2",
            f"sentinel down-after-milliseconds {self.NAME} 1000",
            f"sentinel failover-timeout {self.NAME} 2000",
            password=password,
            sentinel=True,
        ).start()

    def _sees_replica(self, sentinel):
        replicas = sentinel.client.sentinel_slaves(self.NAME)
        return replicas and replicas[0].get("master-link-status") == "ok"

    @property
    def master(self):
        _, port = self.sentinels[0].client.sentinel_get_master_addr_by_name(self.NAME)
        return next(server for server in self.servers if server.port == port)

    def fail_over(self, kill=False):
        """Returns the new master. Unless it is killed, the old one takes writes for a while yet."""
        old = self.master
        if kill:
            eventually(lambda: all(self._knows_the_others(each) for each in self.sentinels))
            old.kill()
        else:
            self.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", self.NAME)
        eventually(lambda: self.master is not old, TIMEOUT_SECONDS)
        return self.master

    def _knows_the_others(self, sentinel):
        return sentinel.client.sentinel_master(self.NAME)["num-other-sentinels"] == 2
