"""The exceptions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._native import Decision


class Error(Exception):
    """The base of all of Slotgate's exceptions."""


class Refused(Error):
    """The request may not go ahead."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision

    def __str__(self) -> str:
        decision = self.decision
        tier = f" by the {decision.tier} tier" if decision.tier else ""
        retry = f"; retry in {decision.retry_after:.3f} s" if decision.retry_after else ""
        return f"refused{tier}: {decision.reason}{retry}"


class InvalidArgument(Error, ValueError):
    """An argument is wrong, and nothing was done."""


class UnknownPlan(InvalidArgument):
    """The config has no such plan."""


class UnknownGroup(InvalidArgument):
    """No channel is in the group, or none of them serves the model."""


class NoPrice(InvalidArgument):
    """A money limit applies, but the model has no price and no cost was given."""


class Unavailable(Error):
    """Slotgate cannot be used at present."""


class NoSegment(Unavailable):
    """The shared memory is missing, not ours to open, or of another version."""


class NoDaemon(Unavailable):
    """The daemon cannot be reached. Nothing was sent."""


class Timeout(Unavailable):
    """The daemon did not answer, and may have acted. Send the call again with the same id."""


class SystemFailure(Unavailable):
    """Memory, the disk or the like has run out or failed."""


class Incomplete(Error):
    """A cluster's report lacks the hosts in `missing`. `rows` has what the others booked."""

    def __init__(self, rows: list[dict[str, Any]], missing: list[dict[str, str]]) -> None:
        self.rows, self.missing = rows, missing

    def __str__(self) -> str:
        return "; ".join(f"{lack['host']} {lack['why']}" for lack in self.missing)


class Conflict(Error):
    """The id was used before, with other amounts."""


class LeaseClosed(Error):
    """The lease has ended, or belongs to the parent of this process."""


class Denied(Error):
    """This user may not make the call."""


class HTTPError(Error):
    """Raise it in a middleware's `describe` to answer at once, with nothing counted."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        self.status, self.message, self.code = status, message, code
