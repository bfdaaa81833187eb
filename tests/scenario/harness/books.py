"""Reads a daemon's books through the command."""

import sqlite3
from contextlib import closing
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


def repeat_change(daemon, words, identities):
    """Makes one admin change, stops the daemon, and copies its row, since calls wait for the disk."""
    daemon.command(*words)
    daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "ledger.db")) as ledger, ledger:
        [(record,)] = ledger.execute("SELECT json FROM overrides")
        rows = ((identity.encode(), record) for identity in identities)
        ledger.executemany("INSERT INTO overrides VALUES (?, ?)", rows)
