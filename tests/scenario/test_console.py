"""The console in a real browser, against the real daemon."""

import pytest
from harness.browser import open_console

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_room")]

SECRET = "correct-horse-battery-staple"
CONFIG = """
plans = ( { name = "pro"; limits = (); } );
global = { limits = ( { rate = "1000/day"; burst = 900; name = "a\\"; b"; } ); };
ip = { deny = [ "192.0.2.0/24" ]; limits = ( { rate = "1/day"; } ); };
token = { keys = ( { key = "sk-canary-0123456789"; name = "ci"; } ); };
user = { limits = ( { quota = "10/day"; }, { quota = "1K tokens/month"; } ); };
alerts = ( { at = "80%"; } );
prices = { models = ( { name = "house"; input = "$1/1K"; output = "$1/1K"; } ); };
"""
MARKUP = "<script>document.title='run'</script><img src=x>"


@pytest.fixture
def console(daemon):
    daemon.settings["http"] = f'{{ listen = "{daemon.port}"; admin_secret = "{SECRET}"; }}'
    daemon.start(CONFIG)
    with open_console(daemon.port) as console:
        console.submit(secret="wrong", caller="Zoë", closes=False)
        console.sees("dialog", "not the admin secret")
        console.find("[name=secret]").clear()
        console.submit(secret=SECRET)
        console.sees("#link", "Enforcing")
        yield console
        assert console.faults() == []


def open_key(console, tier, key):
    console.type("/")
    console.submit(key=key, tier=tier)
    console.sees("h1", tier)


def test_it_shows_live_data_and_keys_stay_text(daemon, console):
    worker = daemon.worker()
    shown = [MARKUP, "=1+1", "two\\x0alines"]
    for user in (MARKUP, "=1+1", "two\nlines"):
        worker.check(user=user, repeat=200)
        assert worker.consume(user=user, model="house", usage={"input_tokens": 900})
    console.sees("Hottest users", *shown)
    console.sees("Quotas nearest their limit", *shown, "spent")
    console.sees("Refusals", "user quota", "570")
    console.sees("Recent alerts", *shown[2:])
    console.find(".chart polyline.bad")
    console.type("3")
    console.sees("Refusals and blocks", *shown, "11/10")
    console.type("2")
    console.sees("Shares", "house", "100%", "$2.70")
    console.click("User")
    console.sees("Shares", *shown, "33%")
    console.sees(".legend", *shown)

    console.click("two\\x0alines")
    console.click("Block")
    console.submit(reason=MARKUP)
    assert worker.check(user="two\nlines").result == "blocked"
    console.sees("Changes in the last 7 days", MARKUP, "Zoë by api@127.0.0.1")
    assert console.driver.title == "Slotgate"
    assert not console.driver.find_elements("css selector", "main script, main img")

    daemon.stop()
    console.sees("#banners", "unreachable")
    daemon.start()
    console.sees("#link", "Enforcing")


def test_edits_take_effect(daemon, console):
    worker = daemon.worker()

    def admitted(tries=20, **keys):
        return worker.check(**keys, repeat=tries).results.get("ok", 0)

    assert admitted(user="ann") == 10
    open_key(console, "user", "ann")
    console.click("Top up")
    console.submit(amount="3")
    assert admitted(user="ann") == 3
    console.click("Reset")
    console.submit()
    assert admitted(user="ann") == 13
    console.type("s")
    console.submit()
    console.sees("#banners", "Shadow mode")
    assert admitted(user="ann") == 20
    console.click("Enforce again…")
    console.submit()
    assert admitted(user="ann") == 0
    console.click("Edit limits")
    console.submit(plan="pro")
    assert admitted(user="ann") == 20
    console.click("Revert")
    console.submit()
    assert admitted(user="ann") == 0

    open_key(console, "token", "sk-canary-0123456789")
    console.sees("h1", "ci")
    assert "canary" not in console.driver.current_url + console.driver.page_source

    console.type("4")
    console.click("Allow an IP")
    console.submit(key="10.0.0.0/8")
    assert admitted(ip="10.0.0.1") == 20
    console.click("Block an IP")
    console.submit(key="10.0.0.0/24")
    assert admitted(ip="10.0.0.1") == 0
    console.sees("Blocked IPs", "10.0.0.0/24")
    console.click("Remove")
    console.submit()
    assert admitted(ip="10.0.0.1") == 20

    console.click("Edit")
    console.click("Add a limit")
    amount = console.find(".limit:last-child input")
    amount.send_keys("2/fortnight")
    console.submit(closes=False)
    console.sees("dialog .fault", "fortnight")
    amount.clear()
    amount.send_keys("2/hour")
    console.submit()
    assert admitted() == 2
    kept = daemon.json("usage", "global")["limits"][0]
    assert (kept["limit"], kept["name"]) == (900, 'a"; b')


def test_it_offers_and_stores_only_real_changes(daemon, console):
    open_key(console, "user", "ann")
    console.click("Edit limits")
    console.submit()
    console.sees("#toast", "Nothing has changed")
    assert daemon.json("overrides")["overrides"] == []

    open_key(console, "ip", "192.0.2.1")
    console.sees(".about", "denied in the config")
    assert "Unblock" not in console.find(".subject").text

    open_key(console, "token", "sk-unseen")
    console.click("Block")
    console.submit()
    assert daemon.worker().check(token="sk-unseen").result == "blocked"
