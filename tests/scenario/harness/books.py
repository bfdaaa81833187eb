"""Reads a daemon's books through the command."""

from decimal import Decimal


def nanodollars(dollars):
    return int(Decimal(dollars or 0) * 10**9)


def tokens(input_tokens, output_tokens=0, **more):
    """A usage, for settle or consume."""
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, **more}


def report(daemon, *words):
    return daemon.json("report", *words)["rows"]


def booked(daemon, *words):
    """Requests, tokens and nano-dollars, summed over a report."""
    rows = report(daemon, *words)
    return (
        sum(row["requests"] for row in rows),
        sum(row["input_tokens"] + row["output_tokens"] for row in rows),
        sum(nanodollars(row["cost"]) for row in rows),
    )


def export(daemon, *words):
    return daemon.json("export", *words)["items"]


def used(daemon, tier, key):
    """What each of the key's limits has counted, money in nano-dollars."""
    limits = daemon.json("usage", tier, key)["limits"]
    return [nanodollars(each["used"]) if each["unit"] == "usd" else each["used"] for each in limits]
