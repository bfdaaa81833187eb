"""The lending's seeded property test, in virtual time. See tests/cluster/."""

import os
import subprocess

from harness import BUILD

SEEDS = 12 * int(os.environ.get("SLOTGATE_EFFORT", "1"))


def simulate(*words):
    program = BUILD / "tests/cluster/simulation"
    run = subprocess.run([program, *words], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout.splitlines()


def test_caps_hold_through_faults_and_all_is_given_back():
    lines = simulate(f"--faults={SEEDS}")
    assert sum(": ok: " in line for line in lines) == SEEDS
    assert simulate("--faults=2") == lines[:2], "the same seed gives the same run"
