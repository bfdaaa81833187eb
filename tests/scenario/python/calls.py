"""Makes about so many calls of every kind, good and bad. Prints how many, and what grew meanwhile:
Python's allocated blocks, the references to a few shared objects, and the process's own bytes."""

import gc
import json
import re
import sys
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import slotgate
from slotgate import wsgi

gate = slotgate.Gate()
middleware = wsgi.Middleware(
    lambda environ, start: start("200 OK", []) and [], lambda r: {"user": 7}
)
FIELDS = [name for name in dir(slotgate.Decision) if not name.startswith("_")]
SHARED = [None, True, False, gate, slotgate.Decision, slotgate.Lease, slotgate.Refused]


def fails(call, *arguments, **named):
    try:
        call(*arguments, **named)
    except (slotgate.Error, TypeError):
        return
    raise AssertionError(f"{call} succeeded")


def cheap_calls(n):
    """Each text is a new object, so that a leaked reference is leaked memory."""
    gate.check(
        ip=f"10.0.0.{n % 200}", token=f"sk-{n % 9}", model=f"m{n}", cost=0 if n % 9 == 0 else None
    )
    gate.check(user=n % 9, channel=f"c{n % 9}".encode(), cost=0).headers()
    gate.check(user="spent").body()
    gate.check(group="g", model=f"m{n}").asgi_headers()
    fails(gate.acquire, user="spent", model=f"m{n}", cost=0)
    fails(gate.check, user=n, model=f"m{n}", token=[n])
    fails(gate.check, **{f"wrong{n}": n})
    fails(gate.check, ip=f"bad{n}", model=f"m{n}")
    return 10


def lease_calls(n):
    details = SimpleNamespace(cached_tokens=1000 + n % 9)
    with gate.acquire(user="ann", group="g", model=f"m{n % 9}", cost="0.001", wait=10) as lease:
        lease.update(SimpleNamespace(prompt_tokens=2000 + n % 9, prompt_tokens_details=details))
        lease.reroute(group="g")
        fails(lease.settle, {"prompt_tokens": f"{n}"})
        lease.settle({"input_tokens": 1000 + n % 9}, cost=Decimal("0.002"))
        fails(lease.cancel)
    [getattr(lease.decision, name) for name in FIELDS]
    gate.acquire(model=f"m{n % 9}", wait=10)
    middleware({"HTTP_X_API_KEY": f"sk-{n % 9}"}, lambda *arguments: True)
    gate.cooldown(f"c{n % 9}x", 0.001)
    return 10


def socket_calls(n):
    gate.consume(input_tokens=n, cost=0, user="ann", id=f"id-{n}")
    gate.admin.usage("user", "ann")
    fails(gate.admin.set, "user", f"u{n}", plan="gold")
    slotgate.Gate().check()
    return 5


def run(first, count):
    made, n = 0, first
    while made < count:
        n += 1
        made += cheap_calls(n)
        made += lease_calls(n) if n % 20 == 0 else 0
        made += socket_calls(n) if n % 500 == 0 else 0
    return made


def measure():
    gc.collect()
    sys._clear_type_cache()
    own = re.search(r"RssAnon:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]
    return sys.getallocatedblocks(), sum(map(sys.getrefcount, SHARED)), int(own) * 1024


calls = int(sys.argv[1])
run(0, calls // 50)
measure()
before = measure()
made = run(calls, calls)
print(json.dumps([made, *(now - then for now, then in zip(measure(), before, strict=True))]))
