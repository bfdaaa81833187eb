"""The `cluster` group, and a limit's `scope`."""

import pytest

pytestmark = pytest.mark.usefixtures("small_room")

REDIS = 'redis = "redis://127.0.0.1";'
SENTINELS = 'sentinels = [ "127.0.0.1" ]; master = "m";'


def check(daemon, settings, status):
    daemon.configure(f"cluster = {{ {settings} }};")
    return daemon.run("slotgated", "--check-config", "-c", daemon.config, status=status).stderr


@pytest.mark.parametrize(
    "settings",
    [
        'redis = "REDIS://redis.example:6380/";',
        'redis = "valkey://ann:pw@[::1]:6380?db=2";',
        'redis = "redis://ann@my_redis"; password = "a b/c"; database = 4;',
        'redis = "unix://:pw@/run/redis.sock?db=1"; reserve = "50%"; seats_lapse = "5s";',
        'sentinels = [ "a", "a:1", "[::1]:2" ]; master = "m"; sentinel_password = "pw";',
    ],
)
def test_spellings_that_are_taken(daemon, settings):
    check(daemon, settings, 0)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("", "add redis"),
        ('redis = "rediss://:hunter2@h";', "stunnel"),
        ('redis = "127.0.0.1:6379";', 'expected "redis://'),
        ('redis = "redis://:hunter2/x@h";', "goes in password"),
        ('redis = "redis://:x@hunter2@h";', "goes in password"),
        ('redis = "redis://u:1#hunter2@h";', "goes in password"),
        ('redis = "redis://:hunter2@h:0";', "expected"),
        ('redis = "redis://:hunter2@h:70000";', "expected"),
        ('redis = "redis://h?password=hunter2";', "expected"),
        ('redis = "redis://hunter2@h";', "with the colon"),
        ('redis = "unix://run/redis.sock";', "unix:///path"),
        ('redis = "redis://:hunter2@h"; password = "hunter2";', "keep one"),
        ('redis = "redis://h/1"; database = 2;', "keep one"),
        ("redis = redis://:hunter2@h;", "quote"),
        (REDIS + "password = hunter2;", "quote"),
        (REDIS + 'password_file = "absent";', "absent"),
        (REDIS + SENTINELS, "drop that"),
        (REDIS + 'master = "m";', "go with sentinels"),
        ('sentinels = [ "a:1" ];', "add master"),
        ('sentinels = [ ]; master = "m";', "empty"),
        ('sentinels = [ "a", "a:26379" ]; master = "m";', "listed twice"),
        ('sentinels = [ ":hunter2@a" ]; master = "m";', "a host and a port"),
        (SENTINELS + 'sentinel_user = "u";', "no password"),
        (REDIS + 'name = "a}b";', "ASCII letters"),
        (REDIS + 'reserve = "51%";', "at most 50%"),
        (REDIS + 'seats_lapse = "1s";', "from 5s"),
    ],
)
def test_a_fault_gets_advice_and_shows_no_password(daemon, settings, advice):
    message = check(daemon, settings, 1)
    assert "slotgate.conf:1: " in message and advice in message and "hunter2" not in message


def test_a_check_and_a_simulation_touch_no_redis(daemon, redis):
    limits = 'user = { limits = ( { quota = "2/day"; } ); };'
    daemon.configure(f'cluster = {{ redis = "{redis.url}"; }}; {limits}')
    (daemon.folder / "trace.csv").write_text("time,user\n" + "1800000000,ann\n" * 3)
    before = redis.client.info()["total_connections_received"]
    daemon.run("slotgated", "--check-config", "-c", daemon.config)
    run = daemon.run("slotgated", "-c", daemon.config, "--simulate", "trace.csv", "--decisions")
    assert run.stdout.count('"allowed":true') == 2
    assert redis.client.info()["total_connections_received"] == before


def test_a_change_needs_a_restart(cluster):
    (host,) = cluster.start(hosts=1)
    host.reload('ip = { limits = ( { rate = "1/s"; } ); };')
    for settings in ('overdraft = "1%";', 'password = "hunter2";'):
        host.settings["cluster"] = (
            f'{{ redis = "{cluster.redis.url}"; host = "host0"; {settings} }}'
        )
        assert "a change of cluster needs a restart" in host.reload("", status=2).stderr
    assert "hunter2" not in host.log + host.command("status", "--json").stdout


def test_scope_is_shown_and_usage_carries_over_a_change_of_it(daemon):
    def limits(scope):
        return f"""user = {{ limits = ( {{ quota = "5/day"; name = "a"; scope = "{scope}"; }},
                                       {{ quota = "9/day"; name = "b"; }} ); }};"""

    def shown():
        listed = daemon.json("usage", "user", "ann")["limits"]
        return [(limit["used"], limit["host_scope"]) for limit in listed]

    daemon.start(limits("cluster"))
    assert daemon.worker().check(user="ann", repeat=2)
    daemon.reload(limits("Host"))
    assert shown() == [(2, True), (2, False)]
    daemon.command("set", "user", "ann", "--quota", "7/day", "--scope", "host")
    daemon.restart()
    assert shown() == [(2, True)]
    assert "each host apart" in daemon.command("usage", "user", "ann").stdout
    assert 'did you mean "host"' in daemon.reload(limits("hosts"), status=2).stderr
