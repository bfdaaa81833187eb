"""As etc/example-worker.c: worker.py USER REQUESTS."""

import sys

import slotgate

gate = slotgate.Gate()
request = {"user": sys.argv[1], "model": "house-7b", "input_tokens": 900, "output_tokens": 500}
for _ in range(int(sys.argv[2])):
    try:
        with gate.acquire(**request) as lease:
            lease.settle({"prompt_tokens": 900, "completion_tokens": 100})
        print("admitted", flush=True)
    except slotgate.Refused as refusal:
        print("refused:", refusal.decision.reason)
