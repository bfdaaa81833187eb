"""Deciding under asyncio. Nothing is held during a sleep, so a cancellation leaks nothing."""

import time
from collections.abc import Callable, Generator, Mapping
from types import TracebackType
from typing import Any, TypeVar

from ._errors import Refused
from ._native import BaseGate, Decision, Lease

# In a cluster, a call may have to wait for a loan, even with no `wait`.
LONGEST_TRIP_SECONDS = 0.3

_Outcome = TypeVar("_Outcome", bound=Lease | Decision)


async def _retry(outcome: _Outcome, wait: float, attempt: Callable[[float], _Outcome]) -> _Outcome:
    """Goes on from a first try while the library asks for a pause. `attempt` gets the time left."""
    import asyncio  # slow to import, and only asynchronous programs need it

    deadline = time.monotonic() + wait
    while (
        isinstance(outcome, Decision)
        and outcome._pause
        and time.monotonic() < deadline + LONGEST_TRIP_SECONDS
    ):
        await asyncio.sleep(outcome._pause)
        outcome = attempt(max(0, deadline - time.monotonic()))
    return outcome


async def wait_for_room(
    gate: BaseGate, arguments: Mapping[str, Any], outcome: Lease | Decision
) -> Lease | Decision:
    wait = float(arguments.get("wait") or 0)
    return await _retry(
        outcome, wait, lambda left: gate._try_acquire(**{**arguments, "wait": left})
    )


async def check(gate: BaseGate, arguments: Mapping[str, Any]) -> Decision:
    decision = gate._try_check(**arguments)
    if decision._pause:
        return await _retry(decision, 0, lambda _: gate._try_check(**arguments))
    return decision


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
