"""The benchmark's rows for a cluster: each call with allowance in hand, and on a single host."""

from functools import partial

from harness import eventually
from rows import (
    BUDGETS,
    CALLS,
    LEASE_BURST,
    Figure,
    booked_items,
    compare,
    config,
    rate,
    window_limits,
)

CALLERS = 1000
WARM_UP_PASSES = 3
WINDOW = "1M/min"  # a tenth of the callers get ten times the calls each


def join_cluster(stage, snippet):
    """Returns one host of two. The other only keeps the roster from being trivial."""
    server = stage.redis()
    hosts = [stage.new_daemon(), stage.new_daemon()]
    for number, host in enumerate(hosts):
        host.start(f'{snippet}\ncluster = {{ redis = "unix://{server}"; host = "host{number}"; }};')
    return hosts[0]


def in_cluster(stage, name, calls, **limits):
    load = stage.workload(CALLERS * stage.options.shrink)
    snippet, trips = config(load.callers, **limits), []

    def measure_on(daemon):
        side = stage.gate(name, daemon, load, calls).meet_every_caller()

        def measure():
            nanoseconds = side.nanoseconds_a_call()
            if name == "lease":
                eventually(lambda: booked_items(daemon) == side.calls_made, 60)
            return nanoseconds

        for _ in range(WARM_UP_PASSES):  # loans grow to the demand
            measure()
        return side, measure

    _, single = measure_on(stage.new_daemon().start(snippet))
    side, clustered = measure_on(join_cluster(stage, snippet))

    def counting_trips():
        nanoseconds = clustered()
        trips.append(side.sleeps)
        return nanoseconds

    times = stage.medians(slotgate=counting_trips, single=single)
    yield from compare(times, "single", at_most=1.1)
    yield Figure("waits for a loan, a pass", sum(trips) / len(trips), "")


CLUSTER_ROWS = {
    "cluster-check": partial(in_cluster, name="check", calls=CALLS),
    "cluster-windows": partial(in_cluster, name="check", calls=CALLS, **window_limits(WINDOW)),
    "cluster-lease": partial(
        in_cluster, name="lease", calls=LEASE_BURST, user=f"{rate(CALLERS)}, {BUDGETS}"
    ),
}
