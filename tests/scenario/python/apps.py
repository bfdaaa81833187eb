"""One application under both middlewares. A request's JSON body, or else its query, is its script.

`acquire` is what `describe` returns. The application answers `status` with `parts` lines, `pause`
seconds apart, each with its process id. It can `update` before each, `settle` after the last, and
`fail` before that part. $OPTIONS holds the middleware's options.
"""

import asyncio
import io
import json
import os
import time
from urllib.parse import unquote

import slotgate
from slotgate import asgi, wsgi

OPTIONS = json.loads(os.environ["OPTIONS"])


def read_script(body, query):
    return json.loads(body or unquote(query) or "{}")


def arguments_in(script):
    if script.get("stranger"):
        raise slotgate.HTTPError(401, "Who are you?", "invalid_api_key")
    return script.get("acquire", {})


def lines(script, lease):
    for number in range(script.get("parts", 1)):
        if number == script.get("fail"):
            raise RuntimeError("as the script says")
        if "update" in script:
            lease.update(script["update"])
        yield json.dumps({"pid": os.getpid(), "leased": lease is not None}).encode() + b"\n"
    if "settle" in script:
        lease.settle(script["settle"])


def describe_wsgi(request):
    return arguments_in(read_script(request.body(), request.environ["QUERY_STRING"]))


def plain_wsgi(environ, start_response):
    script = read_script(environ["wsgi.input"].read(), environ["QUERY_STRING"])
    start_response(f"{script.get('status', 200)} Scripted", [("Content-Type", "text/plain")])
    parts = lines(script, environ["slotgate.lease"])
    return paced(parts, script["pause"]) if "pause" in script else list(parts)


def paced(parts, pause):
    for part in parts:
        yield part
        time.sleep(pause)


async def describe_asgi(request):
    return arguments_in(read_script(await request.body(), request.scope["query_string"]))


async def plain_asgi(scope, receive, send):
    script = read_script((await receive())["body"], scope["query_string"])
    start = {"type": "http.response.start", "status": script.get("status", 200), "headers": []}
    for part in lines(script, scope["slotgate.lease"]):
        if start:
            start = await send(start)
        await send({"type": "http.response.body", "body": part, "more_body": True})
        await asyncio.sleep(script.get("pause", 0))
    await send({"type": "http.response.body"})


wsgi_app = wsgi.Middleware(plain_wsgi, describe_wsgi, **OPTIONS)
asgi_app = asgi.Middleware(plain_asgi, describe_asgi, **OPTIONS)


def warmed_wsgi_app():
    """Serves a request with no keys, so that a preloading master has attached before it forks."""
    query = json.dumps({"acquire": {"input_tokens": 0}})
    wsgi_app({"QUERY_STRING": query, "wsgi.input": io.BytesIO()}, lambda *arguments: None)
    return wsgi_app
