"""The benchmark's Python worker. main.c gives its arguments and its lines.

Each contender takes its place, and returns a loop that counts the calls that ended as they should.
The loops are written out, since one more Python call would cost a third of a check.
"""

import asyncio
import re
import struct
import sys
import time
from functools import partial
from pathlib import Path

import slotgate
from slotgate import asgi, wsgi

ARRIVAL = struct.Struct("51s9s12s39sBB")
USAGE = {
    "prompt_tokens": 900,
    "completion_tokens": 400,
    "prompt_tokens_details": {"cached_tokens": 0},
}
ESTIMATE = {"model": "house-7b", "input_tokens": 900, "output_tokens": 500}


def read_arrivals(path):
    return [
        (ip[:ip_size].decode(), token.decode(), user[:user_size].decode(), channel.decode())
        for token, channel, user, ip, user_size, ip_size in ARRIVAL.iter_unpack(
            Path(path).read_bytes()
        )
    ]


def check(gate, arrivals):
    passed = 0
    for ip, token, user, channel in arrivals:
        if gate.check(ip=ip, token=token, user=user, channel=channel):
            passed += 1
    return passed


def headers(gate, arrivals):
    passed = 0
    for ip, token, user, channel in arrivals:
        if gate.check(ip=ip, token=token, user=user, channel=channel).headers():
            passed += 1
    return passed


def lease(gate, arrivals):
    for ip, token, user, channel in arrivals:
        with gate.acquire(
            ip=ip,
            token=token,
            user=user,
            channel=channel,
            model="house-7b",
            input_tokens=900,
            output_tokens=500,
        ) as lease:
            lease.settle(USAGE)
    return len(arrivals)


async def async_lease(gate, arrivals):
    for ip, token, user, channel in arrivals:
        async with gate.acquire_async(
            ip=ip,
            token=token,
            user=user,
            channel=channel,
            model="house-7b",
            input_tokens=900,
            output_tokens=500,
        ) as lease:
            lease.settle(USAGE)
    return len(arrivals)


# --- Middleware, around an application that only settles. With no place, it runs bare. ---


def wsgi_app(environ, start_response):
    if lease := environ.get("slotgate.lease"):
        lease.settle(USAGE)
    start_response("200 OK", [("Content-Type", "application/json")])
    return [b"{}"]


def open_wsgi(place):
    app = wsgi.Middleware(wsgi_app, lambda request: request.environ["call"], socket_path=place)
    return partial(serve_wsgi, app if place else wsgi_app)


def serve_wsgi(app, arrivals):
    statuses = []

    def start_response(status, headers, exc_info=None):
        statuses.append(status)

    for ip, token, user, channel in arrivals:
        call = {"user": user, "channel": channel, **ESTIMATE}
        app(
            {"REMOTE_ADDR": ip, "HTTP_AUTHORIZATION": f"Bearer {token}", "call": call},
            start_response,
        )
    return statuses.count("200 OK")


async def asgi_app(scope, receive, send):
    if lease := scope.get("slotgate.lease"):
        lease.settle(USAGE)
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"{}"})


def open_asgi(place):
    app = asgi.Middleware(asgi_app, lambda request: request.scope["call"], socket_path=place)
    return partial(serve_asgi, app if place else asgi_app)


async def serve_asgi(app, arrivals):
    statuses = []
    usual = [(name, b"x") for name in b"host accept user-agent content-type content-length".split()]

    async def send(message):
        statuses.append(message.get("status"))

    for ip, token, user, channel in arrivals:
        call = {"user": user, "channel": channel, **ESTIMATE}
        headers = [*usual, (b"authorization", f"Bearer {token}".encode())]
        await app({"type": "http", "client": (ip, 1), "headers": headers, "call": call}, None, send)
        await asyncio.sleep(0)  # the loop turns between a server's requests, and tidies its timers
    return statuses.count(200)


# --- Peers ---


def open_limits(place):
    """Fixed windows in memory, its fastest kind. They are not shared between workers."""
    import limits

    limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage())
    hit, item = limiter.hit, limits.parse("1000000000/day")

    def run(arrivals):
        passed = 0
        for ip, token, user, channel in arrivals:
            if (
                hit(item, "*")
                and hit(item, ip)
                and hit(item, token)
                and hit(item, user)
                and hit(item, channel)
            ):
                passed += 1
        return passed

    return run


def open_redis(place):
    """With the very script of the peer in C."""
    import redis

    source = Path(__file__).with_name("redis.c").read_text()
    literals = re.search(r"check_script\[\] =(.*?\");", source, re.DOTALL)[1]
    script = "".join(re.findall(r'"(.*)"', literals)).replace("\\n", "\n")
    client = redis.Redis(unix_socket_path=place)
    digest = client.script_load(script)

    def run(arrivals):
        passed = 0
        for arrival in arrivals:
            passed += client.evalsha(digest, 5, "*", *arrival, time.monotonic_ns() // 1000)
        return passed

    return run


def on_a_gate(loop):
    return lambda place: partial(loop, slotgate.Gate(place))


CONTENDERS = {
    "check": on_a_gate(check),
    "headers": on_a_gate(headers),
    "lease": on_a_gate(lease),
    "async-lease": on_a_gate(async_lease),
    "wsgi": open_wsgi,
    "wsgi-bare": lambda place: open_wsgi(None),
    "asgi": open_asgi,
    "asgi-bare": lambda place: open_asgi(None),
    "limits": open_limits,
    "redis": open_redis,
}


def main(name, path, callers, place, worker):
    arrivals, run = read_arrivals(path), CONTENDERS[name](place)
    print("ready", flush=True)
    for line in sys.stdin:
        first, count, start_ns = map(int, line.split())
        batch = arrivals[first : first + count]
        time.sleep(max(0, start_ns - time.monotonic_ns()) / 1e9)
        cpu_ns, began_ns = time.process_time_ns(), time.monotonic_ns()
        expected = run(batch)
        if asyncio.iscoroutine(expected):
            expected = asyncio.run(expected)
        print(
            began_ns,
            time.monotonic_ns(),
            time.process_time_ns() - cpu_ns,
            expected,
            0,
            0,
            flush=True,
        )


main(*sys.argv[1:])
