"""ASGI middleware, for asyncio. The application finds its lease in `scope["slotgate.lease"]`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from contextvars import Context
from inspect import isawaitable
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from ._errors import Error, HTTPError, LeaseClosed, Refused
from ._middleware import LEASE_KEY, Answer, BaseMiddleware, body_too_large
from ._native import Decision, Lease
from ._values import Arguments
from ._waiting import wait_for_room

__all__ = ["ClientDisconnected", "Middleware", "Request"]

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

# A hang-up takes at most three ticks to free its seats.
_TICK_SECONDS = 0.2
_CALLER_HEADERS = frozenset([b"authorization", b"x-api-key", b"x-forwarded-for"])


class ClientDisconnected(OSError):
    """Raised by `send` once the client has hung up on a response. Let it propagate."""


class Request:
    """What `describe` is given. `ip` and `token` are None where the request has none."""

    __slots__ = (
        "_body",
        "_hung_up",
        "_lease",
        "_max_body_bytes",
        "_receive",
        "_turn",
        "_unread",
        "ip",
        "scope",
        "token",
    )

    def __init__(self, scope: Scope, receive: Receive, middleware: "Middleware") -> None:
        found: dict[bytes, bytes] = {}
        for name, value in scope["headers"]:
            if name in _CALLER_HEADERS:
                found[name] = found[name] + b"," + value if name in found else value
        client = scope.get("client")
        self.scope = scope
        self.ip, self.token = middleware._find_caller(
            client[0].encode() if client and client[0] else None,
            found.get(b"x-forwarded-for"),
            found.get(b"authorization"),
            found.get(b"x-api-key"),
        )
        self._receive, self._max_body_bytes = receive, middleware._max_body_bytes
        self._body: bytes | None = None
        self._unread: list[Message] = []  # taken from the server, and owed to the application
        self._turn: asyncio.Lock | None = None
        self._hung_up = False
        self._lease: Lease | None = None

    @property
    def method(self) -> str:
        return str(self.scope["method"])

    @property
    def path(self) -> str:
        return str(self.scope["path"])

    async def body(self) -> bytes:
        """The whole body, which the application can still read."""
        if self._body is None:
            body, more = bytearray(), True
            while more:
                message = await self._pull()
                if self._hung_up:
                    raise HTTPError(400, "The body was cut short.")
                body += message.get("body", b"")
                more = message.get("more_body", False)
                if len(body) > self._max_body_bytes:
                    raise body_too_large(self._max_body_bytes)
            self._body = bytes(body)
            self._unread.append({"type": "http.request", "body": self._body, "more_body": False})
        return self._body

    async def _pull(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self._hung_up = True
        elif self._lease:
            self._lease.renew()
        return message

    def _take_turn(self) -> asyncio.Lock:
        """The application and `_watch` must not both wait on the server."""
        self._turn = self._turn or asyncio.Lock()
        return self._turn

    async def _receive_for_app(self) -> Message:
        if self._unread:
            return self._unread.pop(0)
        async with self._take_turn():
            return self._unread.pop(0) if self._unread else await self._pull()

    async def _watch(self) -> None:
        """Servers tell of a hang-up only through `receive`, behind any body that is unread."""
        room = self._max_body_bytes
        while not self._hung_up and room >= 0:
            async with self._take_turn():
                if not self._hung_up:
                    self._unread.append(message := await self._pull())
                    room -= len(message.get("body", b""))


class _Response:
    """Adds the headers, and renews the lease at each message, and ends it at a hang-up."""

    __slots__ = (
        "_ended",
        "_has_sent",
        "_lease",
        "_overdue",
        "_peers",
        "_request",
        "_send",
        "_status",
        "_watcher",
    )

    def __init__(self, request: Request, lease: Lease, send: Send) -> None:
        self._request, self._lease, self._send = request, lease, send
        request._lease = lease
        self._status = 0
        self._has_sent = self._ended = self._overdue = False
        self._watcher: asyncio.Task[None] | None = None
        self._peers = _responses_of(asyncio.get_running_loop())
        self._peers.add(self)

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            headers = [*message.get("headers", ()), *self._lease.decision.asgi_headers()]
            message = {**message, "headers": headers}
        elif message.get("more_body"):
            if self._request._hung_up:
                raise ClientDisconnected("the client has hung up")
            self._has_sent = True
        elif self._status:
            self._has_sent = self._ended = True
        self._lease.renew()
        return self._send(message)

    def tick(self) -> None:
        """Before and after the response the application is at work, whatever the client does."""
        if self._ended or not self._status:
            return
        if self._overdue:
            return self.finish(raised=False)
        # One more tick lets the application settle in the segment, and not late, by the socket.
        self._overdue = self._request._hung_up
        if not self._overdue and not self._watcher:
            self._watcher = asyncio.create_task(self._request._watch())

    def finish(self, raised: bool) -> None:
        """A body that was cut short, by either side, has cost something."""
        self._peers.discard(self)
        if self._watcher:
            self._watcher.cancel()
        broke = raised and not self._has_sent and not self._request._hung_up
        self._lease._finish(broke or self._status >= 400)


# A loop's responses share one timer, since a timer each would cost more than the lease does.
_responses: WeakKeyDictionary[asyncio.AbstractEventLoop, set[_Response]] = WeakKeyDictionary()


def _responses_of(loop: asyncio.AbstractEventLoop) -> set[_Response]:
    responses = _responses.get(loop)
    if responses is None:
        responses = _responses[loop] = set()
        # In a context of its own, or the timer would keep this request's variables alive.
        loop.call_later(_TICK_SECONDS, _tick, loop, context=Context())
    return responses


def _tick(loop: asyncio.AbstractEventLoop) -> None:
    if not _responses[loop]:
        del _responses[loop]
        return
    loop.call_later(_TICK_SECONDS, _tick, loop)
    for response in list(_responses[loop]):
        response.tick()


Describe: TypeAlias = Callable[[Request], Arguments | None | Awaitable[Arguments | None]]


class Middleware(BaseMiddleware[App, Describe]):
    """Runs each HTTP request under a lease, and answers those that are refused.

    `describe(request)`, plain or async, returns arguments of `Gate.acquire`, or None to leave the
    request alone.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            request = Request(scope, receive, self)
            lease = await self._admit(request)
        except Error as error:
            lease = None
            if answer := self._answer_failure(error):
                return await _send_answer(answer, send)
        scope[LEASE_KEY] = lease
        if lease is None:
            return await self.app(scope, request._receive_for_app, send)
        response, raised = _Response(request, lease, send), False
        try:
            await self.app(scope, request._receive_for_app, response.send)
        except Exception as error:
            raised = True
            if not (request._hung_up and isinstance(error, (ClientDisconnected, LeaseClosed))):
                raise
        finally:
            response.finish(raised)

    async def _admit(self, request: Request) -> Lease | None:
        described: Any = self._describe(request) if self._describe else {}
        if type(described) is not dict and isawaitable(described):
            described = await described
        if described is None:
            return None
        arguments: Mapping[str, Any] = {"ip": request.ip, "token": request.token, **described}
        gate = self._gate or self._open_gate()
        outcome = gate._try_acquire(**arguments)
        if isinstance(outcome, Decision):
            outcome = await wait_for_room(gate, arguments, outcome)
        if isinstance(outcome, Decision):
            raise Refused(outcome)
        return outcome


async def _send_answer(answer: Answer, send: Send) -> None:
    headers = [(name.lower().encode(), value.encode()) for name, value in answer.headers.items()]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})
