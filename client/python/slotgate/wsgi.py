"""WSGI middleware. The application finds its lease in `environ["slotgate.lease"]`."""

import io
from collections.abc import Callable, Iterable, Iterator
from http.client import responses
from typing import Any, TypeAlias

from ._errors import Error, HTTPError
from ._middleware import LEASE_KEY, BaseMiddleware, body_too_large
from ._native import Lease
from ._values import Arguments

__all__ = ["Middleware", "Request"]

Environ: TypeAlias = dict[str, Any]
StartResponse: TypeAlias = Callable[..., Callable[[bytes], object]]
App: TypeAlias = Callable[[Environ, StartResponse], Iterable[bytes]]


class Request:
    """What `describe` is given. `ip` and `token` are None where the request has none."""

    __slots__ = ("_body", "_max_body_bytes", "environ", "ip", "token")

    def __init__(self, environ: Environ, middleware: "Middleware") -> None:
        self.environ = environ
        self.ip, self.token = middleware._find_caller(
            environ.get("REMOTE_ADDR", "").encode("latin-1"),
            environ.get("HTTP_X_FORWARDED_FOR", "").encode("latin-1"),
            environ.get("HTTP_AUTHORIZATION", "").encode("latin-1"),
            environ.get("HTTP_X_API_KEY", "").encode("latin-1"),
        )
        self._max_body_bytes = middleware._max_body_bytes
        self._body: bytes | None = None

    @property
    def method(self) -> str:
        return str(self.environ["REQUEST_METHOD"])

    @property
    def path(self) -> str:
        return str(self.environ.get("PATH_INFO", ""))

    def body(self) -> bytes:
        """The whole body, which the application can still read."""
        if self._body is None:
            self._body = self.environ["wsgi.input"].read(self._bytes_to_read())
            self.environ["wsgi.input"] = io.BytesIO(self._body)
            self.environ["CONTENT_LENGTH"] = str(len(self._body))
        if len(self._body) > self._max_body_bytes:
            raise body_too_large(self._max_body_bytes)
        return self._body

    def _bytes_to_read(self) -> int:
        stated = self.environ.get("CONTENT_LENGTH")
        if not stated:
            return self._max_body_bytes + 1 if self.environ.get("wsgi.input_terminated") else 0
        if not stated.isdecimal():
            raise HTTPError(400, "Content-Length must be a number.")
        if float(stated) > self._max_body_bytes:
            raise body_too_large(self._max_body_bytes)
        return int(float(stated))


class _Response:
    """Adds the headers, renews the lease at each part of the body, and ends it with the body."""

    __slots__ = ("_failed", "_has_sent", "_lease", "_start_response", "_write", "parts")

    parts: Iterable[bytes]

    def __init__(self, lease: Lease, start_response: StartResponse) -> None:
        self._lease, self._start_response = lease, start_response
        self._failed = self._has_sent = False

    def start(
        self, status: str, headers: list[tuple[str, str]], exc_info: object = None
    ) -> Callable[[bytes], object]:
        headers = [*headers, *self._lease.decision.headers().items()]
        self._write = self._start_response(status, headers, exc_info)
        self._failed = status >= "400"
        return self.write

    def write(self, part: bytes) -> None:
        self._note(part)
        self._write(part)

    def _note(self, part: bytes) -> None:
        self._lease.renew()
        if part:
            self._has_sent = True

    def note_error(self) -> None:
        """A body that was cut short has cost something."""
        self._failed = self._failed or not self._has_sent

    def finish(self) -> None:
        self._lease._finish(self._failed)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for part in self.parts:
                self._note(part)
                yield part
        except Exception:
            self.note_error()
            raise

    def close(self) -> None:
        """The server calls this however the response ends. The application may settle in it."""
        try:
            if hasattr(self.parts, "close"):
                self.parts.close()
        finally:
            self.finish()


class Middleware(BaseMiddleware[App, Callable[[Request], Arguments | None]]):
    """Runs each request under a lease, and answers those that are refused.

    `describe(request)` returns arguments of `Gate.acquire`, or None to leave the request alone.
    """

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        try:
            lease = self._admit(Request(environ, self))
        except Error as error:
            lease = None
            if answer := self._answer_failure(error):
                status = f"{answer.status} {responses.get(answer.status, 'Error')}"
                start_response(status, list(answer.headers.items()))
                return [answer.body]
        environ[LEASE_KEY] = lease
        if lease is None:
            return self.app(environ, start_response)
        response = _Response(lease, start_response)
        try:
            response.parts = parts = self.app(environ, response.start)
        except BaseException as error:
            if isinstance(error, Exception):
                response.note_error()
            response.finish()
            raise
        if type(parts) is not list:
            return response
        response.finish()  # the body is whole, and the server can tell its length
        return parts

    def _admit(self, request: Request) -> Lease | None:
        described = self._describe(request) if self._describe else Arguments()
        if described is None:
            return None
        arguments: dict[str, Any] = {"ip": request.ip, "token": request.token, **described}
        return (self._gate or self._open_gate()).acquire(**arguments)
