"""The tiers that the config names."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("small_room")

LIMITS = (
    '{ rate = "50/day"; }, { quota = "10/day"; }, { quota = "1K tokens"; }, { concurrent = 5; }'
)
CONFIG = """
    plans = ( { name = "team"; limits = ( { quota = "1K tokens/day"; }, { concurrent = 1; } ); } );
    tiers = ( { name = "device"; capacity = 500; limits = ( { rate = "2/day"; } ); },
              { name = "org"; plan = "team"; unknown = "deny";
                keys = ( { key = "acme"; }, { key = "=1+1"; limits = (); } ); } );
    user = { limits = ( { quota = "3/day"; } ); };"""


def config_of(*names):
    tiers = [f'{{ name = "{name}"; capacity = 100; limits = ( {LIMITS} ); }}' for name in names]
    return f"tiers = ( {', '.join(tiers)} );"


def used(daemon, tier):
    return [each["used"] + each["held"] for each in daemon.json("usage", tier, "k")["limits"]]


def spend(worker, tier, times):
    call = {"extras": {tier: "k"}, "input_tokens": 1, "usage": {"input_tokens": 10}}
    assert worker.acquire(**call, then="settle", durable=True, repeat=times).results == {
        "ok": times
    }


def test_they_limit_in_every_language(daemon, language):
    daemon.start(CONFIG)
    worker = daemon.worker(language)
    device = {"device": "a\n<script>", "org": None}
    assert worker.check(user="ann", extras=device).tier == "device"
    assert worker.check(user="ann", extras=device, repeat=3).results == {"ok": 1, "rate": 2}
    assert worker.check(user="ann", extras={"device": "other"})
    assert worker.check(user="ann", extras={"device": "other"}).tier == "user"
    assert worker.check(user="ann", extras=device).tier == "device"
    assert worker.check(extras={"org": "unlisted"}).result == "blocked"
    assert worker.check(extras={"org": "=1+1"}, input_tokens=5000)

    acme = {"org": "acme"}
    lease = worker.acquire(extras=acme, input_tokens=100)
    refusal = worker.acquire(extras=acme, input_tokens=100)
    assert (refusal.result, refusal.tier) == ("concurrency", "org")
    worker.settle(lease, usage={"input_tokens": 300})
    assert worker.consume(extras=acme, usage={"input_tokens": 700})
    assert worker.check(extras=acme).result == "quota"

    for call in (worker.check, worker.consume):
        assert 'none named "devise"' in call(extras={"devise": "x"}).error
        assert call(extras=dict.fromkeys("abcd", "x")).result == "invalid"
        assert call(extras={"device": "x" * 4097}).result == "invalid"


def test_admin_calls_metrics_and_events_know_them(daemon):
    daemon.start(CONFIG)
    acme = ("--extra", "org=acme")
    daemon.command("consume", *acme, "--extra", "device=d", "--input-tokens", 1000)
    assert daemon.json("check", *acme, status=1)["tier"] == "org"
    daemon.command("topup", "org", "acme", "1 tokens")
    daemon.command("check", *acme)
    daemon.command("reset", "org", "acme")
    assert {each["key"] for each in daemon.json("usage", "org")["keys"]} == {"acme", "=1+1"}
    daemon.command("set", "org", "new", "--rate", "1/day")
    daemon.command("block", "device", "=x")
    daemon.restart()
    daemon.command("check", "--extra", "org=new")
    assert daemon.json("check", "--extra", "device==x", status=1)["reason"] == "blocked"
    assert "give one org" in daemon.command("check", *acme, *acme, status=2).stderr
    assert 'did you mean "device"' in daemon.command("usage", "devise", "x", status=2).stderr

    assert [each["key"] for each in daemon.json("events", "device")["events"]] == ["=x"]
    assert [each["tier"] for each in daemon.json("overrides", "device")["overrides"]] == ["device"]
    assert len(daemon.json("audit", "org", "acme")["changes"]) == 2
    rooms = {each["tier"]: each["room"] for each in daemon.json("status")["tiers"]}
    assert list(rooms) == ["global", "ip", "device", "org", "token", "user", "pool", "channel"]
    assert rooms["device"] == 500
    assert daemon.metrics()['slotgate_rejections_total{tier="org",reason="quota"}'] == 1
    assert " extra" not in daemon.get("/metrics").text


def test_usage_follows_a_name(daemon):
    daemon.start(config_of("a", "b"))
    worker = daemon.worker()
    spend(worker, "a", 1)
    spend(worker, "b", 2)
    daemon.reload(config_of("c", "b"))
    assert (used(daemon, "b"), used(daemon, "c")) == ([2, 2, 20, 0], [0, 0, 0, 0])
    assert worker.check(extras={"a": "k"}).result == "invalid"
    daemon.command("usage", "a", "k", status=2)
    daemon.stop()
    daemon.reboot(config_of("b", "c"))
    daemon.reload(config_of("c", "b", "a"))
    assert (used(daemon, "a"), used(daemon, "b")) == ([0, 1, 10, 0], [0, 2, 20, 0])


@pytest.mark.parametrize("change", ["reload", "restart"])
def test_a_fourth_name_inherits_nothing(daemon, change):
    daemon.start(config_of("a", "b", "c"))
    worker = daemon.worker()
    spend(worker, "b", 2)
    spend(worker, "c", 3)
    lease = worker.acquire(extras={"b": "k", "c": "k"}, input_tokens=100)
    daemon.command("block", "b", "k")
    worker.check(extras={"b": "k"})
    daemon.command("set", "b", "--rate", "1/day")
    getattr(daemon, change)(config_of("d", "c", "a"))
    assert used(daemon, "d") == [0, 0, 0, 0]
    assert worker.settle(lease, usage={"input_tokens": 50}, durable=True)
    spend(worker, "d", 1)
    assert (used(daemon, "c"), used(daemon, "d")) == ([4, 4, 80, 0], [1, 1, 10, 0])
    assert daemon.json("events", "d")["events"] == []
    daemon.stop()
    daemon.reboot()
    assert (used(daemon, "c"), used(daemon, "d")) == ([0, 4, 80, 0], [0, 1, 10, 0])
    assert daemon.json("overrides")["overrides"] == []


def test_a_lease_can_hold_the_most_limits_of_every_tier(daemon):
    quotas = [
        f'{{ quota = "1K tokens/day"; when_spent = "overage"; model = "m{"*" * n}"; }}'
        for n in range(16)
    ]
    tiers = ", ".join(f'{{ name = "{name}"; capacity = 10; plan = "p"; }}' for name in "abc")
    fixed = [f'{tier} = {{ plan = "p"; }};' for tier in ("global", "ip", "user", "pool", "channel")]
    daemon.settings["capacity"] = "{ ip = 10; token = 10; user = 10; leases = 100; }"
    daemon.start(
        f"""plans = ( {{ name = "p"; limits = ( {", ".join(quotas)} ); }} );
        token = {{ plan = "p"; keys = ( {{ key = "t"; user = "owner"; pool = "k"; }} ); }};
        tiers = ( {tiers} );\n"""
        + "\n".join(fixed)
    )
    keys = {"ip": "192.0.2.1", "token": "t", "user": "k", "channel": "k", "model": "m"}
    worker = daemon.worker()
    lease = worker.acquire(**keys, extras=dict.fromkeys("abc", "k"), input_tokens=1)
    assert worker.settle(lease, usage={"input_tokens": 7}, durable=True)
    daemon.reboot()
    for tier in ("a", "b", "c", "user", "pool", "channel"):
        assert used(daemon, tier) == [7] * 16


def test_a_trace_can_have_their_columns(daemon):
    daemon.configure(CONFIG)
    trace = daemon.folder / "trace.csv"
    trace.write_text("time,Device,Company\n" + "2027-03-15,d,acme\n" * 3 + "2027-03-15,,x\n")
    words = ("slotgated", "-c", daemon.config, "--simulate", trace, "--map", "org=Company")
    made = map(json.loads, daemon.run(*words, "--decisions").stdout.splitlines())
    assert [each["tier"] for each in made if each["reason"]] == ["device", "org"]
    assert any(line.split()[:1] == ["device"] for line in daemon.run(*words).stdout.splitlines())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (config_of("a", "b", "c", "d"), "at most 3 extra tiers"),
        (config_of("a", "a"), "is taken"),
        (config_of("user"), "is taken"),
        (config_of("My Device"), "is not a lower-case word"),
        ("tiers = ( { limits = (); } );", "name is missing"),
    ],
)
def test_bad_tiers_are_explained(daemon, config, message):
    daemon.configure(config)
    errors = daemon.run("slotgated", "-c", daemon.config, "--check-config", status=1).stderr
    assert ":1: " in errors and message in errors
