"""A real webhook receiver and a real SMTP server on loopback, which keep what they are sent."""

import asyncio
import email
import email.policy
import json
import ssl
import subprocess
import threading
import time
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from .programs import eventually, free_port

Post = namedtuple("Post", "at path headers body alert")
Mail = namedtuple("Mail", "at to raw subject text headers secure")


class Receiver:
    """It is down until `start`, and again after `stop`."""

    def __init__(self):
        self.port, self.received, self._server = free_port(), [], None

    def wait_for(self, count):
        eventually(lambda: len(self.received) >= count)
        return list(self.received)


class Webhook(Receiver):
    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}/hook/path-secret"
        self.answer = lambda alert: (200, {})  # the status and headers

    def start(self):
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                post = Post(time.monotonic(), self.path, self.headers, body, json.loads(body))
                webhook.received.append(post)
                status, headers = webhook.answer(post.alert)
                self.send_response(status)
                for name, value in {"Content-Length": "0", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def stop(self):
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()


class MailServer(Receiver):
    def __init__(self):
        super().__init__()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.refusals = {}  # a reply for each of these recipients
        self.delay_seconds = 0

    def start(self, certificate=None, login=None):
        """With a certificate it demands STARTTLS, and with a (user, password) a login too."""
        options = {"server_hostname": "mail.test"}
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            options |= {"tls_context": context, "require_starttls": True}
        if login:
            options["auth_required"] = True
            options["authenticator"] = lambda *given: AuthResult(
                success=tuple(word.decode() for word in given[-1]) == login, handled=False
            )
        self._server = Controller(self, "127.0.0.1", self.port, **options)
        self._server.start()
        return self

    def stop(self):
        server, self._server = self._server, None
        if server:
            server.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        subject, text = str(message["Subject"]), message.get_body().get_content()
        (to,) = envelope.rcpt_tos
        self.received.append(
            Mail(time.monotonic(), to, envelope.content, subject, text, message, bool(session.ssl))
        )
        await asyncio.sleep(self.delay_seconds)
        return "250 OK"


def make_certificate(folder):
    """A self-signed one for 127.0.0.1, with its key beside it."""
    path = folder / "server.pem"
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    files = ["-keyout", path.with_suffix(".key"), "-out", path]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *words.split(), *names, *files], check=True, capture_output=True)
    return path
