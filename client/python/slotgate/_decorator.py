"""Runs each call of a function under a lease."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from ._errors import Refused
from ._native import BaseGate, Lease
from ._values import Arguments
from ._waiting import PendingLease

_Function = TypeVar("_Function", bound=Callable[..., Any])

_current: ContextVar[Lease] = ContextVar("slotgate.lease")


def current_lease() -> Lease:
    """The lease of the innermost call that `Gate.limit` has admitted."""
    lease = _current.get(None)
    if lease is None:
        raise LookupError("there is no lease here: call this in a function under @gate.limit()")
    return lease


async def _resolve(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


class Decorator:
    """What `Gate.limit` returns."""

    def __init__(
        self,
        gate: BaseGate,
        describe: Callable[..., Arguments] | None,
        on_rejected: Callable[..., Any] | None,
        arguments: dict[str, Any],
    ) -> None:
        self._settings = gate, describe, on_rejected, arguments

    def __call__(self, function: _Function) -> _Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "a generator runs after its call has returned: use `with gate.acquire()` inside it"
            )
        wrap = self._wrap_async if inspect.iscoroutinefunction(function) else self._wrap
        return cast(_Function, functools.wraps(function)(wrap(function)))

    def _wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        gate, describe, on_rejected, fixed = self._settings

        def limited(*args: Any, **kwargs: Any) -> Any:
            arguments = {**fixed, **describe(*args, **kwargs)} if describe else fixed
            try:
                lease = gate.acquire(**arguments)
            except Refused as refused:
                if on_rejected is None:
                    raise
                return on_rejected(refused.decision, *args, **kwargs)
            with lease:
                outer = _current.set(lease)
                try:
                    return function(*args, **kwargs)
                finally:
                    _current.reset(outer)

        return limited

    def _wrap_async(self, function: Callable[..., Any]) -> Callable[..., Any]:
        gate, describe, on_rejected, fixed = self._settings

        async def limited(*args: Any, **kwargs: Any) -> Any:
            described = await _resolve(describe(*args, **kwargs)) if describe else {}
            try:
                lease = await PendingLease(gate, {**fixed, **described})
            except Refused as refused:
                if on_rejected is None:
                    raise
                return await _resolve(on_rejected(refused.decision, *args, **kwargs))
            with lease:
                outer = _current.set(lease)
                try:
                    return await function(*args, **kwargs)
                finally:
                    _current.reset(outer)

        return limited
