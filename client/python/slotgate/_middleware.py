"""What the ASGI and the WSGI middleware share: options, the gate, and answers to failures."""

import json
import logging
import time
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

from ._errors import Error, HTTPError, InvalidArgument, Refused, Unavailable, UnknownPlan
from ._gate import Gate
from ._native import Proxies, unavailable
from ._values import Path

LEASE_KEY = "slotgate.lease"
COMPLAINT_INTERVAL_SECONDS = 60

_App = TypeVar("_App")
_Describe = TypeVar("_Describe")

logger = logging.getLogger("slotgate")


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def _answer(status: int, headers: dict[str, str], body: bytes) -> Answer:
    return Answer(status, {**headers, "Content-Length": str(len(body))}, body)


def _answer_error(error: HTTPError) -> Answer:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    fields = {"message": error.message, "type": kind, "code": error.code, "param": None}
    body = json.dumps({"error": fields}).encode()
    return _answer(error.status, {"Content-Type": "application/json"}, body)


def body_too_large(most: int) -> HTTPError:
    return HTTPError(413, f"The body is over the limit of {most} bytes.")


class BaseMiddleware(Generic[_App, _Describe]):
    def __init__(
        self,
        app: _App,
        describe: _Describe | None = None,
        *,
        socket_path: Path | None = None,
        trusted_proxies: Iterable[str] = (),
        fail_open: bool = False,
        max_body_bytes: int = 32 * 2**20,
    ) -> None:
        if isinstance(trusted_proxies, str):
            raise TypeError('trusted_proxies must be a list, such as ["10.0.0.0/8"]')
        self.app = app
        self._describe = describe
        self._socket_path = socket_path
        self._proxies = Proxies(*(str(network).encode() for network in trusted_proxies))
        self._fail_open = fail_open
        self._max_body_bytes = max_body_bytes
        self._gate: Gate | None = None
        self._quiet_until: dict[type[Error], float] = {}
        self._told_of_no_address = False

    def _find_caller(
        self,
        peer: bytes | None,
        forwarded: bytes | None,
        authorization: bytes | None,
        api_key: bytes | None,
    ) -> tuple[str | None, str | None]:
        """The address and the token. The values of a repeated header are joined by commas."""
        try:
            caller = self._proxies.find_caller(peer, forwarded, authorization, api_key)
        except InvalidArgument as error:
            raise HTTPError(400, str(error)) from None
        if forwarded and caller[0] is None and not self._told_of_no_address:
            self._told_of_no_address = True
            logger.warning(
                "Slotgate skips the IP tier: a request has X-Forwarded-For, but no address that "
                'can be believed. Behind a Unix socket, list "unix" in trusted_proxies.'
            )
        return caller

    def _open_gate(self) -> Gate:
        """Each request tries until one succeeds, so the server may start before the daemon."""
        self._gate = gate = Gate(self._socket_path)
        if self._quiet_until:
            self._quiet_until = {}
            logger.warning("Slotgate is available again")
        return gate

    def _answer_failure(self, error: Error) -> Answer | None:
        """None lets the request through. A caller can cause a bad argument, so that never does."""
        if isinstance(error, HTTPError):
            return _answer_error(error)
        if isinstance(error, Refused):
            decision = error.decision
        elif isinstance(error, Unavailable):
            effect = "admitting every request" if self._fail_open else "answering 503"
            self._complain(error, f"is unavailable, {effect}")
            if self._fail_open:
                return None
            decision = unavailable()
        elif isinstance(error, InvalidArgument) and not isinstance(error, UnknownPlan):
            self._complain(error, "cannot judge a request, answering 400")
            return _answer_error(HTTPError(400, "The key, the model or the size is not accepted."))
        else:
            raise error
        return _answer(decision.status, decision.headers(), decision.body())

    def _complain(self, error: Error, what: str) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(type(error), now):
            self._quiet_until[type(error)] = now + COMPLAINT_INTERVAL_SECONDS
            logger.error("Slotgate %s: %r", what, str(error))
