"""The slotgate command: its line, its output, and each command against a real daemon."""

import csv
import hashlib
import io
import json
import re
import resource
import shlex

import pytest
from harness import ROOT, eventually
from harness.python import sanitizer

SECRET = "sk-canary-4f9d2c71b8"
CONFIG = f"""
plans = ( {{ name = "free"; limits = ( {{ quota = "100K tokens/month"; }} ); }},
          {{ name = "pro"; limits = ( {{ quota = "$50/month"; when_spent = "credit"; }} ); }} );
user = {{ plan = "free"; }};
ip = {{ limits = ( {{ rate = "2/hour"; }} ); }};
token = {{ keys = ( {{ key = "{SECRET}"; name = "ci";
                       limits = ( {{ quota = "1M tokens"; }} ); }} ); }};
channel = {{ keys = ( {{ key = "openai-1"; }} ); }};
prices = {{ models = ( {{ name = "m"; input = "$1/1M"; output = "$2/1M"; }} ); }};
"""


@pytest.fixture
def running(daemon):
    return daemon.start(CONFIG)


def run(daemon, line, **options):
    return daemon.command(*shlex.split(line), **options)


def ask(daemon, line, **options):
    return daemon.json(*shlex.split(line), **options)


def first_limit(daemon, subject):
    return ask(daemon, f"usage {subject}")["limits"][0]


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


# --- The line ---


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stauts", 'did you mean "status"'),
        ("usage user. 42", 'did you mean "user"'),
        ("usage", "needs TIER"),
        ("set ip --rate 1/s --brust 2", "did you mean --burst"),
        ("set ip --burst 2 --rate 1/s", "must follow"),
        ("set user 42 --plan --json", "--plan needs a value"),
        ("set user 42 --plan pro --rate 1/s", "not both"),
        ("check --user a --user b", "--user is given twice"),
        ("check --requests 0", "above zero"),
        ("check --requests -1", "--requests"),
        ("check --token -", "standard input has no token"),
        ("consume --user 42", "needs --input-tokens"),
        ("consume --cost '5 tokens'", "must be dollars"),
        ("price m", "--input-tokens"),
        ("topup user 42", "needs AMOUNT"),
        ("block ip 192.0.2.1 --for 0", "above zero"),
        ("cooldown openai-1", "needs --for"),
        ("mode shadow", "--for 15m"),
        ("report --json --csv", "not both"),
        ("status", "is it running"),
    ],
)
def test_a_wrong_line_says_what_would_be_right(daemon, line, message):
    result = run(daemon, line, status=2, input="")
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    "line",
    ["{}", "usage {}", "usage token ci {}", "check {}", "check --tokn={}", "topup token 5 {}"],
)
def test_a_misplaced_token_is_not_repeated(daemon, line):
    assert SECRET not in run(daemon, line.format(SECRET), status=2).stderr


def test_the_manuals_cover_every_command_and_flag(daemon):
    names = re.findall(r"^  ([a-z]+)  ", run(daemon, "--help").stdout, re.MULTILINE)
    assert {"status", "check", "audit"} < set(names)
    helps = "".join(run(daemon, f"help {name}").stdout for name in names)
    for page in ("docs/commands.md", "docs/man/slotgate.1"):
        words = set(re.findall(r"[a-z-]+", (ROOT / page).read_text().replace("\\-", "-")))
        assert {*names, *re.findall(r"--[a-z-]+", helps)} - words == set()


def test_common_flags_work_anywhere(running):
    socket = running.socket
    del running.environment["SLOTGATE_SOCKET"]
    for line in (f"--json -s {socket} usage ip", f"usage --json ip --socket={socket}"):
        assert "keys" in json.loads(running.run("slotgate", *line.split()).stdout)
    assert ask(running, "status")["pid"] == running.process.pid


def test_output_that_cannot_be_written_is_an_error(daemon):
    with open("/dev/full", "w") as full:
        assert "cannot write" in run(daemon, "--help", status=2, stdout=full).stderr


# --- The calls ---


def test_check_admits_then_refuses_even_with_the_daemon_down(running):
    assert ask(running, "check --ip 192.0.2.1")["remaining"] == 1
    running.stop()
    assert "admitted" in run(running, "check --ip 192.0.2.1").stdout
    refusal = ask(running, "check --ip 192.0.2.1", status=1)
    assert (refusal["allowed"], refusal["reason"], refusal["tier"]) == (False, "rate", "ip")
    assert 1700 < refusal["retry_after"] <= 1800
    head, body = run(running, "check --ip 192.0.2.1 --http", status=1).stdout.split("\n\n")
    assert head.startswith("HTTP/1.1 429\n")
    assert "X-RateLimit-Limit: 2\n" in head
    assert json.loads(body)["error"]["code"] == "rate_limit_exceeded"
    run(running, "check --ip nonsense", status=2)


def test_consume_books_an_id_once(running):
    line = "consume --user 42 --model m --input-tokens 1.5K --output-tokens 500 --id r1"
    assert [ask(running, line)["repeated"] for _ in range(2)] == [False, True]
    run(running, line.replace("500", "501"), status=2)
    limit = first_limit(running, "user 42")
    expected = {"kind": "quota", "unit": "tokens", "limit": 100_000, "used": 2000, "held": 0}
    assert expected.items() < limit.items()
    assert re.search(r"100,000 tokens/month +2,000 +98,000", run(running, "usage user 42").stdout)
    assert run(running, "price m --input-tokens 1500 --output-tokens 500").stdout == "$0.0025\n"


def test_a_worker_consumes_across_a_restart_and_a_fork(running):
    worker = running.worker()
    usage = {"input_tokens": 10}
    assert worker.consume(user="42", usage=usage)
    running.restart()
    assert worker.consume(user="42", usage=usage)
    assert worker.fork().consume(user="42", usage=usage)
    running.stop()
    assert worker.consume(user="42", usage=usage).result == "no_daemon"
    running.start()
    assert first_limit(running, "user 42")["used"] == 30


def test_a_token_goes_by_name_hash_text_or_standard_input(running):
    prefix = hashlib.sha256(SECRET.encode()).hexdigest()[:12]
    output = ""
    for token in ("ci", prefix, SECRET, "-"):
        line = f"consume --token {token} --input-tokens 1"
        output += run(running, line, input=f"\ufeff{SECRET}\r\n").stdout
        output += run(running, f"usage token {token}", input=SECRET).stdout
    assert first_limit(running, "token ci")["used"] == 4
    assert ask(running, "check --token -", input=SECRET)["limit"] == 1_000_000
    assert ask(running, "check --token ci")["limit"] == 1_000_000
    assert f"ci ({prefix})" in output
    assert SECRET not in output


# --- Changes ---


def test_set_takes_a_list_of_limits_and_unset_undoes_it(running):
    run(running, "set token ci --rate 100/min --burst 200 --quota '5 USD/day' --limit-name daily")
    rate, quota = ask(running, "usage token ci")["limits"]
    assert (rate["amount"], rate["limit"], quota["limit"]) == (100, 200, "5.00")
    assert quota["name"] == "daily"
    assert "100/min" in run(running, "overrides token").stdout
    run(running, "set token ci --unlimited")
    assert "No limits" in run(running, "usage token ci").stdout
    run(running, "unset token ci --limits")
    assert first_limit(running, "token ci")["limit"] == 1_000_000


def test_every_flag_of_a_limit_is_a_setting(running):
    run(
        running,
        "set user 42 --quota '9 tokens/day' --model 'gpt-*' --each-model --from 2026-01-31 "
        "--timezone Asia/Tokyo --when-spent overage --overage-multiplier 1.5 --overage-ceiling 5 "
        "--reserve 10% --window 5/s --shadow --concurrent 3",
    )
    quota, window, _ = ask(running, "overrides")["overrides"][0]["limits"]
    assert all(text in quota for text in ("gpt-*", "Asia/Tokyo", "overage_ceiling", "10%"))
    assert "shadow" in window


def test_block_cooldown_and_mode(running):
    run(running, "block ip 192.0.2.0/24 --for 1h --reason scraping")
    assert ask(running, "check --ip 192.0.2.7", status=1)["reason"] == "blocked"
    run(running, "unblock ip 192.0.2.0/24")
    run(running, "check --ip 192.0.2.7 --requests 2")
    run(running, "mode shadow --for 15m")
    assert run(running, "mode").stdout.startswith("shadow until")
    assert ask(running, "check --ip 192.0.2.7")["shadowed"] == "rate"
    run(running, "mode enforce")
    run(running, "check --ip 192.0.2.7", status=1)
    run(running, "cooldown openai-1 --for 30s")
    assert ask(running, "check --channel openai-1", status=1)["reason"] == "cooldown"
    run(running, "cooldown channel openai-1 --for 0")
    run(running, "check --channel openai-1")


def test_quota_changes_reach_the_audit_trail(running):
    run(running, "consume --user 42 --input-tokens 100K")
    run(running, "check --user 42", status=1)
    for _ in range(2):
        run(running, "topup user 42 50K tokens --reason goodwill --id t1")
    assert first_limit(running, "user 42")["remaining"] == 50_000
    run(running, "reset user 42")
    assert first_limit(running, "user 42")["used"] == 0
    run(running, "set user 42 --plan pro")
    run(running, "credit user 42 '$20'")
    assert ask(running, "usage user 42")["credit"][0]["remaining"] == "20.00"
    changes = rows_of(run(running, "audit user 42 --csv").stdout)
    assert [change["action"] for change in changes] == ["topup", "reset", "set", "credit"]
    assert changes[0]["reason"] == "goodwill"


# --- The books ---


def test_report_and_export_agree(running):
    running.worker().consume(user="u{n}", model="m", usage={"input_tokens": 1000}, repeat=5)
    (total,) = ask(running, "report")["rows"]
    assert (total["input_tokens"], total["cost"]) == (5000, "0.005")
    assert len(rows_of(run(running, "report user --per day --csv").stdout)) == 5
    first = ask(running, "export --most 2")
    rest = rows_of(run(running, f"export --after {first['after']}").stdout)
    assert [item["user"] for item in first["items"] + rest] == [f"u{n}" for n in range(5)]
    run(running, "forget user u0")
    assert "u0" not in run(running, "report --by user").stdout


def test_long_answers_come_whole(running):
    usage = {"input_tokens": 1}
    assert running.worker().acquire(user="u{n}", then="settle", usage=usage, repeat=2100)
    eventually(lambda: ask(running, "status")["leases_unbooked"] == 0)
    users = sorted(f"u{n}" for n in range(2100))
    assert sorted(row["key"] for row in ask(running, "report --by user")["rows"]) == users
    assert sorted(item["user"] for item in ask(running, "export")["items"]) == users
    assert len(rows_of(run(running, "export --most 2050").stdout)) == 2050


def test_users_text_stays_text(running):
    names = [b"=1+1", b"a\x1b[2J\nb", b"bad\xff", "\u4e2d\u6587\u202e".encode(), b'q",x']
    for name in names:
        assert running.worker().consume(user=name, usage={"input_tokens": 1})
    keys = {row["key"] for row in ask(running, "report --by user")["rows"]}
    assert keys == {"=1+1", "a\x1b[2J\nb", "bad\\xff", "\u4e2d\u6587\u202e", 'q",x'}
    cells = {row["key"] for row in rows_of(run(running, "report --by user --csv").stdout)}
    assert cells == keys - {"=1+1"} | {"'=1+1"}
    lines = run(running, "report --by user").stdout.splitlines()
    assert all(line.isprintable() for line in lines)
    assert len(lines) == 1 + len(names)
    assert len({len(line.replace("\u4e2d\u6587", "wide")) for line in lines}) == 1


def test_a_long_list_is_printed_whole_without_being_held_as_values(daemon):
    daemon.start('user = { limits = ( { quota = "100/month"; }, { quota = "$1/month"; } ); };')
    assert daemon.command("usage", "user", "--json").stdout == '{\n  "keys": []\n}\n'
    daemon.worker().check(user="a]{n}", repeat=5000)

    def with_24_mib():  # as values, these rows take about 40
        resource.setrlimit(resource.RLIMIT_DATA, (24 << 20, 24 << 20))

    capped = {} if sanitizer() else {"preexec_fn": with_24_mib}
    text = daemon.command("usage", "user", "--json", **capped).stdout
    assert {key["key"] for key in json.loads(text)["keys"]} == {f"a]{n}" for n in range(5000)}
    assert text == json.dumps(json.loads(text), indent=2) + "\n"
    assert len(daemon.command("usage", "user", **capped).stdout.splitlines()) == 1 + 2 * 5000
