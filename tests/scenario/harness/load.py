"""Paced traffic from real processes, and limits that are judged by those processes' own records."""

import time
from collections import Counter, deque
from dataclasses import dataclass
from itertools import count

from . import peaks
from .programs import TIMEOUT_SECONDS, program

CALL_TOKENS, CALL_NANODOLLARS = 100, 10**6  # as in paced_load.c
SEAT_SECONDS = 0.4

# Each host's part of the traffic, in each of a run's equal stages.
PATTERNS = {
    "even": [(1 / 3, 1 / 3, 1 / 3)],
    "90% on one": [(0.9, 0.05, 0.05)],
    "moving": [(1, 0, 0), (0, 1, 0), (0, 0, 1)],
}


@dataclass(slots=True)
class Call:
    result: str
    asked: float
    answered: float
    ended: float


class Load:
    """One process that offers `per_second` calls between two readings of the monotonic clock."""

    _numbers = count()

    def __init__(self, host, call, user, per_second, start, end, hold=0, keys=1):
        self.host, self._path = host, host.folder / f"load-{next(self._numbers)}"
        self._end, self._killed = end, False
        times = [int(seconds * 1e9) for seconds in (start, end, hold)]
        words = [program("paced_load"), call, user, *map(str, [keys, per_second, *times])]
        with open(self._path, "wb") as records:
            self._process = host.spawn(words, stdout=records)

    def kill(self):
        self._killed = True
        self._process.kill()

    def calls(self):
        """Waits for the end. A lease that a kill left open counts as ended at once."""
        status = self._process.wait(self._end - time.monotonic() + TIMEOUT_SECONDS)
        assert status == 0 or self._killed, self.host.logs()
        calls, unended = [], deque()
        for line in self._path.read_text().split("\n")[:-1]:
            result, first, second = line.split()
            if result == "ended":
                unended.popleft().ended = int(first) / 1e9
                continue
            calls.append(Call(result, int(first) / 1e9, int(second) / 1e9, int(second) / 1e9))
            if result == "ok":
                unended.append(calls[-1])
        return calls


@dataclass(frozen=True)
class Case:
    """A limit with room for `size` calls: in `seconds`, at once, or in all."""

    kind: str
    unit: str
    call: str
    size: int
    seconds: int = 1

    def __str__(self):
        return f"{self.kind} of {self.size} in {self.unit} by {self.call}"

    def setting(self):
        amount = {
            "requests": self.size,
            "tokens": f"{self.size * CALL_TOKENS} tokens",
            "money": f"${self.size * CALL_NANODOLLARS / 1e9:.3f}",
        }[self.unit]
        length = f"/{self.seconds}s" if self.kind in ("rate", "window") else ""
        return f'{self.kind} = "{amount}{length}";'

    def room(self, seconds):
        """The most calls that the limit allows in a run."""
        length = SEAT_SECONDS if self.kind == "concurrent" else self.seconds
        per_second = 0 if self.kind == "quota" else self.size / length
        return per_second * seconds + (self.size if self.kind in ("rate", "quota") else 0)


class Trial:
    """A case on one key, with twice the traffic that it has room for unless `per_second` is given."""

    def __init__(self, case, pattern="even", per_second=None):
        self.case, self.pattern, self._per_second = case, pattern, per_second
        self.key = f"{case}, {pattern}"

    def start(self, hosts, start, seconds):
        self.began, self.seconds, self.loads, self._calls = start, seconds, [], None
        per_second = self._per_second or 2 * self.case.room(seconds) / seconds
        hold = SEAT_SECONDS if self.case.kind == "concurrent" else 0
        stages = PATTERNS[self.pattern]
        for index, parts in enumerate(stages):
            span = [start + seconds * edge / len(stages) for edge in (index, index + 1)]
            self.loads += [
                Load(host, self.case.call, self.key, per_second * part, *span, hold)
                for host, part in zip(hosts, parts, strict=True)
                if part
            ]

    def calls(self):
        self._calls = self._calls or [call for load in self.loads for call in load.calls()]
        return self._calls

    def admitted(self):
        return [call for call in self.calls() if call.result == "ok"]

    def peak(self):
        """In calls. Usage booked after a check can pass any limit by a call for each worker."""
        calls, size, seconds = self.admitted(), self.case.size, self.case.seconds
        return {
            "rate": lambda: peaks.bucket(calls, lambda _: 1, size / seconds),
            "window": lambda: peaks.window(calls, lambda _: 1, seconds),
            "concurrent": lambda: peaks.seats(calls),
            "quota": lambda: len(calls),
        }[self.case.kind]()

    def is_over(self):
        in_flight = len(self.loads) if self.case.call == "consume" else 0
        return self.peak() > self.case.size + in_flight

    def utilisation(self):
        """Of seats, the mean taken once the first could have ended; else, of all that was allowed."""
        if self.case.kind != "concurrent":
            return len(self.admitted()) / self.case.room(self.seconds)
        first, last = self.began + SEAT_SECONDS, self.began + self.seconds
        held = sum(max(0, min(c.ended, last) - max(c.answered, first)) for c in self.admitted())
        return held / (last - first) / self.case.size

    def __repr__(self):
        results = dict(Counter(call.result for call in self.calls()))
        return f"<{self.key}: peak {self.peak():.0f}, {self.utilisation():.1%} used, {results}>"


def limits_of(trials):
    keys = (f'{{ key = "{t.key}"; limits = ( {{ {t.case.setting()} }} ); }}' for t in trials)
    return f"user = {{ keys = ( {', '.join(keys)} ); }};"


def start_trials(hosts, trials, seconds, head_start=1):
    """Returns the moment at which their traffic begins."""
    start = time.monotonic() + head_start
    for trial in trials:
        trial.start(hosts, start, seconds)
    return start


def sleep_until(moment):
    time.sleep(max(0, moment - time.monotonic()))
