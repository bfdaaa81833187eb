"""Alerts reach a real webhook receiver and a real SMTP server, also when those fail."""

import hmac
import sqlite3
import threading
import time
from contextlib import ExitStack, closing

import pytest
from harness import eventually
from harness.receivers import MailServer, Webhook, make_certificate

pytestmark = [pytest.mark.usefixtures("small_room"), pytest.mark.filterwarnings("ignore:Session")]

QUOTAS = 'user = { limits = ( { quota = "100 tokens"; }, { quota = "10"; } ); };'


@pytest.fixture
def make(daemon):
    """Makes receivers, which stop with the test."""
    daemon.environment["no_proxy"] = "*"
    with ExitStack() as stack:

        def make_receiver(kind):
            receiver = kind()
            stack.callback(receiver.stop)
            return receiver

        yield make_receiver


def config(rules, mail=None, smtp="", notify=""):
    server = f'smtp = {{ url = "{mail.url}"; from = "gate@example.com"; {smtp} }};' if mail else ""
    return f"{QUOTAS}\nalerts = ( {rules} );\nnotify = {{ {server} {notify} }};\n"


def spend(daemon, tokens, user="ann", *words):
    daemon.command("consume", "--user", user, "--input-tokens", tokens, *words)


def count(daemon, name, way):
    return daemon.metrics()[f'slotgate_alert_{name}{{way="{way}"}}']


def is_signed(post, secret):
    covered = post.headers["Slotgate-Timestamp"].encode() + b"." + post.body
    digest = hmac.new(secret, covered, "sha256").hexdigest()
    return post.headers["Slotgate-Signature"] == f"sha256={digest}"


def test_each_receiver_gets_its_threshold_signed_and_within_a_second(daemon, make):
    hook, other, mail = make(Webhook).start(), make(Webhook).start(), make(MailServer).start()
    rules = f"""{{ at = "80%"; email = [ "ops@example.com" ]; }},
        {{ at = "90%"; webhook = "{hook.url}"; secret = "s3"; }},
        {{ on = "threshold"; tiers = "user"; webhook = "{other.url}"; }},
        {{ at = "50%"; tiers = "channel"; email = "finance@example.com"; }}"""
    daemon.start(config(rules, mail))
    worker = daemon.worker()
    began = time.monotonic()
    assert worker.check(user="ann", requests=9)
    (post,), (letter,) = hook.wait_for(1), mail.wait_for(1)
    assert max(post.at, letter.at) - began < 1

    assert is_signed(post, b"s3") and post.headers["Slotgate-Id"] == post.alert["id"]
    assert abs(int(post.headers["Slotgate-Timestamp"]) - time.time()) < 60
    assert post.alert in daemon.json("alerts")["alerts"]
    assert post.alert["summary"] == "user ann has reached 90% of its quota of 10"
    assert letter.subject == "[Slotgate] user ann has reached 80% of its quota of 10"
    own_secret = daemon.state_dir / "webhook-secret"
    assert all(is_signed(each, own_secret.read_bytes()) for each in other.wait_for(2))
    assert own_secret.stat().st_mode & 0o777 == 0o600
    assert (len(hook.received), [each.to for each in mail.received]) == (1, ["ops@example.com"])


def test_a_receiver_that_is_down_gets_everything_once_back_after_a_crash(daemon, make):
    down, mail, up = make(Webhook), make(MailServer), make(Webhook).start()
    rules = f"""{{ at = "80%"; webhook = "{down.url}"; email = "ops@example.com"; }},
        {{ at = "80%"; webhook = "{up.url}"; }}"""
    daemon.start(config(rules, mail))
    for user in "abc":
        spend(daemon, 80, user)
    ids = [post.alert["id"] for post in up.wait_for(3)]
    eventually(lambda: count(daemon, "deliveries_waiting", "webhook") == 3)
    daemon.command("consume", "--user", "z", "--input-tokens", 1)  # a commit after the deliveries
    daemon.kill()
    daemon.start()
    eventually(lambda: count(daemon, "delivery_failures_total", "email"))
    down.start(), mail.start()
    assert [post.alert["id"] for post in down.wait_for(3)] == ids
    assert [each.headers["Message-ID"][1:37] for each in mail.wait_for(3)] == ids
    eventually(lambda: count(daemon, "deliveries_waiting", "webhook") == 0)
    assert len(up.received) == 3 and "path-secret" not in daemon.log


def test_slow_and_fussy_receivers_delay_nothing_else(daemon, make):
    slow, fussy, mail = make(Webhook).start(), make(Webhook).start(), make(MailServer).start()
    over = threading.Event()
    slow.answer = lambda alert: over.wait(20) and (200, {})
    fussy.answer = lambda alert: (422 if alert["key"] == "a" else 200, {})
    mail.delay_seconds = 20
    rules = f"""{{ at = "80%"; webhook = "{slow.url}"; email = "ops@example.com"; }},
        {{ at = "80%"; webhook = "{fussy.url}"; }}"""
    daemon.start(config(rules, mail))
    spend(daemon, 80, "a")
    slow.wait_for(1), mail.wait_for(1)
    began = time.monotonic()
    spend(daemon, 80, "b")
    (post,) = eventually(lambda: [each for each in fussy.received if each.alert["key"] == "b"])
    assert post.at - began < 1
    assert len({each.alert["id"] for each in fussy.wait_for(3)}) == 2
    daemon.stop()
    assert time.monotonic() - began < 8, "a slow receiver held up the daemon's exit"
    over.set()


@pytest.mark.parametrize("status", [307, 401, 500, 422])
def test_a_reload_tries_a_failing_webhook_at_once_and_in_order(daemon, make, status):
    hook, elsewhere = make(Webhook).start(), make(Webhook).start()
    hook.answer = lambda alert: (status, {"Location": elsewhere.url})
    daemon.start(config(f'{{ at = "80%"; webhook = "{hook.url}"; }}'))
    for user in "abc":
        spend(daemon, 80, user)
    eventually(lambda: count(daemon, "deliveries_waiting", "webhook") == 3)
    tried = {post.alert["key"] for post in hook.wait_for(3 if status == 422 else 1)}
    assert tried == set("abc" if status == 422 else "a")
    taken = []
    hook.answer = lambda alert: taken.append(alert["key"]) or (200, {})
    daemon.command("reload")
    eventually(lambda: len(taken) == 3)
    assert taken == list("abc") and not elsewhere.received


def test_an_operators_mail_outlasts_a_relay_that_refuses_it(daemon, make):
    mail = make(MailServer).start()
    mail.refusals = {"ops@example.com": "554 relay access denied"}
    daemon.start(config('{ at = "80%"; email = "ops@example.com"; }', mail))
    spend(daemon, 80)
    eventually(lambda: "RCPT failed: 554" in daemon.log)
    mail.refusals = {}
    daemon.command("reload")
    assert "user ann" in mail.wait_for(1)[0].subject


def copy_last_delivery(daemon, total):
    """Stops the daemon, and fills its queue."""
    daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "ledger.db")) as books, books:
        rows = books.execute("SELECT * FROM alert_deliveries ORDER BY number").fetchall()
        copies = [(rows[-1][0] + 1 + more, *rows[-1][1:]) for more in range(total - len(rows))]
        books.executemany("INSERT INTO alert_deliveries VALUES (?, ?, ?, ?, ?, ?, ?)", copies)


def test_a_crowded_queue_puts_users_off_and_keeps_the_global_alert(daemon, make):
    hook, turns = make(Webhook), threading.Semaphore(1)
    hook.answer = lambda alert: turns.acquire(timeout=10) and (200, {})
    rules = f'{{ at = "80%"; webhook = "{hook.url}"; }}, {{ at = "90%"; webhook = "{hook.url}"; }}'
    daemon.start(config(rules) + 'global = { limits = ( { quota = "1000 tokens"; } ); };')
    daemon.command("consume", "--input-tokens", 800)
    spend(daemon, 80, "ann")
    eventually(lambda: count(daemon, "deliveries_waiting", "webhook") == 2)
    copy_last_delivery(daemon, 5005)
    hook.start()
    daemon.start()
    assert [post.alert["tier"] for post in hook.wait_for(2)] == ["global", "user"]
    spend(daemon, 80, "bob")
    eventually(lambda: count(daemon, "deliveries_waiting", "webhook") == 5000)
    turns.release()
    assert hook.wait_for(3)[2].alert["summary"].startswith("All traffic has reached 90%")
    assert "user bob" not in daemon.log
    daemon.command("forget", "user", "ann")
    turns.release(10)
    eventually(lambda: hook.received[-1].alert["key"] == "bob")
    assert count(daemon, "deliveries_dropped_total", "webhook") == 5


def test_the_queue_is_bounded_and_ages_out(daemon, make):
    rules = f'{{ at = "80%"; webhook = "{make(Webhook).url}"; }}'
    daemon.start(config(rules), clock="2027-03-10T12:00:00Z")
    spend(daemon, 80)
    eventually(lambda: count(daemon, "deliveries_waiting", "webhook") == 1)
    copy_last_delivery(daemon, 5010)
    daemon.start()
    assert count(daemon, "deliveries_waiting", "webhook") == 5000
    daemon.clock.advance(86400 + 10)
    eventually(lambda: count(daemon, "deliveries_dropped_total", "webhook") == 5010)
    assert count(daemon, "deliveries_waiting", "webhook") == 0


def test_mail_needs_tls_a_trusted_certificate_and_the_right_login(daemon, make):
    certificate = make_certificate(daemon.folder)
    plain = make(MailServer).start()
    secure = make(MailServer).start(certificate, ("gate", "right-password"))
    trusted = f'ca_file = "{certificate}";'

    def attempt(server, password, more=""):
        smtp = f'tls = true; user = "gate"; password = "{password}"; {more}'
        return config('{ email = "ops@example.com"; }', server, smtp)

    daemon.start(attempt(plain, "right-password"))
    daemon.command("test-alert")
    eventually(lambda: "STARTTLS not supported" in daemon.log)
    daemon.reload(attempt(secure, "right-password"))
    eventually(lambda: "certificate" in daemon.log)
    daemon.reload(attempt(secure, "wrong-password", trusted))
    eventually(lambda: "Login denied" in daemon.log)
    assert not plain.received and not secure.received
    daemon.reload(attempt(secure, "right-password", trusted))
    (letter,) = secure.wait_for(1)
    assert letter.secure and letter.subject == "[Slotgate] This is a test alert"
    assert "-password" not in daemon.log


def test_a_contact_hears_only_of_its_own_quotas(daemon, make):
    mail = make(MailServer).start()
    mail.refusals = {"gone@example.com": "550 no such user", "grey@example.com": "450 later"}
    daemon.start(
        f"""global = {{ limits = ( {{ quota = "$7.77/month"; }} ); }};
        user = {{ limits = ( {{ quota = "$10/month"; }}, {{ quota = "$1/day"; shadow = true; }} );
                 keys = ( {{ key = "ann"; contact = "ann@example.com"; }} ); }};
        alerts = ( {{ at = "80%"; }} );
        notify = {{ smtp = {{ url = "{mail.url}"; }}; contacts = "threshold";
                   link = "https://console.example.com/";
                   contact_link = "https://example.com/{{tier}}/{{key}}"; }};""",
        clock="2027-03-09T00:00:00Z",
    )
    for user in ("gone", "grey", "bob"):
        daemon.command("set", "user", user, "--contact", f"{user}@example.com")
    daemon.command("set", "user", "bob", "--contact", "a@b\r\nRCPT TO:<c@d>", status=2)
    daemon.restart()
    for user, cost in {"gone": 9, "grey": 9, "ann": 8, "bob": 9.5}.items():
        daemon.command("consume", "--user", user, "--cost", cost)
    ann, bob = mail.wait_for(2)
    lines = ann.text.splitlines()
    assert (ann.to, bob.to) == ("ann@example.com", "bob@example.com")
    assert lines[:5] == [
        "user ann has reached 80% of its quota of $10.00/month.",
        "",
        "Limit:      $10.00",
        "Used:       $8.00",
        "Remaining:  $2.00",
    ]
    assert lines[5] == "Time left:  not known yet"
    assert lines[6] == "Next reset: 2027-04-01T00:00:00Z"
    assert lines[-1] == "https://example.com/user/ann" and "slotgate" not in ann.text
    del mail.refusals["grey@example.com"]
    assert mail.wait_for(3)[2].to == "grey@example.com"
    eventually(lambda: count(daemon, "deliveries_waiting", "contact") == 0)
    assert count(daemon, "deliveries_dropped_total", "contact") == 1 and len(mail.received) == 3


NAMES = {
    b"<script>alert(1)</script>": "<script>alert(1)</script>",
    b"=1+1": "=1+1",
    b"a\r\nBcc: x@example.com\r\n.\r\n": r"a\x0d\x0aBcc: x@example.com\x0d\x0a.\x0d\x0a",
    b"=?UTF-8?B?aGk=?=": "=?UTF-8?B?aGk=?=",
    "客户".encode() * 20 + b"\xff": "客户" * 20 + r"\xff",
}


def test_names_stay_text_and_a_token_stays_secret(daemon, make):
    hook, mail, canary = make(Webhook).start(), make(MailServer).start(), "sk-canary-0123456789"
    rules = f'{{ at = "80%"; webhook = "{hook.url}"; email = "ops@example.com"; }}'
    notify = 'link = "https://example.com/?key={key}";'
    daemon.start(config(rules, mail, notify=notify) + QUOTAS.replace("user", "token"))
    for name in NAMES:
        spend(daemon, 80, name)
    daemon.command("consume", "--token", canary, "--input-tokens", 80)
    daemon.command("test-alert", "token", canary)
    letters, posts = mail.wait_for(len(NAMES) + 2), hook.wait_for(len(NAMES) + 2)

    for shown, letter in zip(NAMES.values(), letters, strict=False):
        summary = f"user {shown} has reached 80% of its quota of 100 tokens"
        assert letter.subject == f"[Slotgate] {summary}" and letter.text.startswith(summary)
        assert "Bcc" not in letter.headers and letter.raw.isascii()
        assert letter.headers.get_body().get_content_type() == "text/plain"
        assert f"(threshold): {summary}\n" in daemon.log
    assert (
        posts[0].alert["link"] == "https://example.com/?key=%3Cscript%3Ealert%281%29%3C%2Fscript%3E"
    )
    listed = daemon.json("alerts")["alerts"]
    assert all(post.alert in listed for post in posts)
    files = [path.read_bytes() for path in daemon.state_dir.iterdir()]
    assert canary not in str([[each.text for each in letters], letters, listed, files, daemon.log])


def test_tiers_takes_an_extra_tiers_name_and_ip_hears_of_attacks(daemon, make):
    hook, limits = make(Webhook).start(), 'limits = ( { quota = "10"; } );'
    device, org = (f'{{ name = "{name}"; {limits} }}' for name in ("device", "org"))
    daemon.start(f"tiers = ( {device}, {org} );")
    rule = f'on = [ "threshold", "attack" ]; tiers = [ "ip", "org" ]; webhook = "{hook.url}";'
    rest = f'tiers = ( {org}, {device} ); abuse = {{ attack = {{ after = "5/min"; }}; }};'
    refused = daemon.reload(f"alerts = ( {{ {rule} }} ); {rest}", status=2)
    assert 'no threshold is set for it to hear of; add at = "80%"' in refused.stderr
    daemon.reload(f'alerts = ( {{ {rule} }}, {{ at = "80%"; }} ); {rest}')
    worker = daemon.worker()
    worker.check(extras={"device": "ab12"}, requests=9)
    eventually(lambda: "device ab12 has reached" in daemon.log)
    worker.check(extras={"org": "acme"}, ip="192.0.2.1", repeat=9)
    heard = {(post.alert["kind"], post.alert["tier"] or "") for post in hook.wait_for(2)}
    assert heard == {("threshold", "org"), ("attack", "")}
