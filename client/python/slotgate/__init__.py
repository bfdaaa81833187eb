"""Rate limits and budgets for LLM API traffic, decided in shared memory.

The middleware is in `slotgate.asgi` and `slotgate.wsgi`.
"""

from ._admin import Admin
from ._alerts import Alert
from ._decorator import current_lease
from ._errors import (
    Conflict,
    Denied,
    Error,
    HTTPError,
    Incomplete,
    InvalidArgument,
    LeaseClosed,
    NoDaemon,
    NoPrice,
    NoSegment,
    Refused,
    SystemFailure,
    Timeout,
    Unavailable,
    UnknownGroup,
    UnknownPlan,
)
from ._gate import Gate
from ._native import Decision, Lease
from ._values import Arguments, Quota

__all__ = [
    "Admin",
    "Alert",
    "Arguments",
    "Conflict",
    "Decision",
    "Denied",
    "Error",
    "Gate",
    "HTTPError",
    "Incomplete",
    "InvalidArgument",
    "Lease",
    "LeaseClosed",
    "NoDaemon",
    "NoPrice",
    "NoSegment",
    "Quota",
    "Refused",
    "SystemFailure",
    "Timeout",
    "Unavailable",
    "UnknownGroup",
    "UnknownPlan",
    "current_lease",
]
