"""The ASGI middleware, with the test as its server."""

import asyncio
from types import SimpleNamespace

from harness import ROOT, eventually
from harness.books import tokens
from test_python import ANN, CONFIG, items, slotgate

# isort: split
from slotgate.asgi import Middleware  # test_python has put the package on the path


async def call_asgi(middleware, body=b"", headers=(), stalls=False):
    """Returns the status. As uvicorn does, it reports a disconnect once the response is whole."""
    sent, messages = [], asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        sent.append(message)
        if stalls and "body" in message:
            await asyncio.Event().wait()
        if "status" not in message and not message.get("more_body"):
            messages.put_nowait({"type": "http.disconnect"})

    await middleware({"type": "http", "path": "/", "headers": headers}, messages.get, send)
    return sent[0]["status"]


async def settle_afterwards(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"a", "more_body": True})
    await asyncio.sleep(0.25)
    await send({"type": "http.response.body"})
    await asyncio.sleep(0.7)
    scope["slotgate.lease"].settle(tokens(9))


def test_a_background_task_settles_with_the_daemon_down(daemon):
    daemon.start(CONFIG).stop()
    asyncio.run(call_asgi(Middleware(settle_afterwards, lambda _: ANN, socket_path=daemon.socket)))
    assert items(daemon.start(), 1) == [(9, False)]


def test_a_stalled_client_loses_its_seat_after_the_ttl(daemon):
    gate = slotgate.Gate(daemon.start(CONFIG).socket)

    async def main():
        app = Middleware(
            settle_afterwards, lambda _: {**ANN, "ttl": 0.5}, socket_path=daemon.socket
        )
        call = asyncio.create_task(call_asgi(app, stalls=True))
        await asyncio.sleep(0)
        assert gate.check(user="ann").reason == "concurrency"
        await asyncio.to_thread(eventually, lambda: gate.check(user="ann"), 3)
        assert not call.done()

    asyncio.run(main())
    assert items(daemon, 1) == [(150, True)]


def test_the_manuals_describe_and_a_peer_with_no_address(daemon, caplog):
    daemon.start(CONFIG)

    async def answer(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})

    manual = (ROOT / "docs/python.md").read_text().partition("## Middleware")[2]
    user = SimpleNamespace(id="ann", plan=None)
    names = {"slotgate": slotgate, "app": answer, "find_user": lambda token: user}
    exec(manual.split("```")[1].removeprefix("python"), names)
    app = Middleware(answer, names["describe"], socket_path=daemon.socket)
    bodies = [b'{"model": "m"}', b"{", b"\xff", b"[]", b"{}", b'{"model": []}', b"[" * 100_000]
    forwarded = [(b"x-forwarded-for", b"192.0.2.1")]
    assert [asyncio.run(call_asgi(app, body, forwarded)) for body in bodies] == [200] + [400] * 6
    assert caplog.text.count("skips the IP tier") == 1
