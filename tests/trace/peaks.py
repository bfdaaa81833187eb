"""The most that each kind of limit was surely asked to hold, from the workers' own records.

A record does not know the instant of its decision, only that it lay between `asked` and `answered`.
Each function takes the reading that is kindest to the limit, so a peak above it proves a fault.
"""

from itertools import accumulate


def in_order(calls, weight):
    """Each call's earliest time, the latest time of any call so far, and its weight."""
    calls = sorted(calls, key=lambda call: call.asked)
    latest = accumulate((call.answered for call in calls), max)
    return [(call.asked, end, weight(call)) for call, end in zip(calls, latest, strict=True)]


def bucket(calls, weight, per_second):
    """The smallest burst with which a bucket of this rate admits them all."""
    peak, total, lowest = 0, 0, float("inf")
    for start, end, amount in in_order(calls, weight):
        lowest = min(lowest, total - per_second * start)
        total += amount
        peak = max(peak, total - per_second * end - lowest)
    return peak


def window(calls, weight, seconds):
    spans = in_order(calls, weight)
    peak = total = first = 0
    for last, (_, end, amount) in enumerate(spans):
        total += amount
        while first <= last and end - spans[first][0] >= seconds:
            total -= spans[first][2]
            first += 1
        peak = max(peak, total)
    return peak


def seats(calls):
    changes = [(call.answered, 1) for call in calls] + [(call.ended, -1) for call in calls]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def quota(calls, weight):
    return sum(map(weight, calls))
