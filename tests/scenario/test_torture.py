"""A few seconds of `make torture`."""

import os
import subprocess
import sys

import pytest
from harness import ROOT


@pytest.mark.slow
def test_the_guarantees_outlast_random_kills_and_stops():
    words = [sys.executable, "-B", ROOT / "tests/torture/run.py", "--blows", "250"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests/scenario")}
    subprocess.run(words, env=environment, check=True)
