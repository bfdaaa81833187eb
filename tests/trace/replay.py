"""Replays a trace through a live daemon, and checks its limits and books from the outside.

Start it with `make replay REPLAY="TRACE.csv"`. The CSV has a header, and then a request a row: time
(ISO 8601 or Unix seconds), input tokens, output tokens. Keys and durations are invented.
"""

import argparse
import csv
import heapq
import random
import statistics
import sys
import time
from collections import Counter, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from harness import Daemon, eventually, peaks

USERS, TOKENS_EACH = 10, 2
FIRST_TOKEN_SECONDS, OUTPUT_TOKENS_PER_SECOND = 1, 25
ESTIMATE_STEP = 256  # the held output is the real one rounded up, so that settles make refunds

Limit = namedtuple("Limit", "tier name setting amount peak")


@dataclass
class Call:
    due: float
    input_tokens: int
    output_tokens: int
    user: str
    token: str
    seconds: float
    result: str = ""
    limit_name: str = ""
    asked: float = 0
    answered: float = 0
    ended: float = 0

    def tokens(self):
        return self.input_tokens + self.output_tokens

    def requests(self):
        return 1


def limits_for(minute_ms):
    """In the trace's own time: one of its minutes lasts `minute_ms`."""
    minute = minute_ms / 1000

    def rate(tier, amount, burst, weight):
        unit = weight.__name__
        setting = f'rate = "{amount} {unit}/{minute_ms}ms"; burst = {burst};'
        peak = partial(peaks.bucket, weight=weight, per_second=amount / minute)
        return Limit(tier, f"{amount} {unit}/min, burst", setting, burst, peak)

    def window(tier, amount, weight):
        unit = weight.__name__
        peak = partial(peaks.window, weight=weight, seconds=minute)
        setting = f'window = "{amount} {unit}/{minute_ms}ms";'
        return Limit(tier, f"{unit} in any minute", setting, amount, peak)

    spent = partial(peaks.quota, weight=Call.tokens)
    return [
        rate("global", 400, 100, Call.requests),
        window("global", 700_000, Call.tokens),
        window("token", 40, Call.requests),
        rate("user", 100_000, 50_000, Call.tokens),
        Limit("user", "seats", "concurrent = 6;", 6, peaks.seats),
        Limit("user", "quota of tokens", 'quota = "2M tokens";', 2_000_000, spent),
    ]


def config_of(limits):
    tiers = defaultdict(list)
    for limit in limits:
        tiers[limit.tier].append(f'{{ name = "{limit.name}"; {limit.setting} }}')
    return "".join(f"{tier} = {{ limits = ( {', '.join(tiers[tier])} ); }};\n" for tier in tiers)


# --- The trace ---


def read_time(text):
    try:
        return float(text)
    except ValueError:
        return datetime.fromisoformat(text.strip()).timestamp()


def read_rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file)
        next(reader, None)
        try:
            rows = [(read_time(row[0]), int(row[1]), int(row[2])) for row in reader if any(row)]
        except (ValueError, IndexError) as error:
            sys.exit(f"{path}:{reader.line_num}: expected time, input and output tokens: {error}")
    return sorted(rows) or sys.exit(f"{path}: no rows below the header")


def invent_calls(rows, speed):
    """User n is 1/n as busy as the first. A call lasts as long as its output takes to stream."""
    chance = random.Random(0)
    users = chance.choices(range(USERS), [1 / (n + 1) for n in range(USERS)], k=len(rows))
    return [
        Call(
            due=(moment - rows[0][0]) / speed,
            input_tokens=inputs,
            output_tokens=outputs,
            user=f"user-{user}",
            token=f"key-{user}-{chance.randrange(TOKENS_EACH)}",
            seconds=(FIRST_TOKEN_SECONDS + outputs / OUTPUT_TOKENS_PER_SECOND) / speed,
        )
        for (moment, inputs, outputs), user in zip(rows, users, strict=True)
    ]


# --- The replay ---


def acquire(worker, call):
    held = call.output_tokens + -call.output_tokens % ESTIMATE_STEP
    keys = {"user": call.user, "token": call.token}
    call.asked = time.monotonic()
    answer = worker.acquire(**keys, input_tokens=call.input_tokens, output_tokens=held)
    call.answered = time.monotonic()
    call.result, call.limit_name = answer.result, answer.get("limit_name")
    return answer


def settle(worker, call, lease):
    usage = {"input_tokens": call.input_tokens, "output_tokens": call.output_tokens}
    call.ended = time.monotonic()
    if not (answer := worker.settle(lease, usage=usage)):
        sys.exit(f"settle failed: {answer}")


def drive(start, worker, calls):
    agenda = [(start + call.due, number, None) for number, call in enumerate(calls)]
    while agenda:
        due, number, lease = heapq.heappop(agenda)
        time.sleep(max(0, due - time.monotonic()))
        call = calls[number]
        if lease:
            settle(worker, call, lease)
        elif lease := acquire(worker, call):
            heapq.heappush(agenda, (call.answered + call.seconds, number, lease))


def replay(calls, limits, worker_count):
    """Fills in each call's record, and returns the books by user."""
    with closing(Daemon()) as daemon, ThreadPoolExecutor(worker_count) as threads:
        workers = daemon.start(config_of(limits)).workers(worker_count)
        shares = [calls[first::worker_count] for first in range(worker_count)]
        list(threads.map(partial(drive, time.monotonic()), workers, shares))
        eventually(lambda: not daemon.json("status")["leases_unbooked"], seconds=60)
        daemon.restart()  # a clean stop books whatever the status had not yet seen
        rows = daemon.json("report", "--by", "user")["rows"]
    return {
        row["key"]: (row["requests"], row["input_tokens"], row["output_tokens"]) for row in rows
    }


# --- The verdict ---


def by_key(calls, tier):
    groups = defaultdict(list)
    for call in calls:
        groups[getattr(call, tier, tier)].append(call)
    return groups


def peak_of(limit, calls):
    return max(map(limit.peak, by_key(calls, limit.tier).values()), default=0)


def limits_held(limits, calls, admitted):
    """`Demand` is the same measure over every row, refused or not: what the limit had to stop."""
    refusals = Counter(call.limit_name for call in calls if call.result != "ok")
    for call in calls:
        call.ended = call.ended or call.answered + call.seconds
    line = "{:7}{:28}{:>11}{:>11}{:>11}{:>9}  {}".format
    print(line("Tier", "Limit", "Amount", "Peak", "Demand", "Refused", ""))
    held = True
    for limit in limits:
        peak = peak_of(limit, admitted)
        figures = [limit.amount, peak, peak_of(limit, calls), refusals[limit.name]]
        verdict = "held" if peak <= limit.amount else "PASSED"
        print(line(limit.tier, limit.name, *(f"{figure:,.0f}" for figure in figures), verdict))
        held &= peak <= limit.amount
    return held


def books_agree(books, admitted):
    told = {
        user: (len(own), sum(c.input_tokens for c in own), sum(c.output_tokens for c in own))
        for user, own in by_key(admitted, "user").items()
    }
    for title, totals in (("Admitted", told), ("Booked", books)):
        sums = [sum(figures[column] for figures in totals.values()) for column in range(3)]
        print("{:9}{:,} requests, {:,} input and {:,} output tokens".format(title, *sums))
    print("The books agree for every user." if books == told else "THE BOOKS DIFFER.")
    return books == told


def read_options():
    parser = argparse.ArgumentParser(prog="make replay", description=__doc__)
    parser.add_argument("trace")
    parser.add_argument("--workers", type=int, default=4, help="processes (4)")
    parser.add_argument("--minute-ms", type=int, default=500, help="a trace's minute lasts (500)")
    options = parser.parse_args()
    if min(options.workers, options.minute_ms) < 1:
        parser.error("--workers and --minute-ms must be at least 1")
    return options


def main():
    options = read_options()
    speed = 60_000 / options.minute_ms
    calls = invent_calls(read_rows(options.trace), speed)
    print(
        f"{len(calls):,} rows over {calls[-1].due * speed / 60:.0f} minutes, {speed:g} times as "
        f"fast, from {options.workers} processes.\nInvented: {USERS} users with {TOKENS_EACH} keys "
        f"each; calls of {FIRST_TOKEN_SECONDS} s and 1 s for each {OUTPUT_TOKENS_PER_SECOND} "
        "output tokens.\n",
        flush=True,
    )
    limits = limits_for(options.minute_ms)
    books = replay(calls, limits, options.workers)
    admitted = [call for call in calls if call.result == "ok"]
    held = limits_held(limits, calls, admitted)
    doubt = statistics.median(call.answered - call.asked for call in calls)
    print(f"\nResults: {dict(Counter(call.result for call in calls))}")
    print(f"A decision's time is known to {doubt * 1e6:.0f} µs (median).")
    return 0 if books_agree(books, admitted) and held and admitted else 1


if __name__ == "__main__":
    sys.exit(main())
