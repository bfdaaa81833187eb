"""Acquiring under asyncio. Nothing is held during a sleep, so a cancellation leaks nothing."""

import time
from collections.abc import Generator, Mapping
from types import TracebackType
from typing import Any

from ._errors import Refused
from ._native import BaseGate, Decision, Lease


async def wait_for_room(
    gate: BaseGate, arguments: Mapping[str, Any], outcome: Lease | Decision
) -> Lease | Decision:
    """Goes on from a first try, for as long as the library asks for a pause."""
    import asyncio  # slow to import, and only asynchronous programs need it

    deadline = time.monotonic() + float(arguments.get("wait") or 0)
    while isinstance(outcome, Decision) and outcome._pause:
        await asyncio.sleep(outcome._pause)
        outcome = gate._try_acquire(**{**arguments, "wait": max(0, deadline - time.monotonic())})
    return outcome


class PendingLease:
    """What `Gate.acquire_async` returns. Use it once, with `async with` or `await`."""

    __slots__ = ("_arguments", "_gate", "_lease")

    def __init__(self, gate: BaseGate, arguments: Mapping[str, Any]) -> None:
        self._gate, self._arguments = gate, arguments

    async def __aenter__(self) -> Lease:
        outcome = self._gate._try_acquire(**self._arguments)
        if isinstance(outcome, Decision):
            outcome = await wait_for_room(self._gate, self._arguments, outcome)
        if isinstance(outcome, Decision):
            raise Refused(outcome)
        self._lease = outcome
        return outcome

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._lease.__exit__(kind, error, traceback)

    def __await__(self) -> Generator[Any, None, Lease]:
        return self.__aenter__().__await__()
