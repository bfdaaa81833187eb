"""The HTTP check endpoint: alone, and behind real nginx and Caddy with the recipes in etc/."""

import json
import shutil
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BUILD, ROOT, eventually, free_port
from harness.php import TWO_CREDENTIALS, Site, listens

pytestmark = pytest.mark.usefixtures("small_room")

LIMITS = """
plans = ( { name = "gold"; limits = (); } );
ip = { limits = ( { rate = "50/day"; } ); deny = [ "192.0.2.9" ]; };
token = { limits = ( { rate = "3/day"; }, { quota = "1K tokens/day"; } ); };
tiers = ( { name = "my_org"; limits = ( { rate = "1/day"; } ); } );
user = { limits = ( { rate = "1/day"; } ); };
"""
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; fastcgi_temp_path .; proxy_temp_path .;
    scgi_temp_path .; uwsgi_temp_path .;
    upstream slotgate { server unix:%(check)s; keepalive 16; keepalive_timeout 5s; }
    server {
        listen 127.0.0.1:%(port)d;
        include snippets/slotgate-server.conf;
        location / {
            include snippets/slotgate-check.conf;
            client_max_body_size 8m;
            proxy_pass http://127.0.0.1:%(application)d;
        }
        location /denied { include snippets/slotgate-check.conf; deny all; }
        location /moved { include snippets/slotgate-check.conf; try_files /none /v1/chat; }
    }
}
"""
CADDY = """
{
    admin off
    auto_https off
}
import %(root)s/etc/caddy/slotgate.caddy
http://127.0.0.1:%(port)d {
    bind 127.0.0.1
    route {
        import slotgate unix/%(check)s
        reverse_proxy 127.0.0.1:%(application)d
    }
}
"""


def endpoint(daemon, proxies='"127.0.0.1"'):
    port = free_port()
    daemon.start(LIMITS + f'http_check = {{ listen = "{port}"; trusted_proxies = [{proxies}]; }};')
    site = Site(port, None)
    return lambda path="/check", **headers: site.fetch(
        path, headers={name.replace("_", "-"): value for name, value in headers.items()}
    )


def used(daemon, tier, key):
    return daemon.json("usage", tier, key)["limits"][0]["used"]


def test_the_endpoint_decides_and_counts(daemon):
    check = endpoint(daemon)
    replies = [check(Authorization="Bearer sk-one"), *(check(x_api_key="sk-one") for _ in "abc")]
    assert [reply.status for reply in replies] == [200, 200, 200, 429]
    assert [reply.headers["X-RateLimit-Remaining"] for reply in replies] == ["2", "1", "0", "0"]
    assert json.loads(replies[3].text)["error"]["code"] == "rate_limit_exceeded"
    assert daemon.worker().check(token="sk-one").result == "rate"
    assert daemon.metrics()['slotgate_rejections_total{tier="token",reason="rate"}'] == 2
    assert daemon.get("/check").status == check("/metrics").status == 404


def test_a_listed_proxy_names_the_address_and_the_user(daemon):
    check = endpoint(daemon)
    assert check(X_Forwarded_For="192.0.2.9").status == 403
    assert check(X_Forwarded_For="192.0.2.9, 198.51.100.1").status == 200
    assert [check(X_Slotgate_User="ann").status for _ in "ab"] == [200, 429]
    assert check(X_Slotgate_User="ann", X_Slotgate_User_Plan="gold").status == 200
    assert check(X_Slotgate_User="ann", X_Slotgate_User_Plan="tin").status == 503
    assert '"tin"' in daemon.log
    assert check(x_api_key="k" * 5000).status == check(X_Slotgate_Tier_Planet="a").status == 400
    assert [check(X_Slotgate_Tier_My_Org="acme").status for _ in "ab"] == [200, 429]


def test_other_peers_and_the_query_name_nothing(daemon):
    check = endpoint(daemon, '"10.0.0.0/8"')
    for _ in range(4):
        reply = check("/check?user=ann&token=t", X_Forwarded_For="192.0.2.9", X_Slotgate_User="ann")
        assert reply.status == 200
    assert (used(daemon, "ip", "127.0.0.1"), used(daemon, "user", "ann")) == (4, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('listen = "9478";', "trusted_proxies is missing"),
        ('listen = "9478"; trusted_proxies = ["nginx"];', '"nginx" is not an address'),
        ('listen = "unix:/a"; trusted_proxies = [];', "only the socket's path"),
    ],
)
def test_bad_settings_are_explained(daemon, settings, message):
    daemon.configure(f"http_check = {{ {settings} }};")
    result = daemon.run("slotgated", "-c", daemon.config, "--check-config", status=1)
    assert message in result.stderr


class Application(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"got %d" % len(body))

    def log_message(self, *_):
        pass


@pytest.fixture
def application():
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Application) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(params=["nginx", "caddy"])
def site(request, daemon, application):
    folder, port = daemon.folder, free_port()
    values = {"root": ROOT, "port": port, "application": application, "check": folder / "check"}
    daemon.start(LIMITS + 'http_check = { listen = "./check"; trusted_proxies = "unix"; };')
    if request.param == "nginx":
        shutil.copytree(ROOT / "etc/nginx", folder / "snippets")
        (folder / "nginx.conf").write_text(NGINX % values)
        daemon.spawn(["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"])
    else:
        (folder / "Caddyfile").write_text(CADDY % values)
        daemon.spawn([shutil.which("caddy") or "caddy", "run"], env={"HOME": str(folder)})
    eventually(lambda: listens(socket.AF_INET, ("127.0.0.1", port)), 20)
    return Site(port, None)


def test_a_recipe(daemon, site):
    claims = {
        "Authorization": "Bearer sk-one",
        "X-Forwarded-For": "192.0.2.9",
        "X-Slotgate-User": "ann",
        "x-slotgate-token-plan": "gold",
        "X-Slotgate-Channel": "east",
        "X-Slotgate-Tier-Moon": "a",
    }
    assert [site.status_with("/", *headers) for headers in TWO_CREDENTIALS] == [400] * 4
    daemon.command("block", "channel", "east")
    first = site.fetch("/v1/chat?user=ann", b"x" * 2_000_000, claims)
    assert (first.status, first.text) == (200, "got 2000000")
    assert first.headers["X-RateLimit-Remaining"] == "2"
    assert first.headers["X-Quota-Limit"] == "1000"
    assert site.fetch("/moved", b"", claims).status == 200
    assert site.fetch("/v1/chat", b"", {"x-api-key": "sk-one"}).status == 200

    refused = site.fetch("/v1/chat.html", b"{}", claims)
    assert (refused.status, refused.headers["Content-Type"]) == (429, "application/json")
    assert 28000 < int(refused.headers["Retry-After"]) <= 28800
    assert refused.headers["X-RateLimit-Limit"] == "3"
    assert json.loads(refused.text)["error"]["code"] == "rate_limit_exceeded"
    assert (used(daemon, "ip", "127.0.0.1"), used(daemon, "user", "ann")) == (3, 0)

    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda _: site.fetch("/", b"").status, range(80))
    assert Counter(statuses) == {200: 47, 429: 33}
    health = daemon.json("status")
    assert (health["admitted"], health["refused"]) == (50, 34)

    daemon.command("block", "ip", "127.0.0.1")
    blocked = site.fetch("/", b"")
    assert (blocked.status, json.loads(blocked.text)["error"]["code"]) == (403, "blocked")
    daemon.stop()
    assert site.fetch("/", b"").status in (502, 503)


@pytest.mark.parametrize("site", ["nginx"], indirect=True)
def test_nginx_keeps_its_own_403(site):
    denied = site.fetch("/denied")
    assert (denied.status, denied.headers["Content-Type"]) == (403, "text/html")
    assert "403 Forbidden" in denied.text


def test_a_socket_that_is_not_trusted_is_told_of_once(daemon):
    daemon.start(LIMITS + 'http_check = { listen = "./check"; trusted_proxies = []; };')
    for _ in range(2):
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(str(daemon.folder / "check"))
            line.sendall(b"GET /check HTTP/1.0\r\nX-Forwarded-For: 192.0.2.9\r\n\r\n")
            assert line.recv(100).split()[1] == b"200"
    assert daemon.log.count("skips the IP tier") == 1


def test_the_ffi_example(daemon):
    daemon.start(LIMITS)
    example = ["luajit", ROOT / "etc/examples/ffi.lua", "ann"]
    if "libasan" in subprocess.getoutput(f"objdump -p {BUILD}/client/.libs/libslotgate.so"):
        pytest.skip("LuaJIT cannot load a library that needs ASan")
    runs = [subprocess.check_output(example, env=daemon.environment, text=True) for _ in "ab"]
    assert runs[0] == "200 \n"
    assert runs[1].startswith(
        '429 {"error":{"message":"Rate limit reached for this user (limit: 1). '
    )
