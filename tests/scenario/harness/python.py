"""Runs Python with the package from this build: as a command, or under gunicorn or uvicorn."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from functools import cache

from .php import Site, listens
from .programs import BUILD, ROOT, TIMEOUT_SECONDS, eventually, free_port

PYTHON = "/usr/bin/python3"
PACKAGE_PATH = BUILD / "client/python"
SCRIPTS = ROOT / "tests/scenario/python"
EXAMPLES = ROOT / "etc/examples"
CONDA_PACKAGES = ["python=3.12", "openai", "limits>=5,<6", "redis-py"]


@cache
def sanitizer():
    """The path of ASan's runtime, if the library was built with it."""
    needed = subprocess.check_output(["ldd", BUILD / "client/.libs/libslotgate.so"], text=True)
    return next((word for word in needed.split() if "/libasan" in word), None)


@cache
def conda_python():
    """A newer Python, with the packages that Debian lacks. The first call installs it."""
    folder = BUILD / "conda"
    if not (folder / "bin/python").exists():
        assert shutil.which("micromamba"), f"micromamba is needed, to install {CONDA_PACKAGES}"
        create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge"]
        subprocess.run([*create, *CONDA_PACKAGES], check=True)
    return folder / "bin/python"


def python_command(*arguments, python=PYTHON):
    """ASan must load before Python does, and would report what the interpreter never frees."""
    words = ["env", f"PYTHONPATH={PACKAGE_PATH}", python, "-B", *arguments]
    if not sanitizer():
        return words
    settings = 'ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0" PYTHONMALLOC=malloc'
    return ["sh", "-c", f'LD_PRELOAD="$0 $LD_PRELOAD" {settings} exec "$@"', sanitizer(), *words]


def python_worker():
    return python_command("-S", SCRIPTS / "worker.py")


@contextmanager
def _site(daemon, arguments, environment):
    port = free_port()
    options = {"env": {**daemon.environment, **environment}, "start_new_session": True}
    master = daemon.spawn(python_command("-m", *arguments(port)), "server", **options)

    def is_up():
        assert master.poll() is None, "the server has ended"
        return listens(socket.AF_INET, ("127.0.0.1", port))

    try:
        eventually(is_up, TIMEOUT_SECONDS)
        yield Site(port, master)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(master.pid, signal.SIGKILL)
        master.wait(TIMEOUT_SECONDS)


def gunicorn_site(daemon, *words, workers=2, preload=False, **options):
    """Serves python/apps.py. `options` are the middleware's, and the log is server.log."""
    app = ["--preload", "apps:warmed_wsgi_app()"] if preload else ["apps:wsgi_app"]
    common = ["gunicorn", "--pythonpath", SCRIPTS, "--workers", str(workers), *words, *app]
    return _site(
        daemon, lambda port: [*common, "-b", f"127.0.0.1:{port}"], {"OPTIONS": json.dumps(options)}
    )


def _uvicorn(folder, app, *words):
    quiet = ["--no-access-log", "--no-proxy-headers", "--lifespan", "off"]
    return lambda port: ["uvicorn", "--app-dir", folder, app, *quiet, *words, "--port", str(port)]


def uvicorn_site(daemon, workers=1, **options):
    """As gunicorn_site, through the ASGI middleware."""
    arguments = _uvicorn(SCRIPTS, "apps:asgi_app", "--workers", str(workers))
    return _site(daemon, arguments, {"OPTIONS": json.dumps(options)})


def mock_provider(daemon):
    """Starts the examples' upstream, and returns its URL."""
    words = [PYTHON, "-B", EXAMPLES / "mock_provider.py", "0"]
    return daemon.spawn(words, stdout=subprocess.PIPE, text=True).stdout.readline().strip()


def example_site(daemon):
    """The example gateway, in front of the mock provider."""
    environment = {"PROVIDER_URL": mock_provider(daemon)}
    return _site(daemon, _uvicorn(EXAMPLES, "gateway:app"), environment)
