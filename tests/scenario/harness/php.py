"""Runs PHP with the extension from this build: as a command, or under PHP-FPM behind nginx."""

import http.client
import signal
import socket
import subprocess
from contextlib import closing, contextmanager
from functools import cache

import pytest

from .programs import BUILD, ROOT, TIMEOUT_SECONDS, eventually, free_port

EXTENSION = BUILD / "client/php/slotgate.so"
SCRIPTS = ROOT / "tests/scenario/php"

# With each of these, an application could authenticate one token while another is counted.
TWO_CREDENTIALS = [
    [("Authorization", "Bearer sk-random"), ("x-api-key", "sk-ann")],
    [("Authorization", "Bearer sk-ann"), ("Authorization", "Bearer sk-random")],
    [("Authorization", "Basic dTpw"), ("Authorization", "Bearer sk-ann")],
    [("x-api-key", "sk-random"), ("x-api-key", "sk-ann")],
]

FPM_CONFIG = """
[global]
error_log = {folder}/fpm.log
[test]
listen = {folder}/fpm.sock
pm = static
pm.max_children = {workers}
catch_workers_output = yes
env[SLOTGATE_SOCKET] = {socket}
{settings}
"""
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; fastcgi_temp_path .; proxy_temp_path .;
    scgi_temp_path .; uwsgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            include /etc/nginx/fastcgi_params;
            fastcgi_param SCRIPT_FILENAME {script};
            fastcgi_buffering off;
            fastcgi_pass unix:{folder}/fpm.sock;
        }}
    }}
}}
"""


def php_options(*extensions, slotgate=EXTENSION):
    """With no php.ini, so that the host's own settings and extensions play no part."""
    if not slotgate.exists():
        pytest.skip("this build has no PHP extension: it needs php-dev, and no sanitizer")
    settings = [f"extension={name}" for name in (slotgate, *extensions)]
    settings += ["display_errors=0", "log_errors=1", "error_reporting=-1", "memory_limit=1G"]
    return ["-n", *(word for setting in settings for word in ("-d", setting))]


def php_worker():
    """PHP loads extensions with RTLD_DEEPBIND, which would hide a moved clock from the library."""
    preload = ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD libslotgate.so.0" exec php "$@"', "php"]
    return [*preload, *php_options(), "-d", "default_socket_timeout=-1", SCRIPTS / "worker.php"]


def run_php(daemon, *arguments, options=None, status=0):
    """Runs PHP to its end. Returns what it printed and what it logged."""
    words = ["php", *(options or php_options()), *map(str, arguments)]
    process = daemon.spawn(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    output, log = process.communicate(timeout=2 * TIMEOUT_SECONDS)
    assert process.returncode == status, output + log
    return output, log


def standing(daemon, user="ann"):
    """Seats taken, and tokens used and held."""
    seats, tokens = daemon.json("usage", "user", user)["limits"]
    return seats["limit"] - seats["remaining"], tokens["used"], tokens["held"]


@cache
def fpm_program():
    version = subprocess.check_output(["php-config", "--version"], text=True)
    return f"/usr/sbin/php-fpm{version.rpartition('.')[0]}"


def listens(family, address):
    with socket.socket(family) as probe:
        return probe.connect_ex(address) == 0


class Site:
    def __init__(self, port, master):
        self.port, self.master, self.url = port, master, f"http://127.0.0.1:{port}"

    def send(self, path="/", body=None, headers=None):
        """Starts a request. Its reply is `.getresponse()`, and `.close()` hangs up."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def fetch(self, *request, **named):
        connection = self.send(*request, **named)
        try:
            reply = connection.getresponse()
            reply.text = reply.read().decode()
            return reply
        finally:
            connection.close()

    def status_with(self, path, *headers):
        """Makes a GET with these pairs of a name and a value. A name may be repeated."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)
        with closing(connection):
            connection.putrequest("GET", path)
            for name, value in headers:
                connection.putheader(name, value)
            connection.endheaders()
            return connection.getresponse().status

    def reload(self):
        self.master.send_signal(signal.SIGUSR2)


@contextmanager
def fpm_site(daemon, script, workers=2, settings="", extensions=()):
    """nginx sends every path to `script`. `settings` are lines for the pool."""
    folder, port = daemon.folder, free_port()
    values = {"folder": folder, "port": port, "script": script, "socket": daemon.socket}
    (folder / "fpm.conf").write_text(
        FPM_CONFIG.format(workers=workers, settings=settings, **values)
    )
    (folder / "nginx.conf").write_text(NGINX_CONFIG.format(**values))
    production = ["-d", "zend_extension=opcache", "-d", "output_buffering=4096"]
    options = [*php_options(*extensions), *production, "--allow-to-run-as-root", "--nodaemonize"]
    master = daemon.spawn([fpm_program(), *options, "-y", folder / "fpm.conf"])
    nginx = daemon.spawn(["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"])
    try:
        eventually(lambda: listens(socket.AF_UNIX, str(folder / "fpm.sock")))
        eventually(lambda: listens(socket.AF_INET, ("127.0.0.1", port)))
        yield Site(port, master)
    finally:
        nginx.kill()
        master.terminate()
        master.wait(TIMEOUT_SECONDS)
    log = (folder / "fpm.log").read_text()
    assert not any(crash in log for crash in ("SIGSEGV", "SIGABRT", "SIGBUS")), log
