"""Alerts as the daemon raises them."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, Literal, TypedDict

from ._errors import NoDaemon, Timeout
from ._values import Unit

# Signals are handled between calls, so this bounds how long Ctrl-C takes.
_WAIT_SECONDS = 0.25


class AlertQuota(TypedDict):
    """Money is a Decimal, in dollars."""

    name: str
    unit: Unit
    period: Literal["lifetime", "hour", "day", "week", "month"]
    limit: int | Decimal
    used: int | Decimal
    remaining: int | Decimal
    runs_out_at: float | None
    resets_at: float | None
    shadow: bool


class Figure(TypedDict):
    name: str
    value: float


class Alert(TypedDict):
    alert: int
    id: str
    raised_at: float
    kind: Literal[
        "threshold",
        "forecast",
        "anomaly",
        "ban",
        "attack",
        "downgrade",
        "table_full",
        "period_report",
        "limits_changed",
        "cluster",
        "test",
    ]
    severity: Literal["info", "warning", "critical"]
    tier: str
    key: str | None
    name: str
    model: str
    summary: str
    advice: str
    link: str
    quota: AlertQuota | None
    figures: list[Figure]


class Alerts(Iterator[Alert]):
    """Yields each alert once, from the moment that it is made, and waits out a daemon's restart."""

    def __init__(
        self, call: Callable[..., dict[str, Any]], after: int | None, timeout: float | None
    ) -> None:
        latest = call("alerts", most=1)["after"]  # a wrong socket or user fails here, at once
        self._call, self._timeout = call, timeout
        self._after = latest if after is None else after
        self._fetched: deque[Alert] = deque()

    def __next__(self) -> Alert:
        began = time.monotonic()
        while not self._fetched:
            self._fetch()
            waited = time.monotonic() - began
            if not self._fetched and self._timeout is not None and waited >= self._timeout:
                raise StopIteration
        return self._fetched.popleft()

    def _fetch(self) -> None:
        wait = _WAIT_SECONDS if self._timeout is None else min(self._timeout, _WAIT_SECONDS)
        try:
            page = self._call("alerts", after=self._after, wait_ms=max(round(wait * 1000), 0))
        except (NoDaemon, Timeout):
            time.sleep(_WAIT_SECONDS)
            return
        self._after = page["after"]
        self._fetched.extend(page["alerts"])
        if page["missed"]:
            warnings.warn(f"{page['missed']} alerts are no longer kept", stacklevel=3)
