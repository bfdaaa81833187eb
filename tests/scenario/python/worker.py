"""The twin of worker.c, through the Python package. ../README.md gives the protocol."""

import json
import os
import signal
import socket
import sys
import time
from collections import Counter
from decimal import Decimal

import slotgate

TEXTS = ["ip", "token", "user", "channel", "model", "token_plan", "user_plan", "group", "id"]
ERROR_NAMES = {
    slotgate.InvalidArgument: "invalid",
    slotgate.UnknownPlan: "unknown_plan",
    slotgate.UnknownGroup: "unknown_group",
    slotgate.NoPrice: "no_price",
    slotgate.NoSegment: "no_segment",
    slotgate.NoDaemon: "no_daemon",
    slotgate.Timeout: "timeout",
    slotgate.Conflict: "conflict",
    slotgate.LeaseClosed: "closed",
    slotgate.Denied: "denied",
    slotgate.SystemFailure: "system",
}

# --- Reading a command ---


def read_text(value, n):
    if isinstance(value, dict):
        return bytes.fromhex(value["hex"])
    if value == "{ip}":
        return f"{100 + (n >> 24)}.{n >> 16 & 255}.{n >> 8 & 255}.{n & 255}"
    return value and value.replace("{n}", str(n), 1)


def read_amounts(fields):
    amounts = {name: count for name, count in fields.items() if name.endswith("_tokens")}
    if "cost_nanodollars" in fields:
        amounts["cost"] = Decimal(fields["cost_nanodollars"]).scaleb(-9)
    return amounts


def read_keys(command, n):
    keys = {name: read_text(command[name], n) for name in TEXTS if name in command}
    if "extras" in command:
        keys["extras"] = {tier: read_text(key, n) for tier, key in command["extras"].items()}
    return keys


def read_request(command, n):
    request = {**read_keys(command, n), **read_amounts(command)}
    request.update({name: command[name] for name in ("requests", "priority") if command.get(name)})
    return request


def read_usage(command):
    return {"input_tokens": 0, **read_amounts(command.get("usage", {}))}


# --- Answering ---


def plain_amount(amount):
    return int(amount.scaleb(9)) if isinstance(amount, Decimal) else amount or 0


def plain_unit(unit):
    return {"usd": "nanodollars", None: "requests"}.get(unit, unit)


def describe_decision(decision, http):
    same = "allowed reason tier kind hopeless downgraded shadowed model original_model channel"
    answer = {name: getattr(decision, name) for name in same.split()}
    answer.update(
        unit=plain_unit(decision.unit),
        limit=plain_amount(decision.limit),
        remaining=plain_amount(decision.remaining),
        limit_name=decision.limit_name or "",
        reset=decision.reset or 0.0,
        retry_after=decision.retry_after or 0.0,
        quota=None,
    )
    if quota := decision.quota:
        amounts = zip(quota._fields[1:], map(plain_amount, quota[1:]), strict=True)
        answer["quota"] = {"unit": plain_unit(quota.unit), **dict(amounts)}
    if http:
        body = decision.body().decode()
        answer.update(status=decision.status, headers=decision.headers(), body=body)
    return answer


def say(answer):
    print(json.dumps(answer), flush=True)


class Worker:
    def __init__(self):
        self.gate, self.leases = slotgate.Gate(), []

    # --- The calls. Each returns its decision, if it makes one. ---

    def check(self, command, n, lease):
        request = read_request(command, n)
        request.pop("id", None)
        return self.gate.check(**request)

    def acquire(self, command, n, lease):
        times = {
            name: command[f"{name}_ms"] / 1000
            for name in ("wait", "ttl")
            if command.get(f"{name}_ms")
        }
        lease = self.gate.acquire(**read_request(command, n), **times)
        if "then" in command:
            getattr(self, command["then"])(command, n, lease)
        else:
            self.leases.append(lease)
        return lease.decision

    def update(self, command, n, lease):
        lease.update(**read_usage(command) if "usage" in command else {})

    def settle(self, command, n, lease):
        lease.settle(**read_usage(command), durable=command.get("durable", False))

    def cancel(self, command, n, lease):
        lease.cancel()

    def abandon(self, command, n, lease):
        lease.abandon(failed=command.get("failed", False))

    def reroute(self, command, n, lease):
        request = read_request(command, n)
        return lease.reroute(
            **{name: request.get(name) for name in ("channel", "group", "priority")}
        )

    def cooldown(self, command, n, lease):
        self.gate.cooldown(read_keys(command, n)["channel"], command.get("duration_ms", 0) / 1000)

    def consume(self, command, n, lease):
        self.gate.consume(**read_keys(command, n), **read_usage(command))

    # --- The protocol ---

    def attempt(self, command, n):
        """Returns the result's name, the error's message and the decision."""
        lease = self.leases[command["lease"]] if "lease" in command else None
        try:
            decision = getattr(self, command["call"])(command, n, lease)
        except slotgate.Refused as refused:
            decision = refused.decision
        except slotgate.Error as error:
            return ERROR_NAMES[type(error)], str(error), None
        return "ok" if decision is None else decision.reason or "ok", None, decision

    def call_once(self, command):
        next_lease = len(self.leases)
        result, error, decision = self.attempt(command, command.get("first", 0))
        answer = {"result": result, "error": error}
        if decision is not None:
            answer.update(describe_decision(decision, command.get("http")))
        if len(self.leases) > next_lease:
            answer["lease"] = next_lease
        return answer

    def call_repeatedly(self, command):
        first, repeat, for_ms = (command.get(name, 0) for name in ("first", "repeat", "for_ms"))
        results, next_lease, until = Counter(), len(self.leases), time.monotonic() + for_ms / 1000
        i = 0
        while time.monotonic() < until if for_ms else i < repeat:
            results[self.attempt(command, first + (i % repeat if repeat else i))[0]] += 1
            i += 1
        return {"results": results, "leases": [*range(next_lease, len(self.leases))]}

    def fork(self, command):
        if child := os.fork():
            return {"result": "ok", "pid": child}
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(command["path"])
            os.dup2(line.fileno(), sys.stdin.fileno())
            os.dup2(line.fileno(), sys.stdout.fileno())
        return {"result": "ok", "error": None}

    def answer(self, command):
        if command["call"] == "fork":
            return self.fork(command)
        while time.monotonic_ns() < command.get("start_ns", 0):
            continue
        repeated = "repeat" in command or "for_ms" in command
        return self.call_repeatedly(command) if repeated else self.call_once(command)


def main():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        worker = Worker()
    except slotgate.Error as error:
        return say({"result": ERROR_NAMES[type(error)], "error": str(error)})
    say({"result": "ok", "error": None})
    for line in sys.stdin.buffer:
        say(worker.answer(json.loads(line)))


main()
