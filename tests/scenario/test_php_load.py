"""Real servers under wrk admit exactly the limit: PHP-FPM alone, and beside Python's servers."""

import json
import subprocess
from collections import Counter
from contextlib import ExitStack
from urllib.parse import quote

from harness.php import SCRIPTS, fpm_site
from harness.python import gunicorn_site, uvicorn_site

LIMIT, REQUESTS = 400, 600
CONFIG = f'user = {{ limits = ( {{ rate = "{LIMIT}/365d"; }} ); }};'
PATH = "/?" + quote(json.dumps({"acquire": {"user": "shared"}}))

# wrk drops what is under way when its time is up, so it stops at a count of requests instead.
COUNT_STATUSES = f"""
sent, answered, statuses = 0, 0, {{}}
function delay()
    sent = sent + 1
    return sent <= {REQUESTS} and 0 or 60000
end
function response(status)
    answered, statuses[status] = answered + 1, (statuses[status] or 0) + 1
    if answered == {REQUESTS} then
        for each, count in pairs(statuses) do io.stderr:write(each, ":", count, " ") end
        io.stderr:write("\\n")
    end
end
"""


def statuses_under_wrk(daemon, sites):
    """What each site answered, with all under load at once."""
    script = daemon.folder / "count.lua"
    script.write_text(COUNT_STATUSES)
    command = ["wrk", "-t1", "-c8", "-d60s", "--timeout", "60s", "-s", script]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    runs = [daemon.spawn([*command, site.url + PATH], **pipes) for site in sites]
    counts = []
    for run in runs:
        pairs = (word.split(b":") for word in run.stderr.readline().split())
        counts.append(Counter({int(status): int(count) for status, count in pairs}))
        run.kill()
    return counts


def test_fpm_admits_exactly_the_limit(daemon):
    daemon.start(CONFIG)
    with fpm_site(daemon, SCRIPTS / "endings.php", workers=4) as site:
        assert statuses_under_wrk(daemon, [site]) == [{200: LIMIT, 429: REQUESTS - LIMIT}]


def test_fpm_gunicorn_and_uvicorn_share_one_limit(daemon):
    daemon.start(CONFIG)
    servers = [
        fpm_site(daemon, SCRIPTS / "endings.php"),
        gunicorn_site(daemon),
        gunicorn_site(daemon, preload=True),
        uvicorn_site(daemon, 2),
    ]
    with ExitStack() as stack:
        sites = [stack.enter_context(server) for server in servers]
        assert [site.fetch(PATH).status for site in sites] == [200] * len(sites)
        counts = statuses_under_wrk(daemon, sites)
    left = LIMIT - len(sites)
    assert sum(counts, Counter()) == {200: left, 429: REQUESTS * len(sites) - left}, counts
