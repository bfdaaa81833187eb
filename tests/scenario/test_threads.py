"""Threads share gates and leases. tests/threads/run runs this under ThreadSanitizer."""

import json
import os
import subprocess
from contextlib import suppress

from harness import BUILD
from policies import PRICES, books

CAP = 300

# Keys fall idle within milliseconds, so that the keeper reclaims them under the threads.
CONFIG = """
capacity = {{ ip = {room}; token = {room}; user = {room}; pool = 9; channel = 9; leases = {room}; }};
ip = {{ limits = ( {{ rate = "{rate}/ms"; }} ); }};
token = {{ limits = ( {{ window = "900 tokens/20ms"; }}, {{ rate = "{rate}K tokens/s"; }},
                      {{ concurrent = 3; }}, {{ window = "{rate}/5ms"; each_model = true; }} ); }};
user = {{ limits = ( {{ quota = "$9/day"; }}, {{ quota = "99 tokens"; when_spent = "overage"; }},
                     {{ quota = "1M/day"; }} );
          keys = ( {{ key = "capped"; limits = ( {{ window = "{cap}/30d"; }} ); }} ); }};
channel = {{ limits = ( {{ concurrent = 5; }}, {{ window = "1M tokens/s"; }} );
             keys = ( {{ key = "east"; group = "main"; }}, {{ key = "west"; group = "main"; }} ); }};
"""


def test_threads_share_gates_and_leases_through_reloads_and_a_new_segment(daemon, new_daemon):
    daemon.start('user = { limits = ( { rate = "1M/day"; } ); };')
    own = new_daemon()  # never started: the program itself keeps this segment
    configs = [
        own.configure(PRICES + CONFIG.format(room=room, rate=rate, cap=CAP)).config.rename(
            own.folder / f"{room}.conf"
        )
        for room, rate in [(250, 50), (400, 80)]
    ]
    threads = os.environ.get("SLOTGATE_THREADS", BUILD / "tests/threads/threads")
    process = daemon.spawn([threads, *configs], stdout=subprocess.PIPE)
    while process.poll() is None:
        daemon.reload()
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    assert process.returncode == 0
    totals = json.load(process.stdout)
    print(totals)
    assert totals["capped"] == 2 * CAP, "each segment admits exactly its limit"
    assert totals["settled"] == totals["booked"] > 0
    assert totals["handed_over"] > 100 and totals["reclaimed"] > 100
    assert books(daemon) == totals["consumed"] > 50
