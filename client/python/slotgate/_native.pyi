from decimal import Decimal
from types import TracebackType
from typing import Any, Literal, final

from ._gate import Gate
from ._values import Dollars, Key, Priority, Quota, Reason, Tier, Unit

@final
class Decision:
    @property
    def allowed(self) -> bool: ...
    @property
    def reason(self) -> Reason | None: ...
    @property
    def shadowed(self) -> Reason | None: ...
    @property
    def tier(self) -> Tier | None: ...
    @property
    def kind(self) -> Literal["rate", "window", "concurrent", "quota"] | None: ...
    @property
    def unit(self) -> Unit | None: ...
    @property
    def limit(self) -> int | Decimal | None: ...
    @property
    def remaining(self) -> int | Decimal | None: ...
    @property
    def limit_name(self) -> str | None: ...
    @property
    def reset(self) -> float | None: ...
    @property
    def retry_after(self) -> float | None: ...
    @property
    def hopeless(self) -> bool: ...
    @property
    def quota(self) -> Quota | None: ...
    @property
    def model(self) -> str | None: ...
    @property
    def original_model(self) -> str | None: ...
    @property
    def downgraded(self) -> bool: ...
    @property
    def channel(self) -> str | None: ...
    @property
    def status(self) -> int: ...
    @property
    def _pause(self) -> float: ...
    def headers(self) -> dict[str, str]: ...
    def asgi_headers(self) -> list[tuple[bytes, bytes]]: ...
    def body(self) -> bytes: ...
    def __bool__(self) -> bool: ...

@final
class Lease:
    @property
    def decision(self) -> Decision: ...
    @property
    def gate(self) -> Gate: ...
    @property
    def model(self) -> str | None: ...
    @property
    def channel(self) -> str | None: ...
    @property
    def open(self) -> bool: ...
    def update(
        self,
        usage: object = None,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost: Dollars | None = None,
    ) -> None: ...
    def settle(
        self,
        usage: object = None,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost: Dollars | None = None,
        durable: bool = False,
    ) -> None: ...
    async def settle_async(
        self,
        usage: object = None,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost: Dollars | None = None,
        durable: bool = False,
    ) -> None: ...
    def renew(self) -> bool: ...
    def cancel(self) -> None: ...
    def abandon(self, *, failed: bool = False) -> None: ...
    def reroute(
        self,
        *,
        channel: Key | None = None,
        group: Key | None = None,
        priority: Priority | None = None,
    ) -> Decision: ...
    def __enter__(self) -> Lease: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    def _finish(self, failed: bool, /) -> None: ...

class BaseGate:
    def __init__(self, socket_path: bytes | None, /) -> None: ...
    def check(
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
    ) -> Decision: ...
    def acquire(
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
    ) -> Lease: ...
    def consume(
        self,
        usage: object = None,
        *,
        ip: Key | None = None,
        token: Key | None = None,
        user: Key | None = None,
        channel: Key | None = None,
        model: Key | None = None,
        token_plan: Key | None = None,
        user_plan: Key | None = None,
        extras: dict[str, Key | None] | None = None,
        id: Key | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost: Dollars | None = None,
    ) -> None: ...
    def cooldown(self, channel: Key, seconds: float) -> None: ...
    def close(self) -> None: ...
    def _try_check(self, **arguments: object) -> Decision: ...
    def _try_acquire(self, **arguments: object) -> Lease | Decision: ...

@final
class Proxies:
    def __new__(cls, *networks: bytes) -> Proxies: ...
    def find_caller(
        self,
        peer: bytes | None,
        forwarded: bytes | None,
        authorization: bytes | None,
        api_key: bytes | None,
        /,
    ) -> tuple[str | None, str | None]: ...

def _restore_decision(*state: bytes | None) -> Decision: ...
def unavailable() -> Decision: ...
def admin_call(
    socket_path: bytes | None,
    timeout_ms: int,
    call: str,
    arguments: tuple[tuple[str, bytes], ...],
    /,
) -> dict[str, Any]: ...
