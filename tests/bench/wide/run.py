"""Times every call and command, through every way in. Start it with `make bench-wide`."""

import argparse
import http.client
import json
import random
import resource
import subprocess
import time
from contextlib import ExitStack, closing
from fnmatch import fnmatch
from itertools import count, cycle
from pathlib import Path
from statistics import mean, median

from cases import CALLERS, CALLS, COMMANDS, INPUTS, plain, with_keys
from harness import BUILD, Daemon, eventually, free_port
from harness.php import php_options
from harness.python import python_command
from php_rows import OPCACHE
from rows import cpu_seconds

HERE = Path(__file__).parent
PROGRAMS = {
    "C": [BUILD / "tests/bench/caller"],
    "Python": python_command(HERE / "caller.py"),
    "PHP": ["php", *php_options(), *OPCACHE, HERE / "caller.php"],
}
COLUMNS = [*PROGRAMS, "command", "socket", "HTTP"]
NAME_WIDTH = 61
SECRET = "the-wide-benchmark's-secret"
DRAWS, DAEMON_CALLS, DISK_CALLS = 20_000, 300, 30
WORKERS = 64
HEADERS = {"ip": "X-Forwarded-For", "token": "x-api-key"} | {
    name: f"X-Slotgate-{name.replace('_', '-')}"
    for name in ("user", "user_plan", "model", "channel")
}


class Site(ExitStack):
    """A daemon, and the ways into it. Each measure returns nanoseconds."""

    def __init__(self, config, prepare=()):
        super().__init__()
        self.daemon, self.file_numbers = self.enter_context(closing(Daemon())), count()
        self.daemon.environment["LD_LIBRARY_PATH"] = options.library_dir
        self.check_port = free_port()
        self.daemon.settings = {
            "http": f'{{ listen = "{self.daemon.port}"; admin_secret = "{SECRET}"; }}',
            "http_check": f'{{ listen = "{self.check_port}"; trusted_proxies = "127.0.0.1"; }}',
        }
        self.daemon.start(config)
        self.api(prepare)

    def write(self, requests):
        path = self.daemon.folder / f"requests-{next(self.file_numbers)}.json"
        path.write_text(json.dumps(requests))
        return path

    def worker(self, language, call, path):
        wrap = options.wrap if language == "C" else []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": None}
        words = [*wrap, *PROGRAMS[language], call, path, self.daemon.socket]
        process = self.daemon.spawn(words, text=True, **pipes)
        self.callback(process.communicate)
        return process

    def await_booking(self):
        eventually(lambda: self.daemon.metrics()['slotgate_leases{state="unbooked"}'] == 0, 60)

    def in_worker(self, language, call, path, calls, admitted=1):
        worker = self.worker(language, call, path)
        times = []
        for _ in range(1 + options.passes):
            times.append(ask(worker, calls, admitted))
            self.await_booking()
        return median(times[1:])

    def in_daemon(self, work):
        """The daemon's CPU time during `work`, and what that returns."""
        before = cpu_seconds(self.daemon.process)
        result = work()
        return (cpu_seconds(self.daemon.process) - before) * 1e9, result

    def over_socket(self, requests, admitted):
        worker = self.worker("PHP", "socket", self.write(requests))
        ask(worker, len(requests), admitted)
        return self.in_daemon(lambda: ask(worker, len(requests), admitted))[0] / len(requests)

    def over_http(self, requests, admitted):
        def send_all():
            with closing(http.client.HTTPConnection("127.0.0.1", self.check_port)) as connection:
                for request in requests:
                    headers = {HEADERS[name]: request[name] for name in HEADERS if name in request}
                    for tier, key in request.get("extras", {}).items():
                        headers[f"X-Slotgate-Tier-{tier}"] = key
                    connection.request("GET", "/check", headers=headers)
                    reply = connection.getresponse()
                    reply.read()
                    assert admitted in (None, reply.status == 200), reply.status

        return self.in_daemon(send_all)[0] / len(requests)

    def api(self, calls):
        for call, fields in calls:
            cursor = {}
            while cursor is not None:
                body, headers = json.dumps(fields | cursor), {"Authorization": f"Bearer {SECRET}"}
                reply = self.daemon.get(f"/api/{call}", "POST", body=body, headers=headers)
                assert reply.status == 200, reply.text
                more = json.loads(reply.text).get("cursor")
                cursor = {"cursor": more} if more else None

    def command(self, line):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        for words in line.split(";"):
            self.daemon.command(*words.split(), stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        (self.daemon.folder / "copy.db").unlink(missing_ok=True)
        return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1e9


def tell(worker, calls):
    print(calls, file=worker.stdin, flush=True)


def hear(worker, admitted=1):
    nanoseconds, share = map(float, worker.stdout.readline().split())
    assert share < 1 if admitted is None else share == admitted, f"admitted: {share}"
    return nanoseconds


def ask(worker, calls, admitted=1):
    tell(worker, calls)
    return hear(worker, admitted)


def scaled(number):
    return max(1, number // options.shrink)


def requests_of(case):
    weights = [1 / (n + 1) if case.skewed else 1 for n in range(CALLERS)]
    callers = [case.request(n) for n in range(CALLERS)]
    return random.Random(1).choices(callers, weights, k=max(scaled(DRAWS), 1000))


def wanted(*names):
    return [name for name in names if any(fnmatch(name, f"*{word}*") for word in options.rows)]


# --- Sections: each yields its rows' names and cells. ---


def in_each_language(site, call, path, calls, admitted):
    return {each: site.in_worker(each, call, path, calls, admitted) for each in PROGRAMS}


def inputs():
    for title, case in INPUTS.items():
        calls = {f"check: {title}": "check", f"acquire, settle: {title}": "settle"}
        if not wanted(*calls):
            continue
        with Site(case.config, case.prepare) as site:
            requests = requests_of(case)
            path, few = site.write(requests), requests[-max(10, scaled(DAEMON_CALLS)) :]
            for name in wanted(*calls):
                cells = in_each_language(site, calls[name], path, len(requests), case.admitted)
                if calls[name] == "check" and "extras" not in few[0]:
                    cells["socket"] = site.over_socket(few, case.admitted)
                if calls[name] == "check" and "group" not in few[0]:
                    cells["HTTP"] = site.over_http(few, case.admitted)
                yield name, cells


def other_calls():
    for name in wanted(*CALLS):
        call, case = CALLS[name]
        requests = requests_of(case)
        calls = scaled(DISK_CALLS) if call in ("consume", "durable") else len(requests)
        if call == "consume":
            requests = [{k: v for k, v in r.items() if "_tokens" not in k} for r in requests]
        with Site(case.config) as site:
            yield name, in_each_language(site, call, site.write(requests), calls, case.admitted)


def paced(site, call, path, way, calls):
    worker = site.worker("C", f"{way}-{call}", path)
    site.in_worker("C", call, path, scaled(DRAWS))
    ask(worker, scaled(calls))
    return ask(worker, scaled(calls))


def crowded(site, call, path):
    workers = [site.worker("C", call, path) for _ in range(max(2, scaled(WORKERS)))]
    for _ in ("warm-up", "timed"):
        for worker in workers:  # together, the leases fit their room
            tell(worker, scaled(200_000 if call == "check" else 1500))
        times = [hear(worker) for worker in workers]
        site.await_booking()
    return mean(times)


def disturbed(site, call, path, disturb):
    site.in_worker("C", call, path, scaled(DRAWS))
    worker = site.worker("C", f"tail-{call}", path)
    ask(worker, scaled(2000))
    tell(worker, 0)
    deadline = time.monotonic() + 2 / options.shrink
    while time.monotonic() < deadline:
        disturb(site.daemon)
    return ask(worker, 1)


RELOADS = cycle(["$20K", "$10K"])


def reload(daemon):
    daemon.reload(INPUTS["seats and two quotas"].config.replace("$10K", next(RELOADS)))


CONDITIONS = {
    "a slow caller": (paced, "slow", 3000),
    "a slow caller, cold caches": (paced, "cold", 1000),
    f"{WORKERS} workers": (crowded,),
    "p99.9": (disturbed, lambda daemon: time.sleep(0.01)),
    "p99.9 during scrapes": (disturbed, lambda daemon: daemon.get("/metrics")),
    "p99.9 during reloads": (disturbed, reload),
}


def conditions():
    calls = {
        "check": ("check", "five rates"),
        "acquire, settle": ("settle", "seats and two quotas"),
    }
    for label, (call, title) in calls.items():
        for condition, (measure, *arguments) in CONDITIONS.items():
            for name in wanted(f"{label}: {condition}"):
                with Site(
                    INPUTS["seats and two quotas" if "p99" in name else title].config
                ) as site:
                    path = site.write(requests_of(INPUTS[title])[:CALLERS])
                    yield name, {"C": measure(site, call, path, *arguments)}


def time_command(site, line, calls):
    """What is quick is repeated, and gives its median."""

    def repeated(measure):
        began, first = time.monotonic(), measure()
        quick = time.monotonic() - began < 0.1
        return [measure() for _ in range(options.passes)] if quick else [first]

    daemon_ns, own_ns = zip(
        *repeated(lambda: site.in_daemon(lambda: site.command(line))), strict=True
    )
    cells = {"command": median(own_ns), "socket": median(daemon_ns)}
    if calls:
        cells["HTTP"] = median(repeated(lambda: site.in_daemon(lambda: site.api(calls))[0]))
        for language in ("Python", "PHP"):
            worker = site.worker(language, "admin", site.write([calls]))
            cells[language] = median(repeated(lambda worker=worker: ask(worker, 1)))
    return cells


def commands():
    for keys in (10, max(20, scaled(100_000))):
        lines = {f"{keys:,} keys: {line}": line for line in COMMANDS}
        if not wanted(*lines):
            continue
        with Site(with_keys(keys)) as site:
            ask(site.worker("C", "settle", site.write([*map(plain, range(keys))])), keys)
            site.await_booking()
            site.api(
                [("test_alert", {})] + [("check", {"ip": f"203.0.113.{n}"}) for n in range(100)]
            )
            for name in wanted(*lines):
                yield name, time_command(site, lines[name], COMMANDS[lines[name]])


def show(nanoseconds):
    if nanoseconds is None:
        return ""
    size, unit = next(u for u in [(1, "ns"), (1e3, "us"), (1e6, "ms")] if nanoseconds < u[0] * 1e4)
    return f"{nanoseconds / size:,.0f} {unit}"


def read_options():
    parser = argparse.ArgumentParser(prog="make bench-wide", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=[""], help="only the rows whose names hold one of these")
    add("--passes", type=int, default=3, help="how many to take the median of (3)")
    add("--smoke", dest="shrink", action="store_const", const=100, default=1, help="tiny sizes")
    add("--wrap", type=str.split, default=[], help="runs the workers in C under this command")
    add("--library-dir", required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


options = read_options()
print(" " * NAME_WIDTH, *(f"{column:>9}" for column in COLUMNS))
for section in (inputs, other_calls, conditions, commands):
    for name, cells in section():
        figures = (f"{show(cells.get(column)):>9}" for column in COLUMNS)
        print(f"{name:<{NAME_WIDTH}} {' '.join(figures)}".rstrip(), flush=True)
