"""The types of arguments and answers, and money."""

import os
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Literal, NamedTuple, TypeAlias, TypedDict

from ._errors import InvalidArgument

Key: TypeAlias = str | bytes | int
Dollars: TypeAlias = Decimal | str | int | float
Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Priority: TypeAlias = Literal["normal", "low"]
Unit: TypeAlias = Literal["requests", "tokens", "usd"]
Tier: TypeAlias = str  # global, ip, token, user, pool, channel, or one of the config's `tiers`
Reason: TypeAlias = Literal[
    "rate", "concurrency", "quota", "too_large", "blocked", "cooldown", "full", "unavailable"
]


class Arguments(TypedDict, total=False):
    """The arguments of `Gate.acquire`, as a `describe` function returns them."""

    ip: Key | None
    token: Key | None
    user: Key | None
    channel: Key | None
    group: Key | None
    model: Key | None
    token_plan: Key | None
    user_plan: Key | None
    extras: dict[str, Key | None] | None
    id: Key | None
    requests: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost: Dollars | None
    priority: Priority | None
    wait: float | None
    ttl: float | None


class Quota(NamedTuple):
    """The caller's own tightest quota. Dollars are Decimals."""

    unit: Unit
    limit: int | Decimal
    used: int | Decimal
    remaining: int | Decimal


# The application's own context may have any precision.
_EXACT = Context(prec=40, rounding=ROUND_HALF_UP, traps=[])
_DOLLARS_MAX = Decimal(10**9)


def to_nanodollars(dollars: Dollars) -> int:
    """A float counts as it prints, so 0.1 is ten cents."""
    if isinstance(dollars, bool) or not isinstance(dollars, (Decimal, str, int, float)):
        raise TypeError(f"cost must be Decimal, str, int or float, not {type(dollars)}")
    exact = Decimal(str(dollars).removeprefix("$"), _EXACT)
    if not (exact.is_finite() and 0 <= exact < _DOLLARS_MAX):
        raise InvalidArgument('cost must be a number of dollars from 0, such as Decimal("0.25")')
    return int(_EXACT.to_integral_value(exact.scaleb(9, _EXACT)))


def to_dollars(nanodollars: int) -> Decimal:
    """With cents always, and finer digits where there are any."""
    whole, fraction = divmod(nanodollars, 10**9)
    return Decimal(f"{whole}.{f'{fraction:09}'.rstrip('0'):0<2}")


def encode_path(path: Path | None) -> bytes | None:
    encoded = None if path is None else os.fsencode(path)
    if encoded and b"\0" in encoded:
        raise InvalidArgument("the socket's path must not hold a zero byte")
    return encoded
