"""PHP-FPM behind nginx: how requests end, both middlewares, and the example gateway."""

import json
import subprocess
import sys
import time
from contextlib import closing

import pytest
from harness import ROOT, eventually
from harness.php import SCRIPTS, TWO_CREDENTIALS, fpm_site, standing

BUDGET = 'user = { limits = ( { concurrent = 1; }, { quota = "1000 tokens/month"; } ); };'
FRAMEWORK_EXTENSIONS = ("mbstring", "ctype")
middlewares = pytest.mark.parametrize("path", ["/psr15", "/laravel"])


def books(daemon, user):
    """The user's booked tokens, and how many of them are marked as estimated."""
    rows = daemon.json("report", "--by", "user")["rows"]
    own = [row for row in rows if row["key"] == user]
    return (
        sum(row["input_tokens"] + row["output_tokens"] for row in own),
        sum(row["estimated_tokens"] for row in own),
    )


def assert_ended(daemon, user, tokens, estimated=True):
    """The seat is back within a second."""
    eventually(lambda: standing(daemon, user) == (0, tokens, 0), seconds=1)
    eventually(lambda: books(daemon, user) == (tokens, tokens * estimated))


def start_stream(site, *request):
    """Returns once the body has begun. Closing the result hangs up."""
    reply = site.send(*request, {"Connection": "close", "x-api-key": "sk-ann"}).getresponse()
    assert reply.status == 200 and reply.readline()
    return reply


# --- The extension ---


def test_a_worker_attaches_once(daemon):
    daemon.start(BUDGET)
    with fpm_site(daemon, SCRIPTS / "endings.php", workers=1) as site:
        assert site.fetch().status == 200
        daemon.kill()
        daemon.remove_segment()
        assert site.fetch().status == 200


def test_an_error_cancels_a_lease_unless_it_was_updated(daemon):
    daemon.start(BUDGET)
    with fpm_site(daemon, SCRIPTS / "endings.php", workers=1) as site:
        for end in ("exception", "fatal", "user-error", "memory"):
            assert site.fetch(f"/?end={end}&user={end}").status == 500
            assert site.fetch(f"/?end={end}&user={end}2&update").status == 500
            assert_ended(daemon, f"{end}2", 7)
            assert_ended(daemon, end, 0)
        assert site.fetch("/?end=time&user=time&update").status == 500
        assert_ended(daemon, "time", 7)
        assert site.fetch("/?end=return&user=next").status == 200
        assert_ended(daemon, "next", 100)
    assert "exited" not in (daemon.folder / "fpm.log").read_text().partition("Terminating")[0]


def test_a_hang_up_and_a_reload_abandon_a_lease(daemon):
    daemon.start(BUDGET)
    with fpm_site(daemon, SCRIPTS / "endings.php") as site:
        with start_stream(site, "/?end=stream&user=gone", None):
            assert standing(daemon, "gone") == (1, 0, 100)
        assert_ended(daemon, "gone", 100)
        with start_stream(site, "/?end=stream&user=reloaded&update", None):
            site.reload()
            assert_ended(daemon, "reloaded", 7)
        assert site.fetch().status == 200


def test_a_terminated_worker_abandons_its_lease(daemon):
    daemon.start(BUDGET)
    with fpm_site(daemon, SCRIPTS / "endings.php", settings="request_terminate_timeout=1") as site:
        with start_stream(site, "/?end=stream&user=ann", None):
            eventually(lambda: "execution timed out" in (daemon.folder / "fpm.log").read_text())
            assert_ended(daemon, "ann", 100)


# --- The middleware ---


@pytest.fixture
def application(daemon):
    log = daemon.folder / "php.log"
    log.touch()
    settings = f"php_admin_value[error_log] = {log}"
    with fpm_site(daemon, SCRIPTS / "application.php", 2, settings, FRAMEWORK_EXTENSIONS) as site:
        site.log = log
        yield site
    assert "left a lease open" not in log.read_text() and "PHP " not in log.read_text()


@middlewares
def test_admitting_and_refusing(daemon, application, path):
    daemon.start(
        f"""{BUDGET} token = {{ limits = ( {{ rate = "2/day"; }} ); }};
        plans = ( {{ name = "paid"; limits = ( {{ quota = "$1"; }} ); }} );"""
    )
    first = application.fetch(f"{path}?settle", headers={"Authorization": "bearer k"})
    assert (first.status, first.text, first.headers["X-Quota-Used"]) == (200, "model house", "100")
    assert_ended(daemon, "k", 9, estimated=False)
    assert application.fetch(f"{path}?user=idle", headers={"x-api-key": "k"}).status == 200
    assert_ended(daemon, "idle", 100)

    refused = application.fetch(path, headers={"x-api-key": "k"})
    assert (refused.status, refused.headers["Content-Type"]) == (429, "application/json")
    assert json.loads(refused.text)["error"]["retry_after"] == int(refused.headers["Retry-After"])

    assert application.fetch(f"{path}?user=failed&throw").status == 500
    assert application.fetch(f"{path}?user=failed&status=502").status == 502
    assert application.fetch(f"{path}?user=failed&status=502&pieces=2").status == 502
    assert_ended(daemon, "failed", 0)
    assert application.fetch(f"{path}?user=x&plan=gold").status == 500
    assert application.fetch(f"{path}?user=x&plan=paid&model=a%0Ab&fail_open").status == 400
    [line] = application.log.read_text().splitlines()
    assert "answering 400" in line and "price" in line


@middlewares
def test_only_listed_proxies_are_believed(daemon, application, path):
    daemon.start('ip = { deny = [ "192.0.2.9" ]; };')

    def status(forwarded, query=""):
        return application.fetch(f"{path}?{query}", headers={"X-Forwarded-For": forwarded}).status

    assert status("192.0.2.9") == status("192.0.2.9", "trust=10.0.0.0/8") == 200
    assert status("192.0.2.9", "trust=127.0.0.1") == 403
    assert status("192.0.2.9, 192.0.2.1", "trust=127.0.0.1") == 200


@middlewares
def test_a_stream_holds_and_renews_its_lease(daemon, application, path):
    daemon.start(BUDGET)
    with start_stream(application, f"{path}?user=long&pieces=100&ttl=0.5&settle", None) as reply:
        time.sleep(1.1)
        assert standing(daemon, "long") == (1, 0, 100) and "X-Quota-Used" in reply.headers
        assert reply.read().endswith(b"model house")
    assert_ended(daemon, "long", 9, estimated=False)

    start_stream(application, f"{path}?user=gone&pieces=1000", None).close()
    assert_ended(daemon, "gone", 100)
    for user, query, tokens in [("a", "pieces=2", 100), ("b", "pieces=2&throw", 100)]:
        application.fetch(f"{path}?user={user}&{query}")
        assert_ended(daemon, user, tokens)
    application.fetch(f"{path}?user=c&pieces=0&throw")
    assert_ended(daemon, "c", 0)


@middlewares
def test_output_is_never_free(daemon, application, path):
    daemon.start(BUDGET)
    for user, query in enumerate(["throw", "pieces=0&throw", "fatal", "pieces=0&fatal"]):
        assert "the answer" in application.fetch(f"{path}?user={user}&echo&{query}").text
        assert_ended(daemon, str(user), 100)
    assert application.fetch(f"{path}?user=silent&fatal").status == 500
    assert_ended(daemon, "silent", 0)
    assert application.log.read_text().count("PHP ") == 3  # the fatal errors
    application.log.write_text("")


@middlewares
def test_two_credentials_and_an_exempt_request(daemon, application, path):
    daemon.start(BUDGET)
    # Before 1.23, nginx gives PHP only the last x-api-key; later ones join them.
    for headers in [*TWO_CREDENTIALS[:3], [("x-api-key", "sk-random, sk-ann")]]:
        assert application.status_with(path, *headers) == 400
    assert application.fetch(f"{path}?exempt").text == "unchecked"
    assert daemon.json("status")["admitted"] == 0


@middlewares
def test_with_no_segment(daemon, application, path):
    closed, opened = application.fetch(path), application.fetch(f"{path}?fail_open")
    assert (closed.status, json.loads(closed.text)["error"]["code"]) == (503, "service_unavailable")
    assert (opened.status, opened.text) == (200, "unchecked")
    first, second = application.log.read_text().splitlines()
    assert "answering 503" in first and "unchecked" in second and "slotgated" in first
    assert {application.fetch(path).status for _ in range(8)} == {503}
    assert application.log.read_text().count("answering 503") <= 2  # once for each worker
    daemon.start()
    assert application.fetch(path).text == "model house"


# --- The example ---


def test_the_example_gateway(daemon):
    examples = ROOT / "etc/examples"
    daemon.start(BUDGET)
    words = [sys.executable, examples / "mock_provider.py", "0"]
    provider = daemon.spawn(words, stdout=subprocess.PIPE, text=True).stdout.readline().strip()

    def chat(model="mock", **fields):
        messages = [{"role": "user", "content": "one two three"}]
        return "/v1/chat/completions", json.dumps({"model": model, "messages": messages, **fields})

    settings = f"env[PROVIDER_URL] = {provider}"
    with fpm_site(daemon, examples / "gateway.php", settings=settings) as site:

        def ask(request, key="sk-ann"):
            return site.fetch(*request, {"Authorization": f"Bearer {key}"})

        assert ask(chat(), "sk-guess").status == 401
        assert ask(chat(max_tokens=-1)).status == ask((chat()[0], '"{')).status == 400
        assert daemon.json("status")["admitted"] == 0

        assert ask(chat("mock-broken")).status == 502
        assert json.loads(ask(chat(max_tokens=7)).text)["usage"]["total_tokens"] == 10
        streamed = ask(chat(max_tokens=7, stream=True), "sk-ann-laptop").text
        assert streamed.endswith("data: [DONE]\n\n") and "usage" not in streamed
        assert_ended(daemon, "ann", 20, estimated=False)

        with closing(start_stream(site, *chat("mock-slow", stream=True))):
            assert ask(chat()).status == 429
        eventually(lambda: standing(daemon)[0] == 0, seconds=1)
        assert 0 < eventually(lambda: books(daemon, "ann")[1]) < 100

        daemon.command("consume", "--user", "ann", "--input-tokens", "1000")
        spent = ask(chat())
        assert (spent.status, spent.headers["x-should-retry"]) == (429, "false")
        assert json.loads(spent.text)["error"]["code"] == "insufficient_quota"
        assert site.fetch(*chat(), dict(TWO_CREDENTIALS[0])).status == 400
        assert ask(chat(), "sk-bob").status == 200
    assert "PHP " not in (daemon.folder / "nginx.log").read_text()
