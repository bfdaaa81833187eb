"""Three hosts never pass a shared limit, and nearly reach it. The workers' records are the judge."""

import time
from collections import Counter
from statistics import median

import pytest
from cluster_trials import (
    CASES,
    FAULTS,
    commands_during,
    run_busy,
    run_cold,
    run_faults,
    run_healthy,
)
from harness import race
from harness.load import PATTERNS, Case, Load, Trial, limits_of, start_trials
from policies import KINDS, limit, limited

pytestmark = pytest.mark.alone

QUICK_FAULTS = [
    "redis_killed",
    "all_hosts_cut_off_briefly",
    "redis_frozen",
    "redis_flushed",
    "redis_rolled_back",
    "host_black_holed_with_clocks_apart",
    "host_killed",
    "failed_over_with_the_old_master_alive",
]
SLOW_FAULTS = [name for name in FAULTS if name not in QUICK_FAULTS]


@pytest.fixture(scope="module")
def healthy():
    return {(trial.case, trial.pattern): trial for trial in run_healthy(seconds=6)}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_limit_is_nearly_reached_and_never_passed(healthy, case, pattern):
    trial = healthy[case, pattern]
    assert not trial.is_over(), trial
    # `make cluster-figures` holds a long run to 99% and 95%. In a short one each move costs more.
    assert trial.utilisation() >= (0.95 if case.kind == "quota" else 0.85), trial
    # A worker that every call made wait for its room would fall behind, and be refused nothing.
    assert len(trial.calls()) >= 1.8 * case.room(trial.seconds), trial
    assert "unavailable" not in {call.result for call in trial.calls()}, trial


def test_a_limit_of_one_admits_exactly_one(cluster):
    plans = (f'{{ name = "{kind}"; limits = ( {{ {limit(kind, 1)} }} ); }}' for kind in KINDS)
    workers = cluster.start(f"plans = ( {', '.join(plans)} );").workers(each=2)
    for kind in KINDS:
        for key in range(5):
            results = race(workers, "acquire", user=f"{kind}{key}", user_plan=kind, repeat=3)
            assert results["ok"] == 1, (kind, results)


def test_a_limit_of_host_scope_counts_on_each_host(cluster):
    cluster.start(limited("user", limit("quota", 10, 'scope = "host";'), limit("window", 25)))
    results = [worker.check(user="ann", repeat=15).results for worker in cluster.workers()]
    assert results == [{"ok": 10, "quota": 5}] * 2 + [{"ok": 5, "rate": 10}]


def test_the_judge_sees_hosts_that_count_apart(new_daemon):
    kinds = ("rate", "window", "concurrent", "quota")
    trials = [Trial(Case(kind, "requests", "lease", 30), per_second=400) for kind in kinds]
    hosts = [new_daemon().start(limits_of(trials) + "capacity = { ip = 9; };") for _ in range(2)]
    start_trials([*hosts, hosts[0]], trials, seconds=0.3, head_start=0.1)
    assert all(trial.is_over() for trial in trials), trials


def judge_fault(trials):
    assert not any(trial.is_over() for trial in trials), trials
    assert all(len(trial.admitted()) >= trial.case.size / 2 for trial in trials), trials


@pytest.fixture(scope="module")
def quick_faults():
    return run_faults(QUICK_FAULTS)


@pytest.fixture(scope="module")
def slow_faults():
    return run_faults(SLOW_FAULTS)


@pytest.mark.parametrize("name", QUICK_FAULTS)
def test_caps_hold_through(quick_faults, name):
    judge_fault(quick_faults[name].result())


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOW_FAULTS)
def test_caps_also_hold_through(slow_faults, name):
    judge_fault(slow_faults[name].result())


@pytest.mark.slow
def test_each_period_has_one_quota_though_the_hosts_enter_it_seconds_apart(cluster):
    skews, turn = (-2.5, 0, 2.5), int(time.time()) + 6
    cluster.start(limited("user", f'quota = "200/hour"; from = "{turn - 3600}";'), skews=skews)
    turns = [turn - skew - time.time() + time.monotonic() for skew in skews]
    loads = [Load(host, "check", "ann", 100, time.monotonic(), turns[0] + 1) for host in cluster]
    periods = Counter(
        call.asked > moment
        for load, moment in zip(loads, turns, strict=True)
        for call in load.calls()
        if call.result == "ok" and not call.asked - 0.005 < moment < call.answered + 0.005
    )
    assert all(190 <= periods[is_later] <= 200 for is_later in (False, True)), periods


def test_redis_is_asked_little_for_busy_keys_and_cold_ones_wait_little(cluster):
    cluster.start(limited("user", 'window = "500/s";', 'quota = "10M/day";'))
    sent, _ = run_busy(cluster, keys=10, per_second=1000, seconds=1)
    assert sent <= 1
    calls = run_cold(cluster[0], keys=100, per_second=500)
    assert {call.result for call in calls} == {"ok"}
    assert median(call.answered - call.asked for call in calls) < 0.02


@pytest.mark.slow
def test_quiet_keys_cost_redis_nothing(cluster):
    cluster.start(limited("user", 'rate = "60/min";', 'quota = "1000/day";'))
    idle, _ = commands_during(cluster.redis, 1)
    assert cluster[0].worker().check(user="quiet{n}", repeat=1500)
    time.sleep(2)
    assert commands_during(cluster.redis, 1)[0] <= idle + 20
