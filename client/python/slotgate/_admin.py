"""The daemon's admin calls and queries. An answer is a dict, with the fields of `--json`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from ._alerts import Alert, Alerts
from ._errors import InvalidArgument
from ._errors import Incomplete
from ._native import admin_call
from ._values import Key, Path, Priority, Tier, Unit, encode_path

Answer: TypeAlias = dict[str, Any]
Date: TypeAlias = date | str

_TIMEOUT_MS_MAX = 2**32 - 1


def _encode(name: str, value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, Decimal):
        return f"${value:f}".encode()
    if not isinstance(value, (str, int, float, date)):
        raise TypeError(f"{name} cannot be {type(value)}")
    try:
        return str(value).encode(errors="surrogateescape")
    except UnicodeError:
        pass  # raised below, since this error holds the text, which may be a token
    raise InvalidArgument(f"{name} must be valid Unicode, or bytes")


def _pairs(name: str, value: Any) -> Iterator[tuple[str, bytes]]:
    if value is None:
        return
    if name == "limits":
        yield name, b""
        for limit in value:
            if not isinstance(limit, Mapping):
                raise TypeError('limits must be a list of dicts, such as [{"rate": "10/s"}]')
            yield "limit", b""
            for setting, text in limit.items():
                yield from _pairs(f"limit.{setting}", text)
    else:
        for item in value if isinstance(value, (list, tuple)) and name == "settings" else [value]:
            yield name, _encode(name, item)


def _milliseconds(seconds: float | None) -> int | None:
    if seconds is None:
        return None
    if not 0 < seconds < math.inf:
        raise InvalidArgument("a time must be a number of seconds above 0")
    return math.ceil(seconds * 1000)


class Admin:
    """Talks to the daemon, and needs no segment. Threads and forks may share one.

    Every change takes `reason`, for the audit trail, and `id`, which makes it happen only once.
    A call that names a token takes `literal=True` when the key is the token's own text.
    """

    def __init__(self, socket_path: Path | None = None, *, timeout: float = 30) -> None:
        self._socket_path = encode_path(socket_path)
        self._timeout_ms = min(_milliseconds(timeout) or 0, _TIMEOUT_MS_MAX)

    def call(self, call: str, /, **fields: object) -> Answer:
        """Any call in slotgate.proto, with the fields of its message. None is left out."""
        pairs = tuple(pair for name, value in fields.items() for pair in _pairs(name, value))
        return admin_call(self._socket_path, self._timeout_ms, call, pairs)

    # --- Queries ---

    def status(self) -> Answer:
        return self.call("status")

    def hosts(self) -> list[Answer]:
        """A cluster's roster."""
        return list(self.call("hosts")["hosts"])

    def traffic(self, history: str | None = None, most: int | None = None) -> Answer:
        """Rates, hot keys and the most spent quotas. `history` is "seconds" or "minutes"."""
        return self.call("traffic", history=history, most=most)

    def usage(
        self, tier: Tier, key: Key | None = None, *, model: Key | None = None, literal: bool = False
    ) -> Answer:
        """One key's standing, or with no key, that of the tier's named keys."""
        return self.call("usage", tier=tier, key=key, model=model, literal=literal)

    def price(self, model: Key, **tokens: int) -> Decimal:
        """What these counts cost: `input_tokens`, `output_tokens` and the others of `settle`."""
        cost: Decimal = self.call("price", model=model, **tokens)["cost"]
        return cost

    def overrides(self, tier: Tier | None = None) -> list[Answer]:
        return list(self.call("overrides", tier=tier)["overrides"])

    def report(
        self,
        *,
        by: Literal["token", "user", "pool", "channel", "model"] | None = None,
        per: Literal["hour", "day", "month", "billing"] | None = None,
        start: Date | None = None,
        end: Date | None = None,
        local: bool = False,
        **subject: Key,
    ) -> list[Answer]:
        """Usage and cost. `tier` and `key` narrow it, here and in `export` and `audit`.

        In a cluster it covers all hosts, or raises Incomplete; with `local`, only this one.
        """
        answer = self._query("report", start, end, by=by, per=per, local=local, **subject)
        if missing := answer.get("cluster", {}).get("missing"):
            raise Incomplete(answer["rows"], missing)
        return list(answer["rows"])

    def export(
        self,
        *,
        after: int = 0,
        start: Date | None = None,
        end: Date | None = None,
        local: bool = False,
        **subject: Key,
    ) -> Iterator[Answer]:
        """Line items, a page at a time. To go on later, pass the last `item` as `after`.

        In a cluster it needs `local`, as each host has only its own.
        """
        while True:
            page = self._query("export", start, end, after=after, local=local, **subject)
            yield from page["items"]
            if not page["more"]:
                return
            after = page["after"]

    def audit(
        self, *, start: Date | None = None, end: Date | None = None, **subject: Key
    ) -> list[Answer]:
        return list(self._query("audit", start, end, **subject)["changes"])

    def _query(self, call: str, start: Date | None, end: Date | None, **fields: object) -> Answer:
        return self.call(call, **{"from": start, "to": end}, **fields)

    # --- Alerts ---

    def watch(self, *, after: int | None = None, timeout: float | None = None) -> Iterator[Alert]:
        """Alerts as they come, or from `after` on. It ends once none has come for `timeout`."""
        return Alerts(self.call, after, timeout)

    def alerts(self, most: int = 100) -> list[Alert]:
        """The latest, oldest first."""
        return list(self.call("alerts", most=most)["alerts"])

    # --- Changes ---

    def set(
        self,
        tier: Tier,
        key: Key | None,
        *,
        plan: Key | None = None,
        limits: Iterable[Mapping[str, object]] | None = None,
        anchor: Date | None = None,
        priority: Priority | None = None,
        name: Key | None = None,
        user: Key | None = None,
        pool: Key | None = None,
        contact: str | None = None,
        **note: Key,
    ) -> Answer:
        """Changes only what it names. A key of None is the tier's default. No limits: `[]`."""
        profile = {"plan": plan, "limits": limits, "anchor": anchor, "contact": contact}
        token = {"priority": priority, "name": name, "user": user, "pool": pool}
        return self.call("set", tier=tier, key=key, **profile, **token, **note)

    def unset(self, tier: Tier, key: Key | None, *settings: str, **note: Key) -> Answer:
        """Undoes these settings of `set`, or all but the anchor."""
        return self.call("unset", tier=tier, key=key, settings=settings, **note)

    def block(self, tier: Tier, key: Key, seconds: float | None = None, **note: Key) -> Answer:
        return self.call("block", tier=tier, key=key, duration_ms=_milliseconds(seconds), **note)

    def unblock(self, tier: Tier, key: Key, **note: Key) -> Answer:
        return self.call("unblock", tier=tier, key=key, **note)

    def cooldown(self, channel: Key, seconds: float, **note: Key) -> Answer:
        """Unlike the gate's, it outlives a reboot. Zero ends it."""
        duration_ms = _milliseconds(seconds or None)
        return self.call("cooldown", tier="channel", key=channel, duration_ms=duration_ms, **note)

    def forget(self, tier: Tier, key: Key, **note: Key) -> Answer:
        return self.call("forget", tier=tier, key=key, **note)

    def mode(
        self, mode: Literal["enforce", "shadow"], seconds: float | None = None, **note: Key
    ) -> Answer:
        return self.call("mode", mode=mode, duration_ms=_milliseconds(seconds), **note)

    def drop_host(self, host: str, reason: str | None = None) -> Answer:
        """Takes a host that is gone for good off a cluster's roster, by its name or its id."""
        return self.call("drop_host", host=host, reason=reason)

    def reload(self, **note: Key) -> Answer:
        return self.call("reload", **note)

    def reset(
        self,
        tier: Tier,
        key: Key | None,
        *,
        quota: str | None = None,
        unit: Unit | None = None,
        model: Key | None = None,
        **note: Key,
    ) -> Answer:
        return self.call("reset", tier=tier, key=key, quota=quota, unit=unit, model=model, **note)

    def topup(
        self,
        tier: Tier,
        key: Key | None,
        amount: str | Decimal,
        *,
        quota: str | None = None,
        model: Key | None = None,
        **note: Key,
    ) -> Answer:
        """`amount` has its unit, as in "50K tokens". A Decimal is dollars."""
        which = {"quota": quota, "model": model}
        return self.call("topup", tier=tier, key=key, amount=amount, **which, **note)

    def credit(
        self, tier: Tier, key: Key, amount: str | Decimal, *, remove: bool = False, **note: Key
    ) -> Answer:
        """With `remove`, takes that much of the unspent balance back."""
        return self.call("credit", tier=tier, key=key, amount=amount, remove=remove, **note)
