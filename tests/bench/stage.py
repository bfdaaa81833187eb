"""Sets up servers and workers for one row, and paces their passes."""

import os
import socket
import subprocess
import threading
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import mean, median

from harness import BUILD, Daemon, eventually

CONTENDER = BUILD / "tests/bench/contender"
DRAWS = 2_000_000
WARM_UP_SHARE = 20
HEAD_START_NS = 2_000_000

Workload = namedtuple("Workload", "path callers draws")
Answer = namedtuple("Answer", "began_ns ended_ns cpu_ns expected longest_ns sleeps")


class Side:
    """One contender's worker processes."""

    def __init__(self, processes, workload, calls, cpu_time):
        self.processes, self.workload, self.calls = processes, workload, calls
        self.cpu_time = cpu_time
        self.calls_made = 0
        self.sleeps = 0  # in the last run

    def run(self, calls, firsts):
        """Workers start together, each from its arrival. Every call must end as expected."""
        start_ns = time.monotonic_ns() + HEAD_START_NS
        running = self.processes[: len(firsts)]
        for process, first in zip(running, firsts, strict=True):
            print(first, calls, start_ns, file=process.stdin, flush=True)
        lines = [process.stdout.readline() for process in running]
        assert all(lines), "a worker ended"
        answers = [Answer(*map(int, line.split())) for line in lines]
        assert all(answer.expected == calls for answer in answers), f"unexpected: {answers}"
        self.calls_made += calls * len(running)
        self.sleeps = sum(answer.sleeps for answer in answers)
        return answers

    def meet_every_caller(self):
        self.run(self.workload.callers, [0])
        return self

    def draw(self, calls):
        """Goes on through the random draws, with the workers far apart in them."""
        span, workers = self.workload.draws - calls + 1, len(self.processes)
        places = [(self.calls_made + span * i // workers) % span for i in range(workers)]
        return self.run(calls, [self.workload.callers + place for place in places])

    def spent_ns(self, answer):
        return answer.cpu_ns if self.cpu_time else answer.ended_ns - answer.began_ns

    def nanoseconds_a_call(self):
        self.draw(self.calls // WARM_UP_SHARE)
        return mean(map(self.spent_ns, self.draw(self.calls))) / self.calls

    def calls_a_second(self):
        answers = self.draw(self.calls)
        elapsed_ns = max(each.ended_ns for each in answers) - min(each.began_ns for each in answers)
        return self.calls * len(answers) / elapsed_ns * 1e9

    @contextmanager
    def traffic(self):
        """Keeps the workers busy, and yields the list that their answers go to."""
        answers, done = [], threading.Event()

        def keep_busy():
            while not (done.is_set() and answers):
                answers.extend(self.draw(self.calls))

        with ThreadPoolExecutor(1) as pool:
            busy = pool.submit(keep_busy)
            try:
                yield answers
            finally:
                done.set()
                busy.result()


class Stage(ExitStack):
    """Owns one row's processes and files."""

    def __init__(self, options):
        super().__init__()
        self.options = options
        self.host = self.new_daemon()  # never started: it holds the peers' files and processes
        self.files_named = 0

    def scaled(self, count):
        return max(1, count // self.options.shrink)

    def new_daemon(self):
        daemon = self.enter_context(closing(Daemon()))
        daemon.environment["LD_LIBRARY_PATH"] = self.options.library_dir
        return daemon

    def shared_file(self):
        self.files_named += 1
        return Path(f"/dev/shm{self.host.segment}.{self.files_named}")

    def workload(self, callers, family="ipv4", draws=DRAWS):
        load = Workload(self.shared_file(), self.scaled(callers), self.scaled(draws))
        assert (
            self.host.spawn([CONTENDER, "workload", *map(str, load), family], stderr=None).wait()
            == 0
        )
        return load

    def side(self, name, place, workload, calls, workers=1, wrap=(), program=(CONTENDER,)):
        processes, cpus = [], sorted(os.sched_getaffinity(0))
        for number in range(workers):
            pin = ["taskset", "-c", cpus[number]] if 1 < workers <= len(cpus) else []
            words = [*pin, *wrap, *program, name, workload.path, workload.callers, place, number]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": None}
            process = self.host.spawn([*map(str, words)], text=True, cwd=None, **pipes)
            self.callback(process.communicate)
            assert process.stdout.readline() == "ready\n", f"{name} did not start"
            processes.append(process)
        return Side(processes, workload, self.scaled(calls), self.options.cpu_time)

    def peer(self, name, workload, calls, workers=1):
        return self.side(name, self.shared_file(), workload, calls, workers).meet_every_caller()

    def gate(self, name, daemon, workload, calls, workers=1):
        return self.side(name, daemon.socket, workload, calls, workers, self.options.wrap)

    def redis(self, *settings):
        """Starts a Redis on the daemons' disk, and returns its socket."""
        path = self.host.folder / "redis.sock"
        words = ["redis-server", "--port", "0", "--unixsocket", path, "--save", "", *settings]
        self.host.spawn(words, stdout=subprocess.DEVNULL)

        def listens():
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(path)) == 0

        eventually(listens)
        return path

    def medians(self, **measures):
        """Takes each measure in turn, pass after pass, so that all see the same machine."""
        passes = [[measure() for measure in measures.values()] for _ in range(self.options.passes)]
        return dict(zip(measures, map(median, zip(*passes, strict=True)), strict=True))
