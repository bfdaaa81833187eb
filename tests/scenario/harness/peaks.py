"""The most that each kind of limit was surely asked to hold, from the workers' own records.

A record does not know the instant of its decision, only that it lay between `asked` and `answered`.
Each function takes the reading that is kindest to the limit, so a peak above it proves a fault.
"""

from itertools import accumulate


def moments(calls, weight, lag=0):
    """Each asking, `lag` late, and each answer, in order: the time, whether an answer, the weight.

    What was answered by one moment, less what was asked before another, surely lay between them.
    """
    asked = [(call.asked + lag, False, weight(call)) for call in calls]
    return sorted(asked + [(call.answered, True, weight(call)) for call in calls])


def bucket(calls, weight, per_second):
    """The smallest burst with which a bucket of this rate admits them all."""
    peak, asked, answered, lowest = 0, 0, 0, float("inf")
    for moment, is_answer, amount in moments(calls, weight):
        if is_answer:
            answered += amount
            peak = max(peak, answered - per_second * moment - lowest)
        else:
            lowest = min(lowest, asked - per_second * moment)
            asked += amount
    return peak


def window(calls, weight, seconds):
    changes = moments(calls, weight, lag=seconds)
    return max(accumulate((n if is_answer else -n for _, is_answer, n in changes), initial=0))


def seats(calls):
    changes = [(call.answered, 1) for call in calls] + [(call.ended, -1) for call in calls]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def quota(calls, weight):
    return sum(map(weight, calls))
