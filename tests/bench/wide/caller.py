"""The wide benchmark's worker in Python. caller.c gives its arguments and its lines."""

import json
import sys
import time
from itertools import cycle, islice
from pathlib import Path

import slotgate
from slotgate._native import Proxies

USAGE = {"prompt_tokens": 900, "completion_tokens": 400}

name, path, socket_path = sys.argv[1:]
gate, daemon = slotgate.Gate(socket_path), slotgate.Admin(socket_path)
proxies = Proxies(b"10.0.0.0/8")  # what the middleware uses


def check(request):
    return gate.check(**request).allowed


def http(request):
    decision = gate.check(**request)
    decision.headers()
    decision.body()
    return decision.status == 200


def settle(request):
    try:
        gate.acquire(**request).settle(USAGE)
    except slotgate.Refused:
        return False


def durable(request):
    gate.acquire(**request).settle(USAGE, durable=True)


def cancel(request):
    gate.acquire(**request).cancel()


def abandon(request):
    gate.acquire(**request).abandon()


def stream(request):
    lease = gate.acquire(**request)
    lease.update(USAGE)
    lease.renew()
    lease.settle(USAGE)


def reroute(request):
    lease = gate.acquire(**request)
    lease.reroute()
    lease.settle(USAGE)


def cooldown(request):
    gate.cooldown(request["channel"], 0.001)


def consume(request):
    gate.consume(USAGE, **request)


def find_caller(request):
    forwarded, authorization = request["ip"].encode(), request["token"].encode()
    return all(proxies.find_caller(b"10.0.0.1", forwarded, authorization, None))


def admin(calls):
    return [daemon.call(call, **fields) for call, fields in calls]


def with_interned_names(fields):
    """As the keywords in source code are."""
    return {sys.intern(name): value for name, value in fields.items()}


call = globals()[name]  # a call that is refused returns False
requests = cycle(json.loads(Path(path).read_text(), object_hook=with_interned_names))
for line in sys.stdin:
    batch, refused = list(islice(requests, int(line))), 0
    began_ns = time.thread_time_ns()
    for request in batch:
        refused += call(request) is False
    print((time.thread_time_ns() - began_ns) / len(batch), 1 - refused / len(batch), flush=True)
