"""The gate: the extension's calls, with the forms that are easier to write in Python."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ._admin import Admin
from ._decorator import Decorator
from ._native import BaseGate, Decision
from ._values import Arguments, Dollars, Key, Path, Priority, encode_path
from ._waiting import PendingLease, check

_Self = TypeVar("_Self", bound="Gate")


class Gate(BaseGate):
    """A way into the daemon's shared memory. Make one, and share it between threads and forks.

    `socket_path` defaults to $SLOTGATE_SOCKET, and then to /run/slotgate/slotgate.sock.
    """

    __slots__ = ("admin", "__weakref__")

    def __init__(self, socket_path: Path | None = None) -> None:
        super().__init__(encode_path(socket_path))
        self.admin = Admin(socket_path)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    if TYPE_CHECKING:  # passing on every default would take longer than the call itself

        def acquire_async(
            self,
            *,
            ip: Key | None = None,
            token: Key | None = None,
            user: Key | None = None,
            channel: Key | None = None,
            group: Key | None = None,
            model: Key | None = None,
            token_plan: Key | None = None,
            user_plan: Key | None = None,
            extras: dict[str, Key | None] | None = None,
            requests: int | None = None,
            input_tokens: int | None = None,
            output_tokens: int | None = None,
            cost: Dollars | None = None,
            priority: Priority | None = None,
            id: Key | None = None,
            wait: float | None = None,
            ttl: float | None = None,
        ) -> PendingLease: ...

    else:

        def acquire_async(self, **arguments):
            """As `acquire`, for `async with` or `await`. Waiting leaves the loop free."""
            return PendingLease(self, arguments)

    async def check_async(self, **arguments: Any) -> Decision:
        """As `check`. In a cluster, waiting for a loan leaves the loop free."""
        return await check(self, arguments)

    def limit(
        self,
        describe: Callable[..., Arguments] | None = None,
        *,
        on_rejected: Callable[..., Any] | None = None,
        **arguments: Any,
    ) -> Decorator:
        """Decorates a function, plain or async, so that each call runs under a lease.

        `describe` gets the call's arguments, and adds to the `arguments` of `acquire`. A refusal
        raises Refused, or returns what `on_rejected(decision, *args, **kwargs)` does.
        """
        return Decorator(self, describe, on_rejected, arguments)
