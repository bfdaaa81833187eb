"""Several daemons that share their limits through one Redis."""

import time
from concurrent.futures import ThreadPoolExecutor

SMALL_ROOM = "{ ip = 2000; token = 2000; user = 2000; leases = 4000; }"


class Cluster:
    """The arguments are fixtures. It reads as a list of its hosts, each of which is a Daemon."""

    def __init__(self, new_daemon, new_redis, new_proxy):
        self._new_daemon, self.new_redis, self._new_proxy = new_daemon, new_redis, new_proxy
        self.hosts, self.redis = [], None
        self._snippet, self._settings, self._connection, self._proxied = "", "", None, False

    def start(self, snippet="", hosts=3, settings="", connection=None, proxied=False, skews=()):
        """`settings` go in `cluster`. `connection` stands there in place of `redis = ...;`."""
        if not connection and not self.redis:
            self.redis = self.new_redis().start()
        self._snippet, self._settings = snippet, settings
        self._connection, self._proxied = connection, proxied
        joined = [self.join() for _ in range(hosts)]
        clocks = [time.time() + skew if skew else None for skew in skews] or [None] * hosts
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda host, clock: host.start(clock=clock), joined, clocks))
        return self

    def join(self, host=None):
        """Writes the cluster's config for one more host, and leaves it to be started."""
        host = host or self._new_daemon()
        host.name = f"host{len(self.hosts)}"
        host.proxy = self._new_proxy(self.redis.port) if self._proxied else None
        connection = self._connection or f'redis = "{(host.proxy or self.redis).url}";'
        host.settings["cluster"] = f'{{ {connection} host = "{host.name}"; {self._settings} }}'
        host.settings.setdefault("capacity", SMALL_ROOM)
        self.hosts.append(host.configure(self._snippet))
        return host

    def workers(self, each=1, language="c"):
        return [worker for host in self.hosts for worker in host.workers(each, language)]

    def __getitem__(self, index):
        return self.hosts[index]

    def __len__(self):
        return len(self.hosts)
