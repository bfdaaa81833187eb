"""Sends made-up traffic through a real gate until it is stopped, for busy.conf and the console."""

import asyncio
import contextlib
import math
import random
import time

import slotgate

MODELS = {"house-7b": 6, "house-70b": 2, "house-coder": 2}
FREE_USERS = range(1, 121)

gate = slotgate.Gate()
calls = set()


async def call_model(user, ip):
    (model,) = random.choices(list(MODELS), MODELS.values())
    tokens = {"input_tokens": int(random.lognormvariate(6.3, 0.7)), "output_tokens": 400}
    keys = {"ip": ip, "token": f"sk-{user}", "user": user, "group": "house", "model": model}
    with contextlib.suppress(slotgate.Refused), gate.acquire(**keys, **tokens) as lease:
        await asyncio.sleep(random.uniform(0.3, 2))
        lease.settle({**tokens, "output_tokens": random.randint(20, 400)})


def free_user():
    (number,) = random.choices(FREE_USERS, [1 / rank for rank in FREE_USERS])
    return f"user-{1000 + number}", f"198.51.100.{number}"


def wave(mean, seconds):
    return lambda now: mean * (1 + 0.35 * math.sin(now * math.tau / seconds))


def bursts(height, seconds, every):
    return lambda now: height if now % every > every - seconds else 0.5


# Requests a second at a time since the start, and who makes each.
CALLERS = [
    (wave(24, 70), lambda: ("acme", f"10.0.0.{random.randint(1, 3)}")),
    (wave(14, 45), lambda: ("globex", f"203.0.113.{random.randint(1, 2)}")),
    (wave(6, 100), lambda: ("initech", "2001:db8:7::1")),
    (wave(2, 30), lambda: ("ci", "10.0.4.20")),
    (wave(14, 120), free_user),
    (bursts(30, 20, 55), lambda: ("batch", "10.0.9.9")),
    (bursts(45, 25, 100), lambda: (f"trial-{random.randint(1, 40)}", "192.0.2.17")),
    (wave(1, 20), lambda: ("scanner", "192.0.2.77")),
]


async def send(rate, caller):
    """Draws moments at a rate above every caller's, and keeps a share of them."""
    began, most = time.monotonic(), 50
    while True:
        await asyncio.sleep(random.gammavariate(4, 1 / most / 4))
        if random.random() * most < rate(time.monotonic() - began):
            task = asyncio.create_task(call_model(*caller()))
            calls.add(task)
            task.add_done_callback(calls.discard)


async def main():
    await asyncio.gather(*(send(*caller) for caller in CALLERS))


with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(main())
