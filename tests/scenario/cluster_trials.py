"""The loads and the faults that a cluster is put through, by the scenarios and for the figures."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain

from harness import Daemon, eventually
from harness.cluster import Cluster
from harness.load import PATTERNS, Case, Load, Trial, limits_of, sleep_until, start_trials
from harness.proxy import Proxy
from harness.redis import Redis, Sentinels

CASES = [
    Case("quota", "requests", "check", 1000),
    Case("quota", "tokens", "lease", 500),
    Case("quota", "money", "lease", 500),
    Case("quota", "money", "consume", 200),
    Case("rate", "requests", "check", 300),
    Case("rate", "money", "lease", 100),
    Case("rate", "tokens", "consume", 30),
    Case("window", "requests", "check", 300),
    Case("window", "tokens", "lease", 100),
    Case("concurrent", "requests", "lease", 100),
]


class ScratchCluster(Cluster):
    """A cluster that needs no fixtures, for a `with` statement."""

    def __init__(self):
        self._parts = ExitStack()
        super().__init__(*map(self._maker, (Daemon, Redis, Proxy)))

    def _maker(self, kind):
        return lambda *given, **named: self._parts.enter_context(closing(kind(*given, **named)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._parts.close()


def run_healthy(seconds, cases=CASES, patterns=PATTERNS, alone=False):
    """With `alone`, the same traffic all goes to one daemon that is in no cluster."""
    trials = [Trial(case, pattern) for case in cases for pattern in patterns]
    with ScratchCluster() as cluster, closing(Daemon()) as single:
        config = limits_of(trials)
        start_trials(
            [single.start(config)] * 3 if alone else cluster.start(config), trials, seconds
        )
        for trial in trials:
            trial.calls()
    return trials


# --- Faults. Each is a generator: it starts the cluster, and then yields the seconds to wait. ---

OUTAGE_SECONDS = 5  # long enough for loans to lapse and be lent again
LAPSE_SECONDS = 3.2  # long enough for hosts to stop using their loans, but not for Redis to notice
FAULTS = {}


def fault(steps):
    FAULTS[steps.__name__] = steps
    return steps


@fault
def redis_killed(cluster, config, _):
    cluster.start(config)
    yield 1.5
    cluster.redis.kill()
    yield OUTAGE_SECONDS
    cluster.redis.start()


@fault
def redis_and_a_daemon_killed(cluster, config, _):
    cluster.start(config)
    yield 1.5
    cluster.redis.kill()
    cluster[0].kill()
    yield LAPSE_SECONDS
    cluster.redis.start()
    cluster[0].start()


@fault
def all_hosts_cut_off_briefly(cluster, config, _):
    cluster.start(config, proxied=True)
    yield 1.5
    for host in cluster:
        host.proxy.cut()
    yield LAPSE_SECONDS
    for host in cluster:
        host.proxy.heal()


@fault
def redis_frozen(cluster, config, _):
    cluster.start(config)
    yield 1.5
    cluster.redis.freeze()
    yield OUTAGE_SECONDS
    cluster.redis.thaw()


@fault
def redis_flushed(cluster, config, _):
    cluster.start(config)
    for seconds in (1.5, 0.05, 1.2, 2):
        yield seconds
        cluster.redis.flush()


@fault
def redis_rolled_back(cluster, config, _):
    cluster.start(config)
    yield 0.3
    snapshot = cluster.redis.snapshot()
    for seconds in (2, 3):
        yield seconds
        cluster.redis.restore(snapshot)


@fault
def host_cut_off(cluster, config, _):
    cluster.start(config, proxied=True)
    yield 1.5
    cluster[0].proxy.cut()
    yield OUTAGE_SECONDS
    cluster[0].proxy.heal()


@fault
def host_black_holed_with_clocks_apart(cluster, config, _):
    cluster.start(config, proxied=True, skews=(-5, 0, 5))
    yield 1.5
    cluster[0].proxy.black_hole()
    yield OUTAGE_SECONDS
    cluster[0].proxy.heal()


@fault
def flushed_while_a_host_is_cut_off(cluster, config, _):
    cluster.start(config, proxied=True)
    yield 1.5
    cluster[0].proxy.cut()
    cluster.redis.flush()
    yield OUTAGE_SECONDS
    cluster[0].proxy.heal()


@fault
def replies_lost(cluster, config, _):
    cluster.start(config, proxied=True)
    for turn in range(24):
        yield 0.25
        cluster[turn % 3].proxy.swallow_reply()
    assert all(host.proxy.swallowed for host in cluster)


@fault
def links_slow(cluster, config, _):
    cluster.start(config, proxied=True)
    yield 1
    cluster[0].proxy.delay_seconds, cluster[1].proxy.delay_seconds = 0.4, 0.05
    yield OUTAGE_SECONDS
    cluster[0].proxy.delay_seconds = cluster[1].proxy.delay_seconds = 0


@fault
def host_killed(cluster, config, trials):
    cluster.start(config)
    yield 1.5
    cluster[0].kill()
    for load in (load for trial in trials for load in trial.loads if load.host is cluster[0]):
        load.kill()


@fault
def daemon_killed_under_its_workers(cluster, config, _):
    cluster.start(config)
    yield 1.5
    cluster[0].kill()
    yield OUTAGE_SECONDS
    cluster[0].start()


@fault
def failed_over_with_the_old_master_alive(cluster, config, _):
    group = Sentinels(cluster.new_redis)
    cluster.start(config, connection=group.settings)
    yield 1.5
    group.fail_over()


@fault
def failed_over_from_a_dead_master(cluster, config, _):
    group = Sentinels(cluster.new_redis)
    cluster.start(config, connection=group.settings)
    yield 1.5
    group.fail_over(kill=True)


FAULT_SECONDS = 9


def fault_trials():
    return [
        Trial(Case("rate", "requests", "check", 450, seconds=2), per_second=600),
        Trial(Case("rate", "tokens", "lease", 100, seconds=10), per_second=120),
        Trial(Case("window", "tokens", "lease", 100)),
        Trial(Case("concurrent", "requests", "lease", 40)),
        Trial(Case("quota", "money", "lease", 400), per_second=150),  # runs out during the fault
        Trial(Case("quota", "requests", "check", 150), per_second=150),  # and this one before it
    ]


def run_fault(name):
    trials = fault_trials()
    with ScratchCluster() as cluster:
        steps = FAULTS[name](cluster, limits_of(trials), trials)
        first = next(steps)
        moment = start_trials(cluster, trials, FAULT_SECONDS, head_start=0.5)
        for seconds in chain([first], steps):
            sleep_until(moment := moment + seconds)
        for trial in trials:
            trial.calls()
        worker = cluster[-1].worker()
        eventually(lambda: worker.check(user=trials[0].key, requests=50))  # far above a reserve
    return trials


def run_faults(names):
    """Side by side, as they mostly wait. Each result is a future."""
    with ThreadPoolExecutor(len(names)) as pool:
        return {name: pool.submit(run_fault, name) for name in names}


# --- What Redis is asked to do ---

SENT = {"eval", "evalsha", "info", "subscribe"}


def commands_during(redis, seconds):
    """Those that the hosts sent, and those with the ones that their scripts ran."""
    before = redis.commands()
    time.sleep(seconds)
    ran = {name: calls - before.get(name, 0) for name, calls in redis.commands().items()}
    return sum(ran.get(name, 0) for name in SENT), sum(ran.values())


def run_busy(cluster, keys, per_second, seconds, warm_up=2):
    """Each key gets `per_second` checks, spread over the hosts. Returns commands for each 100."""
    start = time.monotonic() + 0.2
    span, pace = (start, start + warm_up + seconds), keys * per_second / len(cluster)
    loads = [Load(host, "check", "busy", pace, *span, keys=keys) for host in cluster]
    sleep_until(start + warm_up)
    commands = commands_during(cluster.redis, seconds)
    requests = sum(call.asked >= start + warm_up for load in loads for call in load.calls())
    return [100 * each / requests for each in commands]


def run_cold(host, keys, per_second, user="cold"):
    """The first request of each of these many keys."""
    start = time.monotonic() + 0.1
    load = Load(host, "check", user, per_second, start, start + keys / per_second, keys=keys + 1)
    return load.calls()
