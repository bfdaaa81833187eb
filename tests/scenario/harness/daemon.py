"""A real slotgated in a scratch folder, with the command and the workers that talk to it."""

import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections import namedtuple
from pathlib import Path

from .clock import Clock
from .programs import BUILD, TIMEOUT_SECONDS, eventually, free_port, program
from .worker import Worker

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ")
CRASHES = {-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT, -signal.SIGILL, -signal.SIGFPE}

Reply = namedtuple("Reply", "status headers text")


class Daemon:
    def __init__(self):
        # Not pytest's tmp_path: a socket's path must be short, and open to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="slotgate-test-"))
        self.folder.chmod(0o755)
        self.config = self.folder / "slotgate.conf"
        self.socket = self.folder / "slotgate.sock"
        self.state_dir = self.folder / "state"
        self.segment = f"/{self.folder.name}"
        self.port = free_port()
        self.process = self.clock = None
        self.settings = {}  # for every config that does not set them itself
        self.workers_started = []
        self._children, self._reports = [], []
        self.environment = {
            **os.environ,
            "SLOTGATE_SOCKET": str(self.socket),
            "LD_LIBRARY_PATH": str(BUILD / "client/.libs"),
            # The first two let libfaketime load before ASan, and keep ASan's malloc off its clock.
            "ASAN_OPTIONS": "verify_asan_link_order=0:allocator_release_to_os_interval_ms=-1",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }

    # --- The daemon ---

    def configure(self, snippet=""):
        """Writes the config: the snippet, from line 1, then the scratch settings that it lacks."""
        scratch = {
            "socket": f'"{self.socket}"',
            "segment": f'"{self.segment}"',
            "state_dir": f'"{self.state_dir}"',
            "http": f'{{ listen = "127.0.0.1:{self.port}"; }}',
            **self.settings,
        }
        lines = [
            f"{name} = {value};\n"
            for name, value in scratch.items()
            if not re.search(rf"(^|;)\s*{name}\s*=", snippet, re.MULTILINE)
        ]
        self.config.write_text(snippet + "\n" + "".join(lines))
        return self

    def start(self, snippet=None, clock=None, **options):
        """Returns once the loop answers. With no snippet, the config stays as it is."""
        assert self.process is None, "the daemon is already running"
        if snippet is not None or not self.config.exists():
            self.configure(snippet or "")
        if clock is not None:
            self.clock = Clock(self.folder / "clock", clock)
            self.environment.update(self.clock.environment())
        self.process = self.spawn([program("slotgated"), "-c", self.config], "daemon", **options)
        eventually(self.answers, TIMEOUT_SECONDS)
        return self

    def answers(self):
        assert self.process.poll() is None, f"slotgated ended:\n{self.log}"
        try:
            return self.get("/healthz")
        except ConnectionError:
            return None

    def stop(self):
        assert self._end(signal.SIGTERM) == 0, f"slotgated did not stop cleanly:\n{self.log}"

    def kill(self):
        assert self._end(signal.SIGKILL) == -signal.SIGKILL, f"slotgated had ended:\n{self.log}"

    def _end(self, number):
        process, self.process = self.process, None
        # First, since at the exit it would cancel the stop that LeakSanitizer waits for.
        process.send_signal(signal.SIGCONT)
        process.send_signal(number)
        return process.wait(TIMEOUT_SECONDS)

    def restart(self, snippet=None):
        self.stop()
        return self.start(snippet)

    def reload(self, snippet=None, status=0):
        """Rewrites the config, and returns once `slotgate reload` is answered."""
        if snippet is not None:
            self.configure(snippet)
        return self.command("reload", status=status)

    def reboot(self, snippet=None):
        """As a host's crash: every process dies and the segment is gone. Then starts again."""
        if self.process:
            self.kill()
        for worker in self.workers_started:
            worker.kill()
        self.remove_segment()
        return self.start(snippet)

    def segment_files(self):
        name = self.segment.lstrip("/")
        return [*Path("/dev/shm").glob(name), *Path("/dev/shm").glob(f"{name}.*")]

    def remove_segment(self):
        for path in self.segment_files():
            path.unlink()

    @property
    def log(self):
        """What every run of the daemon has written so far."""
        return (self.folder / "daemon.log").read_text(errors="replace")

    def logs(self):
        return [path.read_text(errors="replace") for path in self.folder.glob("*.log")]

    # --- Other processes ---

    def spawn(self, arguments, log="workers", **options):
        """Starts a process that ends with the test. Its stderr is searched for reports."""
        with open(self.folder / f"{log}.log", "ab") as errors:
            options = {"env": self.environment, "cwd": self.folder, "stderr": errors, **options}
            self._children.append(subprocess.Popen(arguments, **options))
        return self._children[-1]

    def run(self, name, *arguments, status=0, input=None, **options):
        """Runs a built program to its end. With `status` None it may exit with any."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        options = {**pipes, "errors": "surrogateescape", **options}
        process = self.spawn([program(name), *words], **options)
        output, errors = process.communicate(input, TIMEOUT_SECONDS)
        self._reports.append(errors or "")
        assert status in (None, process.returncode), f"exit {process.returncode}: {output}{errors}"
        return subprocess.CompletedProcess(words, process.returncode, output, errors)

    def command(self, *arguments, **options):
        return self.run("slotgate", "-s", self.socket, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.command(*arguments, "--json", **options).stdout)

    def worker(self, language="c", must_open=True, **options):
        worker = Worker.start(self, language, **options)
        assert worker.opened or not must_open, worker.opened.error
        return worker

    def workers(self, count, language="c"):
        return [self.worker(language) for _ in range(count)]

    # --- HTTP ---

    def get(self, path, method="GET", **options):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)
        try:
            connection.request(method, path, **options)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()

    def metrics(self):
        """Each series as it is written, such as 'name{tier="ip"}', with its value."""
        lines = self.get("/metrics").text.split("\n")
        samples = [line.rpartition(" ") for line in lines if line and not line.startswith("#")]
        values = {series: float(value) for series, _, value in samples}
        assert len(values) == len(samples), "a series appears twice"
        return values

    # --- The end of the test ---

    def close(self):
        """Ends every process and removes every file. Fails on a crash or a sanitizer's report."""
        try:
            for worker in self.workers_started:
                worker.discard()
            if self.process and self.process.returncode is None:
                self.stop()
        finally:
            faults = self._end_children() + self._sanitizer_reports()
            self.remove_segment()
            shutil.rmtree(self.folder)
        assert not faults, "\n".join(faults)

    def _end_children(self):
        for child in self._children:
            with child:
                child.kill()
            if self.clock:
                self.clock.tidy_after(child.pid)
        crashed = [child for child in self._children if child.returncode in CRASHES]
        return [f"{child.args[0]} died of signal {-child.returncode}" for child in crashed]

    def _sanitizer_reports(self):
        return [text for text in self.logs() + self._reports if SANITIZER_REPORT.search(text)]
