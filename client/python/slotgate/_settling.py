"""Settling under asyncio. The extension offers this as a method of Lease."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._native import Lease


async def settle_async(
    lease: "Lease", usage: object = None, *, durable: bool = False, **amounts: Any
) -> None:
    """A lease that has just been renewed ends in the segment. Any other needs the daemon."""
    import asyncio  # slow to import, and only asynchronous programs need it

    if lease.renew():
        lease.settle(usage, **amounts)
        if not durable:
            return
    await asyncio.to_thread(lease.settle, usage, durable=durable, **amounts)
