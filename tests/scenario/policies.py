"""Writes a config for any tier and kind of limit, and reads a key's standing back."""

import pytest

TIERS = ["global", "ip", "token", "user", "pool", "channel"]

# So slow that nothing refills or resets during a test.
KINDS = {
    "rate": 'rate = "{}/30d";',
    "window": 'window = "{}/30d";',
    "concurrent": 'concurrent = "{}";',
    "quota": 'quota = "{}";',
}
METERS = ["rate", "window", "quota"]  # the kinds that also count tokens and money
REASONS = {"rate": "rate", "window": "rate", "concurrent": "concurrency", "quota": "quota"}

DOLLAR = 10**9
PRICES = """
prices = { models = ( { name = "big"; input = "$10/1M"; output = "$10/1M"; },
                      { name = "small"; input = "$1/1M"; output = "$1/1M"; },
                      { name = "free"; input = "$0/1M"; output = "$0/1M"; } ); };
"""

every_tier = pytest.mark.parametrize("tier", TIERS)
every_kind = pytest.mark.parametrize("kind", KINDS)
every_meter = pytest.mark.parametrize("kind", METERS)


def limit(kind, amount, more=""):
    return f"{KINDS[kind].format(amount)} {more}"


def listed(*limits):
    return "limits = ( " + ", ".join(f"{{ {each} }}" for each in limits) + " );"


def limited(tier, *limits):
    """A config that gives each key of the tier these limits. A pool is reached by its token."""
    members = 'token = { keys = ( { key = "ann"; pool = "ann"; } ); };\n' if tier == "pool" else ""
    return f"{tier} = {{ {listed(*limits)} }};\n{members}"


def caller(tier):
    """The fields of a request that reaches one key of the tier."""
    special = {"global": {}, "ip": {"ip": "192.0.2.1"}, "pool": {"token": "ann"}}
    return special.get(tier, {tier: "ann"})


def standing(daemon, tier, key=None, *flags):
    """The limits of a key, by default the one that `caller` reaches, as `usage` shows them."""
    keys = [key] if key else caller(tier).values()
    return daemon.json("usage", tier, *keys, *flags)["limits"]


def used_and_held(daemon, tier, key=None):
    return [(each["used"], each["held"]) for each in standing(daemon, tier, key)]


def tokens(count):
    return {"input_tokens": count}


def spend(worker, count, **request):
    """Holds and settles this many tokens."""
    return worker.acquire(**request, input_tokens=count, then="settle", usage=tokens(count))


def admitted(worker, attempts, call="check", **request):
    return worker.call(call, repeat=attempts, **request).results["ok"]


def books(daemon, field="input_tokens"):
    return sum(row[field] for row in daemon.json("report")["rows"])
