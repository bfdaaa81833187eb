"""Costs agree with decimal arithmetic on the price file's own digits.

SLOTGATE_PRICE_FILE names another file to check, such as the one that LiteLLM publishes.
"""

import json
import os
import random
import re
import subprocess
from decimal import Decimal
from pathlib import Path

from harness.programs import program

OWN_FILE = Path(__file__).with_name("prices.json")
FILE = Path(os.environ.get("SLOTGATE_PRICE_FILE", OWN_FILE)).resolve()
OTHER_UNIT = re.compile("image|pixel|audio|video|second|character|query|page|session|per_request")


def costs(folder, file, calls):
    config = folder / "slotgate.conf"
    config.write_text(f'prices = {{ file = "{file}"; }};')
    lines = "".join(f"{' '.join(map(str, counts))} {name}\n" for name, counts in calls)
    probe = subprocess.run(
        [program("config_probe"), "costs", config], input=lines, capture_output=True, text=True
    )
    assert probe.returncode == 0, probe.stderr
    answers = [None if word == "none" else int(word) for word in probe.stdout.split()]
    assert len(answers) == len(calls)
    return answers


def figure(model, field, input_tokens):
    if "tiered_pricing" in model:
        tiers = [tier for tier in model["tiered_pricing"] if "range" in tier]
        reached = [tier for tier in tiers if tier["range"][0] < max(input_tokens, 1)]
        return reached[-1].get(field) if reached else None
    for thousands in (272, 256, 200, 128):
        above = model.get(f"{field}_above_{thousands}k_tokens")
        if above is not None and input_tokens > thousands * 1000:
            return above
    return model.get(field)


def nanodollars(model, counts):
    tokens_in, tokens_out, read, written, reasoning = counts

    def price(field, otherwise):
        found = figure(model, field, tokens_in)
        return otherwise if found is None else found

    price_in = price("input_cost_per_token", None)
    price_out = price("output_cost_per_token", 0 if model.get("mode") == "embedding" else None)
    if price_in is None or price_out is None or price_in < 0:
        return None
    return 10**9 * (
        (tokens_in - read - written) * price_in
        + read * price("cache_read_input_token_cost", price_in)
        + written * price("cache_creation_input_token_cost", price_in)
        + (tokens_out - reasoning) * price_out
        + reasoning * price("output_cost_per_reasoning_token", price_out)
    )


def has_other_charges(model):
    return any(
        "cost" in field and OTHER_UNIT.search(field) and isinstance(value, Decimal) and value > 0
        for field, value in model.items()
    )


def is_doubtful(name, model):
    words = f"{name.lower()} {model.get('mode')}"
    is_zero = not model.get("input_cost_per_token") and not model.get("output_cost_per_token")
    is_hosted = model.get("litellm_provider") not in (None, "ollama", "lemonade")
    return re.search("audio|realtime|-tts", words) or (is_zero and is_hosted)


def sample_counts(rng):
    edges = [edge * 1000 + past for edge in (32, 128, 200, 256, 272) for past in (0, 1)]
    for tokens_in in [0, 1, rng.randrange(5000), 2_000_000, *edges]:
        tokens_out, read = rng.randrange(1, 100_000), rng.randint(0, tokens_in)
        written, reasoning = rng.randint(0, tokens_in - read), rng.randint(0, tokens_out)
        yield tokens_in, tokens_out, read, written, reasoning


def test_every_model_costs_what_decimals_give(tmp_path):
    models = json.loads(FILE.read_text(), parse_float=Decimal, parse_int=Decimal)
    del models["sample_spec"]
    rng = random.Random(1)
    calls = [(name, counts) for name in models for counts in sample_counts(rng)]
    priced = set()
    for (name, counts), found in zip(calls, costs(tmp_path, FILE, calls)):
        exact = nanodollars(models[name], counts)
        if found is None:
            model = models[name]
            assert exact is None or has_other_charges(model) or is_doubtful(name, model), name
        else:
            # Half a nano-dollar for the rounding, and a little for digits past an atto-dollar.
            assert exact is not None and abs(found - exact) <= Decimal("0.501"), (name, counts)
            assert exact > 0 or counts[0] == 0 or not has_other_charges(models[name]), name
            priced.add(name)
    assert priced
    print(f"{len(priced)} of {len(models)} models are priced; {len(calls)} calls checked")


def test_a_model_that_tokens_cannot_price_is_never_free(tmp_path):
    names = list(json.loads(OWN_FILE.read_text()))
    found = costs(tmp_path, OWN_FILE, [(name, (10, 10, 0, 0, 0)) for name in names])
    unpriced = [name for name, cost in zip(names, found) if cost is None]
    assert unpriced == ["sample_spec", *(name for name in names if name.startswith("unpriced/"))]
    assert [name for name, cost in zip(names, found) if cost == 0] == ["free", "ollama/free"]


def test_known_costs(tmp_path):
    calls = [
        ("cached", (1000, 0, 800, 0, 0)),
        ("fine", (1, 0, 0, 0, 0)),
        ("dear", (0, 9 * 10**9, 0, 0, 0)),
        ("dear", (2**64 - 1, 2**64 - 1, 0, 0, 0)),
    ]
    assert costs(tmp_path, OWN_FILE, calls) == [280_000, 13, 18 * 10**18, 2**64 - 1]
