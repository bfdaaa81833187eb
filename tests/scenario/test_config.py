"""The configs that the project shows are valid, and the daemon points at a fault."""

import re

import pytest
from harness.programs import ROOT

EXAMPLE = (ROOT / "etc/slotgate.conf").read_text()
MANUAL = re.findall(r"```\n(\w+ +=.*?)```", (ROOT / "docs/configuration.md").read_text(), re.S)
MAN_PAGE = re.findall(r"\.EX\n(.*?)\.EE", (ROOT / "docs/man/slotgate.conf.5").read_text(), re.S)
# Every setting that the example only suggests, switched on.
SUGGESTED = re.sub(r"(?m)^( *)# (?=\w+ +=|  +file|  +models|  +name|  +[{#]|[)}];)", r"\1", EXAMPLE)


def check(daemon, text):
    prices = (ROOT / "tests/scenario/prices.json").read_text()
    (daemon.folder / "model_prices_and_context_window.json").write_text(prices)
    file = daemon.folder / "shown.conf"
    file.write_text(text)
    return daemon.run("slotgated", "--check-config", "-c", str(file), status=None)


@pytest.mark.parametrize("text", [EXAMPLE, SUGGESTED, *MANUAL, *MAN_PAGE], ids=len)
def test_what_is_shown_is_valid(daemon, text):
    result = check(daemon, text)
    assert result.returncode == 0, result.stderr


def test_the_samples_were_found():
    assert MANUAL and MAN_PAGE
    assert all(f"\n{name} =" in SUGGESTED for name in ("pool", "channel", "prices", "downgrade"))


def test_a_misspelt_setting_is_named_with_its_line(daemon):
    line = EXAMPLE[: EXAMPLE.index("burst = 1500")].count("\n") + 1
    result = check(daemon, EXAMPLE.replace("burst = 1500", "brust = 1500"))
    assert result.returncode != 0
    assert f'shown.conf:{line}: unknown setting "brust"; did you mean "burst"?' in result.stderr
