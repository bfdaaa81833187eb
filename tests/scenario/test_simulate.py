"""slotgated --simulate."""

import json
import random
import re

import pytest

CONFIG = """
    prices = { models = ( { name = "m"; input = "$1/1M"; output = "$2/1M"; } ); };
    user = { limits = ( { window = "2/min"; }, { concurrent = 1; }, { quota = "3/day"; } ); };"""
TRACE = """\
time,user,model,input_tokens,output_tokens,duration
2027-03-15 08:00:00,ann,m,1000,100,1.5
2027-03-15 08:00:01,ann,m,1000,100,0
2027-03-15 08:00:01.5,ann,m,2000,200,0
2027-03-15 08:00:30,ann,m,1000,100,0
2027-03-15 08:00:30,bob,m,4000,400,2
2027-03-15 09:00:00,ann,m,1000,100,0
2027-03-15 10:00:00,ann,m,1000,100,0
2027-03-16 00:00:00,ann,m,1000,100,0
"""
HEADER, *ROWS = TRACE.splitlines(keepends=True)


def simulate(daemon, trace, *words, config=CONFIG, status=0):
    path = daemon.folder / "trace.csv"
    path.write_bytes(trace if isinstance(trace, bytes) else trace.encode())
    daemon.configure(config)
    return daemon.run("slotgated", "-c", daemon.config, "--simulate", path, *words, status=status)


def decisions(daemon, trace, **options):
    lines = simulate(daemon, trace, "--decisions", **options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def table(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def test_each_row_is_decided_in_virtual_time(daemon):
    made = decisions(daemon, TRACE)
    reasons = [None, "concurrency", None, "rate", None, None, "quota", None]
    assert [(each["row"], each["reason"]) for each in made] == list(enumerate(reasons, 1))
    assert made[3]["retry_after"] == pytest.approx(30, abs=0.002)
    assert made[6]["retry_after"] == 14 * 3600
    assert not daemon.state_dir.exists() and not daemon.segment_files()


def test_times_may_count_from_the_start_of_the_trace(daemon):
    config = 'global = { limits = ( { rate = "1/s"; } ); };'
    for start in (0, 1, 2):
        trace = "time\n" + "".join(f"{start + after}\n" for after in (0, 0.9, 1, 1.5, 2))
        made = decisions(daemon, trace, config=config)
        assert [each["allowed"] for each in made] == [True, False, True, False, True]


def test_the_summary_gives_refusals_cost_and_demand(daemon):
    lines = table(simulate(daemon, TRACE).stdout)
    for line in (
        ["Refused", "3 (37.5%)"],
        ["Cost", "$0.0108"],
        ["m", "5", "9000", "900", "$0.0108"],
        ["user", "window 2/min", "1", "4/min", "ann", "5/min"],
        ["user", "concurrent 1", "1", "2", "ann", "3"],
        ["user", "quota 3/day", "1", "6/day", "ann", "8/day"],
    ):
        assert line in lines


def test_the_suggestions_refuse_nothing(daemon):
    chance, time = random.Random(5), 1_800_000_000
    trace = "time,token,input_tokens,duration\n"
    for _ in range(3000):
        time += chance.expovariate(chance.choice([1, 50]))
        trace += (
            f"{time:.3f},sk-{chance.randrange(3)},{chance.randrange(500)},{chance.random():.2f}\n"
        )

    def run(limits):
        config = f"token = {{ limits = ( {', '.join(f'{{ {each}; }}' for each in limits)} ); }};"
        output = simulate(daemon, trace, config=config).stdout
        assert "sk-" not in output
        return table(output)

    lines = run(
        ['rate = "1/s"', 'window = "5K tokens/min"', "concurrent = 2", 'quota = "900/hour"']
    )
    assert ["Refused", "0 (0.0%)"] not in lines
    advice = {line[1].split()[0]: line[-1] for line in lines if line[0] == "token"}
    advice["rate"], burst = advice["rate"].split(", or burst ")
    assert ["Refused", "0 (0.0%)"] in run(f'{kind} = "{value}"' for kind, value in advice.items())
    assert ["Refused", "0 (0.0%)"] in run([f'rate = "1/s"; burst = "{burst}"'])


def test_a_trace_reads_the_same_however_it_was_saved(daemon):
    clean = simulate(daemon, TRACE).stdout
    for name, trace in {
        "crlf and a mark": "\ufeff" + TRACE.replace("\n", "\r\n"),
        "cr": TRACE.replace("\n", "\r").rstrip(),
        "semicolons": TRACE.replace(",", ";").replace(".5", ",5"),
        "tabs": TRACE.replace(",", "\t"),
        "titles": HEADER.title().replace("_", " ") + "".join(ROWS),
        "dotted dates": re.sub(r"2027-03-(\d\d)", r"\1.03.2027", TRACE),
        "thousands": re.sub(r",(\d)000,", r',"\1,000",', TRACE),
        "empty rows": TRACE.replace("\n", "\n\n,,,,,\n"),
        "a title": 'Time, and "traffic\n\n' + TRACE,
        "backwards": HEADER + "".join(reversed(ROWS)),
    }.items():
        assert simulate(daemon, trace).stdout == clean, name
    renamed = TRACE.replace("time", "TIMESTAMP").replace("user", "who")
    assert simulate(daemon, renamed, "--map", "time=TIMESTAMP, user=who").stdout == clean
    assert '"who" is not used' in simulate(daemon, renamed, "--map", "time=TIMESTAMP").stderr


def test_a_bad_trace_is_an_error_with_its_line(daemon):
    for row, cause in (
        ("01/02/2027,ann,m,1,1,0", "ambiguous"),
        ("2027-03-15,ann,m,1.000,1,0", "ambiguous"),
        ("2027-03-15,ann,m,-1,1,0", "input_tokens"),
        ("2027-03-15,ann,m,1,1,nan", "duration"),
        ("2027-03-15,ann,m,1,1,0,5", "more cells"),
        ("2027-03-15,ann,m", "3 of the header's 6"),
        (",ann,m,1,1,0", "no time"),
        ('2027-03-15,"ann,m,1,1,0', "quote"),
        (f"2027-03-15,{'a' * 4097},m,1,1,0", "4096"),
    ):
        trace = f'Title\n{HEADER}\n2027-03-15,"two\nlines",m,1,1,0\n{row}\n'.replace("\n", "\r\n")
        result = simulate(daemon, trace, "--decisions", status=None)
        assert result.returncode and not result.stdout
        assert "trace.csv:6: " in result.stderr and cause in result.stderr, row
    for trace, words, cause in (
        ("", [], '"time"'),
        (HEADER, [], "no rows"),
        ("time,user,User\n1,a,b\n", [], "two columns"),
        ("time\n46461.25\n46462.5\n", [], "spreadsheet"),
        (TRACE.encode("utf-16"), [], "UTF-16"),
        (TRACE, ["--map", "usr=who"], 'did you mean "user"'),
        (TRACE, ["--map", "user=who"], 'no column "who"'),
    ):
        result = simulate(daemon, trace, *words, status=None)
        assert result.returncode and cause in result.stderr


@pytest.mark.parametrize("column", ["time", "model", "input_tokens", "duration"])
def test_a_token_in_the_wrong_column_is_not_quoted(daemon, column):
    for token in ["sk-canary", *(["AIzaCanary0123456789"] if column != "model" else [])]:
        cells = dict(zip(HEADER.strip().split(","), ROWS[0].strip().split(",")), **{column: token})
        said = simulate(daemon, HEADER + ",".join(cells.values()), status=None).stderr
        assert f"trace.csv:2: {column}: the cell " in said and "anary" not in said


def test_a_model_with_no_price_under_a_budget_is_an_error(daemon):
    config = 'global = { limits = ( { quota = "$5"; } ); };'
    result = simulate(daemon, TRACE, config=config, status=None)
    assert result.returncode and "trace.csv:2: " in result.stderr and "price" in result.stderr


def test_idle_keys_are_reclaimed_in_virtual_time(daemon):
    trace = "time,ip\n" + "".join(f"{n},10.0.{n >> 8}.{n & 255}\n" for n in range(5000))
    config = 'capacity = { ip = 200; }; ip = { limits = ( { rate = "1/s"; } ); };'
    assert ["Admitted", "5000"] in table(simulate(daemon, trace, config=config).stdout)


def test_overage_is_summed_over_keys_and_periods_and_models_go_by_cost(daemon):
    config = """
        prices = { models = ( { name = "cheap"; input = "$1/1M"; output = "$1/1M"; },
                              { name = "dear"; input = "$2/1M"; output = "$2/1M"; } ); };
        user = { limits = ( { quota = "1/day"; when_spent = "overage"; },
                            { quota = "1000 tokens/day"; when_spent = "overage"; } ); };"""
    callers = [("ann", "cheap"), ("bob", "dear")] * 3
    rows = [f"2027-03-{day} 08:00,{u},{m},1000,0,0\n" for day in (15, 16) for u, m in callers]
    lines = table(simulate(daemon, HEADER + "".join(rows), config=config).stdout)
    assert ["Overage", "8000 tokens, $0.012"] in lines and ["Overage", "8 requests"] in lines
    assert [line[0] for line in lines if line[0] in ("cheap", "dear")] == ["dear", "cheap"]
