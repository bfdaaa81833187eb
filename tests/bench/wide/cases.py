"""What the wide benchmark times: inputs, calls and commands, one line each."""

from collections import namedtuple
from hashlib import sha256

from rows import BUDGETS, PRICES, config, rate

CALLERS = 5000
ESTIMATE = {"model": "house-7b", "input_tokens": 900, "output_tokens": 500}
RATE = rate(CALLERS)
BUDGETED = f"{RATE}, {BUDGETS}"

# `request` makes caller n's request, and `prepare` holds admin calls to make first. `admitted` is
# the share of calls that must be, or None for only some.
Input = namedtuple("Input", "config request prepare admitted skewed", defaults=[(), 1, False])


def token(n):
    return "sk-" + sha256(str(n).encode()).hexdigest()[:48]


def address(n):
    return f"100.{64 + (n >> 16)}.{n >> 8 & 255}.{n & 255}"


def plain(n):
    keys = {"ip": address(n), "token": token(n), "user": f"user-{n}", "channel": f"channel-{n % 8}"}
    return keys | ESTIMATE


def changed(**fields):
    """Plain requests with these fields. A function gets the caller's number, and None drops one."""

    def request(n):
        given = {name: value(n) if callable(value) else value for name, value in fields.items()}
        return {name: value for name, value in (plain(n) | given).items() if value is not None}

    return request


def limits(extra="", room=None, **settings):
    """Five tiers with a rate each, and room to spare."""
    room = dict.fromkeys(["ip", "token", "user"], 4 * CALLERS) | {"global": 256} | (room or {})
    return f"{config(CALLERS, room=room, **settings)}\n{extra}"


def listed(entries):
    return f"keys = ( {', '.join(f'{{ {entry} }}' for entry in entries)} );"


def owned_tokens(count):
    owners = 'key = "{}"; name = "key-{n}"; user = "user-{n}"; pool = "pool-{pool}";'
    return listed(owners.format(token(n), n=n, pool=n % 50) for n in range(count))


def grouped(count):
    return listed(f'key = "channel-{n}"; group = "all"; models = "house-*";' for n in range(count))


def plans(count):
    each = (f'{{ name = "plan-{n}"; limits = ( {BUDGETED} ); }}' for n in range(count))
    return f"plans = ( {', '.join(each)} );"


def with_models(text):
    priced = '{{ name = "house-{}b"; input = "$0.10/1M"; output = "$0.40/1M"; }}'
    models = ", ".join(map(priced.format, range(1000)))
    return text.replace(PRICES, f"prices = {{ models = ( {models} ); }};")


SIXTEEN = ", ".join(
    f'{{ rate = "{n}M/day"; }}, {{ window = "{n}M/{n}h"; }}, {{ rate = "{n}B tokens/day"; }}, '
    f'{{ quota = "${n}K/{period}"; }}'
    for n, period in enumerate(["hour", "day", "week", "month"], 1)
)
GLOBS = ", ".join(
    f'{{ rate = "{n}M/day"; model = "{glob}"; }}'
    for n, glob in enumerate(["gpt-4*", "claude-*-opus*", "*-mini", "o?", "gemini*", "house-*b"], 1)
)
EXTRA_TIERS = ", ".join(f'{{ name = "{name}"; limits = ( {RATE} ); }}' for name in ("org", "app"))
DENIED = ", ".join(f'"{n % 90 + 1}.{n // 90 % 256}.{n // 23040}.0/24"' for n in range(100_000))
BLOCKS = [("block", {"tier": "ip", "key": f"198.18.{n}.0/25"}) for n in range(50)]
BLOCKS += [("block", {"tier": "user", "key": f"banned-{n}"}) for n in range(50)]
DOWNGRADES = ", ".join(f'{{ from = "gpt-{n}*"; to = "house-7b"; }}' for n in range(20))
IN_A_GROUP = changed(channel=None, group="all")
BEHIND_PROXIES = changed(
    ip=lambda n: f"{address(n)}, 10.1.1.1", token=lambda n: f"Bearer {token(n)}"
)

INPUTS = {
    "five rates": Input(limits(), plain),
    "one rate": Input(limits(**{"global": ""}), lambda n: {"ip": address(n)}),
    "seats and two quotas": Input(limits(user=BUDGETED), plain),
    "rates of requests and tokens": Input(
        limits(token=f'{RATE}, {{ rate = "1B tokens/day"; }}'), plain
    ),
    "a window of tokens": Input(limits(token='{ window = "1B tokens/min"; }'), plain),
    "an exact window": Input(limits(token='{ window = "60/10ms"; }'), plain),
    "16 limits on a key": Input(limits(user=SIXTEEN), plain),
    "200-byte keys": Input(limits(), changed(token=lambda n: token(n) * 4, user="{:x>200}".format)),
    "4,000-byte tokens": Input(limits(), changed(token="{:x>4000}".format)),
    "IPv6": Input(limits(), changed(ip="2001:db8:7:{0:x}:9d38:6ab8:1c48:{0:x}".format)),
    "skewed keys": Input(limits(user=rate(1), token=rate(1), ip=rate(1)), plain, skewed=True),
    "plans by request, of 3": Input(limits(plans(3)), changed(user_plan=lambda n: f"plan-{n % 3}")),
    "plans by request, of 5,000": Input(limits(plans(5000)), changed(user_plan="plan-{}".format)),
    "tokens with user and pool": Input(
        limits(pool=rate(1), more={"token": owned_tokens(CALLERS)}), changed(user=None)
    ),
    "6 model globs": Input(limits(user=GLOBS), plain),
    "each_model, 1,000 prices": Input(
        with_models(limits(user='{ quota = "$10K/month"; each_model = true; }')),
        changed(model=lambda n: f"house-{n % 1000}b"),
    ),
    "20 downgrade rules": Input(limits(f"downgrade = ( {DOWNGRADES} );", user=BUDGETED), plain),
    "a group of 8": Input(limits(more={"channel": grouped(8)}), IN_A_GROUP),
    "a group of 256": Input(limits(more={"channel": grouped(256)}), IN_A_GROUP),
    "two extra tiers": Input(
        limits(f"tiers = ( {EXTRA_TIERS} );"),
        changed(extras=lambda n: {"org": f"org-{n}", "app": f"app-{n}"}),
    ),
    "deny list and blocks": Input(limits(more={"ip": f"deny = [ {DENIED} ];"}), plain, BLOCKS),
    "refused by a rate": Input(limits(user='{ rate = "0/day"; }'), plain, admitted=0),
    "refused by a quota": Input(limits(user='{ quota = "$0/month"; }'), plain, admitted=0),
    "refused by the deny list": Input(
        limits(more={"ip": 'deny = "100.64.0.0/10";'}), plain, admitted=0
    ),
    "a full table": Input(limits(room={"user": 100}), plain, admitted=None),
}

# The other calls, each with its input.
CALLS = {
    "check, as HTTP": ("http", INPUTS["seats and two quotas"]),
    "refused check, as HTTP": ("http", INPUTS["refused by a rate"]),
    "acquire, cancel": ("cancel", INPUTS["seats and two quotas"]),
    "acquire, abandon": ("abandon", INPUTS["seats and two quotas"]),
    "acquire, update, renew, settle": ("stream", INPUTS["seats and two quotas"]),
    "acquire, reroute, settle": ("reroute", INPUTS["a group of 8"]),
    "cooldown": ("cooldown", INPUTS["five rates"]),
    "address and token from headers": ("find_caller", Input(limits(), BEHIND_PROXIES)),
    "acquire, durable settle": ("durable", INPUTS["seats and two quotas"]),
    "consume": ("consume", INPUTS["seats and two quotas"]),
}

USER = {"tier": "user", "key": "user-1"}
NETWORK = {"tier": "ip", "key": "192.0.2.0/24"}
TOKENS = {"model": "house-7b", "input_tokens": 900}
CREDITED = '{ quota = "1B tokens/month"; }, { quota = "$10K/month"; when_spent = "credit"; }'


def with_keys(count):
    room = dict.fromkeys(["ip", "token", "user"], count + 1000)
    more = {"token": owned_tokens(count), "ip": 'deny = "203.0.113.0/24";'}
    return limits(plans(1), room, user=CREDITED, more=more)


# A command's words, and the same as the protocol's calls. One that needs undoing comes with that.
COMMANDS = {
    "help": [],
    "status": [("status", {})],
    "top": [("traffic", {})],
    "usage user user-1": [("usage", USER)],
    "usage user": [("usage", {"tier": "user"})],
    "usage user --json": [],
    "price house-7b --input-tokens 900": [("price", TOKENS)],
    "check --token key-1": [("check", {"token_name": "key-1"})],
    "consume --user user-1 --cost 1": [("consume", {"user": "user-1", "cost_nanodollars": 10**9})],
    "set user user-2 --plan plan-0; unset user user-2": [
        ("set", USER | {"key": "user-2", "plan": "plan-0"}),
        ("unset", USER | {"key": "user-2"}),
    ],
    "overrides": [("overrides", {})],
    "block ip 192.0.2.0/24; unblock ip 192.0.2.0/24": [("block", NETWORK), ("unblock", NETWORK)],
    "allow ip 192.0.2.0/24; disallow ip 192.0.2.0/24": [("allow", NETWORK), ("disallow", NETWORK)],
    "cooldown channel-9 --for 1s": [
        ("cooldown", {"tier": "channel", "key": "channel-9", "duration_ms": 1000})
    ],
    "mode shadow --for 1m; mode enforce": [
        ("mode", {"mode": "shadow", "duration_ms": 60_000}),
        ("mode", {"mode": "enforce"}),
    ],
    "reload": [("reload", {})],
    "reset user user-1": [("reset", USER)],
    "topup user user-1 $5": [("topup", USER | {"amount": "$5"})],
    "credit user user-1 $5": [("credit", USER | {"amount": "$5"})],
    "consume --user gone --cost 1; forget user gone": [
        ("consume", {"user": "gone", "cost_nanodollars": 10**9}),
        ("forget", USER | {"key": "gone"}),
    ],
    "test-alert": [("test_alert", {})],
    "alerts": [("alerts", {})],
    "watch --after 0 --most 1": [],
    "events": [("events", {})],
    "report": [("report", {})],
    "report user user-1": [("report", USER)],
    "report --by user": [("report", {"by": "user"})],
    "report --by user --csv": [],
    "export --most 1000": [("export", {"most": 1000})],
    "export": [],
    "export --json": [],
    "audit": [("audit", {})],
    "backup copy.db": [],
}
