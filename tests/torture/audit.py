"""Holds the daemon's books and counters against what the dead workers had noted."""

import hashlib
import mmap
import time
from collections import Counter
from itertools import product

import board
from board import BOOKED_REQUEST, CAPS, ROUNDS, SECRET
from harness import eventually
from harness.books import nanodollars, report, tokens, used

PATIENCE_SECONDS = 30
TEAMS = [f"team-{team}" for team in range(board.TEAMS)]


def tokens_of(row):
    return row["input_tokens"] + row["output_tokens"]


class Auditor:
    def __init__(self, daemon, notes):
        self.daemon, self.notes = daemon, notes
        self.possible_books = {}  # for each life's token, as reports show it
        self.cap_doubts = Counter()
        self.witnessed = self.witness_doubts = self.rounds_drained = 0
        self.requests_booked = 0
        self.longest_recovery_seconds = 0

    def note_death(self, chair, life):
        shown = hashlib.sha256(f"{SECRET}-{life}".encode()).hexdigest()[:12]
        lanes = [{lane.sure, lane.maybe} for lane in chair.lanes]
        self.possible_books[shown] = {sum(each) for each in product(*lanes)}
        self.witnessed += chair.witnessed
        self.witness_doubts += chair.trying_witness
        if chair.trying_cap:
            self.cap_doubts[chair.trying_cap - 1] += 1

    def audit(self):
        """Every torture worker has just died, and the daemon runs."""
        began = time.monotonic()
        self.wait_for_no("leases_open")
        self.longest_recovery_seconds = max(self.longest_recovery_seconds, time.monotonic() - began)
        probe = self.daemon.worker()
        self.check_seats(probe)
        self.check_caps(probe)
        probe.close()
        self.check_lasting()

    def check_lasting(self):
        """What also outlasts a crash of the host."""
        self.wait_for_no("leases_unbooked")
        self.check_books()
        self.check_budgets()
        self.check_witness()
        self.check_secrecy()

    def wait_for_no(self, figure):
        eventually(lambda: self.daemon.json("status")[figure] == 0, PATIENCE_SECONDS)

    def check_seats(self, probe):
        keys = [("user", team, board.TEAM_SEATS) for team in TEAMS]
        keys += [("channel", channel, board.CHANNEL_SEATS) for channel in board.CHANNELS]
        for tier, key, seats in keys:
            limits = self.daemon.json("usage", tier, key)["limits"]
            assert not any(nanodollars(limit["held"]) for limit in limits), (key, limits)
            answer = probe.acquire(model="m", repeat=seats + 1, **{tier: key})
            assert answer.results == {"ok": seats, "concurrency": 1}, (key, answer)
            for lease in answer.leases:
                assert probe.cancel(lease)

    def drain(self, probe, cap, **fields):
        if "tokens" not in CAPS[cap][0]:
            return probe.check(**fields).results
        usage = tokens(board.CAP_LEASE_TOKENS)
        return probe.acquire(model="m", then="settle", usage=usage, **usage, **fields).results

    def check_caps(self, probe):
        """Each cap admits all of its amount and no more, and stays spent through later floods."""
        rounds = self.notes.round + 1
        for cap, (limit, amount) in enumerate(CAPS):
            if self.rounds_drained:
                keys = {"user": "cap-{n}", "first": cap * ROUNDS, "repeat": self.rounds_drained}
                results = self.drain(probe, cap, **keys)
                assert results.keys() <= {"rate", "quota"}, f"{limit} was reset: {results}"
            for index in range(cap * ROUNDS + self.rounds_drained, cap * ROUNDS + rounds):

                def is_drained():
                    results = self.drain(probe, cap, user=f"cap-{index}", repeat=amount + 1)
                    self.notes.admitted[index] += results["ok"]
                    return not results["full"]

                eventually(is_drained, PATIENCE_SECONDS)
                admitted, doubts = self.notes.admitted[index], self.cap_doubts[index]
                assert amount - doubts <= admitted <= amount, (index, limit, admitted, doubts)
        self.rounds_drained = rounds

    def check_books(self):
        rows = {row["key"]: row for row in report(self.daemon, "--by", "token") if row["key"]}
        assert rows.keys() <= self.possible_books.keys()
        for shown, possible in self.possible_books.items():
            row = rows.get(shown, Counter())
            booked = row["requests"] * BOOKED_REQUEST + tokens_of(row)
            assert booked in possible, (row, [divmod(each, BOOKED_REQUEST) for each in possible])
            assert nanodollars(row["cost"]) == (
                row["input_tokens"] * board.INPUT_NANODOLLARS
                + row["output_tokens"] * board.OUTPUT_NANODOLLARS
            ), row
            self.possible_books[shown] = {booked}
        self.requests_booked = sum(row["requests"] for row in rows.values())

    def check_budgets(self):
        rows = {row["key"]: row for row in report(self.daemon, "--by", "user")}
        for user in [*TEAMS, "durable", "late"]:
            row = rows.get(user, Counter())
            live, booked = (
                used(self.daemon, "user", user),
                [tokens_of(row), nanodollars(row["cost"])],
            )
            # A kill in the middle of a late settle may leave a live counter too high.
            is_late = user == "late" and live[0] >= booked[0] and live[1] >= booked[1]
            assert is_late or live[:2] == booked, (user, live, booked)

    def check_witness(self):
        [counted] = used(self.daemon, "witness", "all")
        assert 0 <= counted - self.witnessed <= self.witness_doubts, (counted, self.witnessed)
        self.witnessed, self.witness_doubts = counted, 0

    def check_secrecy(self):
        daemon = self.daemon
        for path in [*daemon.segment_files(), *daemon.state_dir.iterdir()]:
            with open(path, "rb") as file:
                if path.stat().st_size:
                    content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
                    assert content.find(SECRET.encode()) < 0, f"a token's text is in {path}"
        shown = [daemon.command(name).stdout for name in ("top", "events", "audit", "alerts")]
        assert SECRET not in "".join([daemon.get("/metrics").text, *daemon.logs(), *shown])
