"""Kills and stops workers and the daemon at random, among reloads and floods of keys.

Start it with `make torture`. The seed fixes the blows and each worker's calls, but not their timing.
"""

import argparse
import ctypes
import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing

import board
from audit import PATIENCE_SECONDS, Auditor
from harness import BUILD, Daemon, eventually, program

AUDITS, VARIANTS = 10, 4
BLOWS = ["worker kills", "worker stops", "daemon kills", "daemon stops"]
# Request quotas reach the ledger within half a second.
SAVING_SECONDS = 2


def soon(condition):
    """As `eventually`, for what takes under a millisecond."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.0003)
    return condition()


class Crew:
    """The workers. Each that dies is followed by a new life in its chair."""

    def __init__(self, daemon, notes, auditor, chance, totals):
        self.daemon, self.notes, self.auditor = daemon, notes, auditor
        self.chance, self.totals = chance, totals
        self.processes, self.lives, self.stopped = {}, {}, set()
        folder = BUILD / "tests/torture"
        self.program = next(filter(os.path.exists, [folder / ".libs/worker", folder / "worker"]))

    def fill(self):
        for place in set(range(board.CHAIRS)) - self.processes.keys():
            self.totals["lives"] += 1
            life = self.lives[place] = self.totals["lives"]
            words = [self.daemon.folder / "board", place, life, self.chance.getrandbits(48)]
            self.processes[place] = self.daemon.spawn([self.program, *map(str, words)])

    def strike(self, place, number):
        """Returns once the worker has died or stopped."""
        chair, process = self.notes.chairs[place], self.processes[place]
        assert soon(lambda: chair.steps), "a worker did not start"
        os.kill(process.pid, number)
        ending = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        assert ending.si_status in (signal.SIGKILL, signal.SIGSTOP), f"a worker failed: {ending}"

    def bury(self, place, number):
        chair = self.notes.chairs[place]
        chair.doomed = True
        self.strike(place, signal.SIGKILL if place in self.stopped else number)
        assert self.processes.pop(place).wait() == -signal.SIGKILL
        self.stopped.discard(place)
        self.auditor.note_death(chair, self.lives[place])
        self.totals.update(steps=chair.steps, refusals=chair.refused, refusals_as_full=chair.full)
        was_in_call = chair.in_call and not chair.on_socket
        for lane in chair.lanes:
            lane.seat = 0
        ctypes.memset(ctypes.byref(chair), 0, ctypes.sizeof(chair))
        return was_in_call

    def kill_one(self):
        was_in_call = self.bury(self.chance.randrange(board.CHAIRS), signal.SIGUSR1)
        self.totals.update({"worker kills": 1, "blows inside a call on the segment": was_in_call})
        self.fill()

    def stop_one(self):
        if len(self.stopped) == board.CHAIRS - 2:
            self.resume_one()
        place = self.chance.choice(sorted(self.processes.keys() - self.stopped))
        self.strike(place, signal.SIGUSR2)
        self.stopped.add(place)
        chair = self.notes.chairs[place]
        was_in_call = chair.in_call and not chair.on_socket
        self.totals.update({"worker stops": 1, "blows inside a call on the segment": was_in_call})
        self.check_progress()

    def resume_one(self):
        if self.stopped:
            place = self.chance.choice(sorted(self.stopped))
            self.stopped.remove(place)
            self.processes[place].send_signal(signal.SIGCONT)

    def check_progress(self):
        """Only a call on the socket may wait for anyone."""
        chairs = {place: self.notes.chairs[place] for place in self.processes.keys() - self.stopped}
        before = {place: max(chair.steps, 1) for place, chair in chairs.items()}
        for place, chair in chairs.items():
            moved = soon(lambda: chair.steps > before[place] or chair.on_socket)
            assert moved, f"a worker has stalled or failed: {self.processes[place].poll()}"

    def kill_all(self):
        for place in list(self.processes):
            self.bury(place, signal.SIGKILL)


class Host:
    """The daemon, which may be down, starting, running or stopped."""

    def __init__(self, daemon, chance, totals):
        self.daemon, self.chance, self.totals = daemon, chance, totals
        self.commands = []
        for variant in range(VARIANTS):
            daemon.configure(board.config(variant)).config.rename(daemon.folder / f"{variant}.conf")
        (daemon.folder / "bad.conf").write_text(board.config(0) + "ip = 5;")
        self.choose_config(0)
        daemon.start()

    def choose_config(self, name):
        """In one step, since the daemon may be reading."""
        link = self.daemon.folder / "next.conf"
        link.symlink_to(f"{name}.conf")
        link.replace(self.daemon.config)

    def revive(self):
        daemon = self.daemon
        if not daemon.process:
            daemon.process = daemon.spawn([program("slotgated"), "-c", daemon.config], "daemon")
        daemon.process.send_signal(signal.SIGCONT)

    def wait_until_it_answers(self):
        self.revive()
        eventually(self.daemon.answers, PATIENCE_SECONDS)

    def kill(self):
        """Often while it is starting, or in the middle of a change."""
        self.revive()
        time.sleep(self.chance.uniform(0, 0.03))
        self.daemon.kill()
        self.totals["daemon kills"] += 1

    def stop(self):
        self.revive()
        time.sleep(self.chance.uniform(0, 0.01))
        self.daemon.process.send_signal(signal.SIGSTOP)
        self.totals["daemon stops"] += 1

    def begin_command(self, *words):
        self.wait_until_it_answers()
        quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        self.commands.append(self.daemon.spawn([program("slotgate"), *words], **quiet))

    def reload(self):
        self.choose_config(self.chance.randrange(VARIANTS))
        self.begin_command("reload")
        self.totals["reloads"] += 1

    def reload_a_bad_file(self):
        self.wait_until_it_answers()
        self.choose_config("bad")
        self.daemon.reload(status=2)
        self.choose_config(self.chance.randrange(VARIANTS))
        self.totals["refused reloads"] += 1

    def change(self):
        user, plan = self.chance.choice(
            [("team-0", "team"), ("cap-0", "cap0"), ("late", "metered")]
        )
        words = self.chance.choice([["set", "user", user, "--plan", plan], ["unset", "user", user]])
        self.begin_command(*words)
        self.totals["admin changes"] += 1

    def settle_down(self):
        self.wait_until_it_answers()
        while self.commands:
            self.totals["changes acknowledged"] += self.commands.pop().wait(PATIENCE_SECONDS) == 0


class Torture:
    def __init__(self, daemon, seed):
        self.daemon, self.chance, self.totals = daemon, random.Random(seed), Counter()
        self.notes = board.new_board(daemon.folder / "board")
        self.auditor = Auditor(daemon, self.notes)
        self.host = Host(daemon, self.chance, self.totals)
        self.crew = Crew(daemon, self.notes, self.auditor, self.chance, self.totals)
        self.weights = {
            self.crew.kill_one: 40,
            self.crew.stop_one: 30,
            self.crew.resume_one: 30,
            self.host.kill: 7,
            self.stop_daemon: 7,
            self.host.wait_until_it_answers: 25,
            self.host.reload: 5,
            self.host.reload_a_bad_file: 1,
            self.host.change: 4,
            self.turn_flood: 3,
        }

    def stop_daemon(self):
        self.host.stop()
        self.crew.check_progress()

    def turn_flood(self):
        self.notes.flooding ^= 1
        self.totals["floods"] += self.notes.flooding

    def blows(self):
        return sum(self.totals[name] for name in BLOWS)

    def deal(self, goal, blows_a_round):
        self.crew.fill()
        while self.blows() < goal:
            self.notes.round = max(self.blows() // blows_a_round, self.auditor.rounds_drained)
            self.chance.choices(list(self.weights), list(self.weights.values()))[0]()
        self.host.settle_down()
        self.crew.kill_all()
        self.auditor.audit()

    def run(self, blows):
        audits = min(AUDITS, blows // 100 + 1)
        blows_a_round = max(blows // (board.ROUNDS - AUDITS - 1) + 1, 20)
        for audit in range(1, audits + 1):
            self.deal(blows * audit // audits, blows_a_round)
            print(f"{self.blows():,} blows: the guarantees hold", flush=True)
        time.sleep(SAVING_SECONDS)
        self.daemon.reboot()
        self.auditor.check_lasting()
        self.totals["requests booked"] = self.auditor.requests_booked
        self.totals["small limits used up"] = self.auditor.rounds_drained * len(board.CAPS)
        self.totals["most ms until dead workers' leases had ended"] = round(
            self.auditor.longest_recovery_seconds * 1000
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blows", type=int, default=10_000, help="kills and stops in all")
    parser.add_argument("--seed", type=int, default=1)
    options, began = parser.parse_args(), time.monotonic()
    with closing(Daemon()) as daemon:
        torture = Torture(daemon, options.seed)
        try:
            torture.run(options.blows)
        except BaseException:
            print(*(log[-600:] for log in daemon.logs()), sep="\n")
            print(f"Failed after {torture.blows():,} blows of seed {options.seed}")
            torture.host.revive()
            raise
    for name, total in sorted(torture.totals.items()):
        print(f"{total:>12,}  {name.replace('_', ' ')}")
    print(f"Seed {options.seed} passed in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
