"""Times Slotgate beside a floor and its peers. Start it with `make bench BENCH="ARGUMENTS"`."""

import argparse
import os
import re
import shlex
import subprocess
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from cluster_rows import CLUSTER_ROWS
from php_rows import PHP_ROWS
from python_rows import PYTHON_ROWS
from rows import ROWS
from stage import Stage

ROWS |= CLUSTER_ROWS | PHP_ROWS | PYTHON_ROWS


def read_options():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], help=f"names or globs, of: {' '.join(ROWS)}")
    add("--passes", type=int, help="how many to take the median of (9)")
    add("--quick", action="store_true", help="3 passes, and no peer but the floor")
    add("--cpu-time", action="store_true", help="for a busy machine: time calls by CPU; no peers")
    add("--smoke", action="store_true", help="tiny sizes and no verdicts, to see that it all runs")
    add("--wrap", type=shlex.split, default=[], help="runs Slotgate's workers under this command")
    add("--library-dir", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for pattern in options.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row is called {pattern}; there are: {' '.join(ROWS)}")
    options.passes = options.passes or (1 if options.smoke else 3 if options.quick else 9)
    options.shrink = 100 if options.smoke else 1
    options.peers = not (options.quick or options.cpu_time)  # peers wait, at no cost in CPU
    return options


def describe_machine(options):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    disk = subprocess.check_output(["df", "--output=fstype", tempfile.gettempdir()], text=True)
    return (
        f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} CPUs, "
        f"load {os.getloadavg()[0]:.1f}, files on {disk.split()[-1]}; "
        f"medians of {options.passes} passes, by {'CPU' if options.cpu_time else 'elapsed'} time"
    )


def judge(figure):
    """The target in words, and whether it is met. None where there is no target."""
    if figure.at_most is not None:
        return f"at most {figure.at_most}", figure.value <= figure.at_most
    if figure.at_least is not None:
        return f"at least {figure.at_least}", figure.value >= figure.at_least
    return None


def main():
    options, verdicts = read_options(), []
    print(describe_machine(options))
    for name, row in ROWS.items():
        if not any(fnmatch(name, pattern) for pattern in options.rows):
            continue
        print(f"\n{name}", flush=True)
        with Stage(options) as stage:
            for figure in row(stage):
                value = f"{figure.value:,.{0 if figure.value >= 1000 else 2}f}"
                line = f"  {figure.name:<28}{value:>10} {figure.unit:<6}"
                if not options.smoke and (judged := judge(figure)):
                    line += f"  {judged[0]:<14}{'met' if judged[1] else 'MISSED'}"
                    verdicts.append(judged[1])
                print(line.rstrip(), flush=True)
    if verdicts:
        print(f"\n{sum(verdicts)} targets met, {verdicts.count(False)} missed")


main()
