"""An OpenAI-compatible gateway with a budget for each user, on Starlette and httpx.

python3 mock_provider.py 8001 &
PROVIDER_URL=http://127.0.0.1:8001 uvicorn gateway:app --no-proxy-headers
"""

import asyncio
import json
import os

import httpx
import slotgate
from slotgate.asgi import Middleware
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

# Your database goes here. The budget is the user's, so a second key does not mint a second one.
USERS = {"sk-ann": "ann", "sk-ann-laptop": "ann", "sk-bob": "bob"}
DEFAULT_MAX_TOKENS = 256
# Only fields that the estimate covers go upstream: `n`, for one, would multiply the cost.
FORWARDED = {"model", "messages", "max_tokens", "stream", "temperature", "top_p", "stop", "tools"}

provider = httpx.AsyncClient(base_url=os.environ["PROVIDER_URL"], timeout=120, trust_env=False)


def read_call(body):
    """Returns the call, with a bound on its output, and a guess at its input tokens."""
    try:
        call = json.loads(body)
        most = call.pop("max_completion_tokens", None) or call.get("max_tokens")
        call["max_tokens"] = int(most or DEFAULT_MAX_TOKENS)
        if isinstance(call["model"], str) and isinstance(call["messages"], list):
            return call, len(body) // 4
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        pass
    raise slotgate.HTTPError(400, "The body must be JSON, with a model and messages.")


async def describe(request):
    """Slotgate does not authenticate, so that comes first."""
    if request.token not in USERS:
        raise slotgate.HTTPError(401, "Unknown API key.", "invalid_api_key")
    call, input_tokens = read_call(await request.body())
    return {
        "user": USERS[request.token],
        "model": call["model"],
        "input_tokens": input_tokens,
        "output_tokens": call["max_tokens"],
    }


class Relay(StreamingResponse):
    """Reads the provider in a task of its own. At a hang-up, Starlette cancels every await in its
    own tasks, even those that would give the connection back to the pool."""

    def __init__(self, reply, lease, wants_usage):
        self.reply, self.lease, self.wants_usage = reply, lease, wants_usage
        self.events = asyncio.Queue()  # max_tokens bounds it
        super().__init__(self.take_events(), media_type="text/event-stream")

    async def __call__(self, scope, receive, send):
        self.reader = asyncio.create_task(self.read_events())
        self.reader.add_done_callback(lambda _: self.events.put_nowait(None))
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.reader.cancel()
            await asyncio.wait([self.reader])
            await self.reply.aclose()

    async def take_events(self):
        while event := await self.events.get():
            yield event
        self.reader.result()  # a stream that broke must not seem whole

    async def read_events(self):
        """A stream that is cut never gets its usage, so each chunk is noted as a token."""
        output_tokens, usage = 0, None
        async for line in self.reply.aiter_lines():
            if not line.startswith("data:"):
                continue
            data = line.removeprefix("data:").strip()
            chunk = {} if data == "[DONE]" else json.loads(data)
            usage = chunk.get("usage") or usage
            if chunk.get("choices"):
                output_tokens += 1
                self.lease.update(output_tokens=output_tokens)
            elif data == "[DONE]" and usage:
                await self.lease.settle_async(usage)
            elif chunk.get("usage") and not self.wants_usage:
                continue
            self.events.put_nowait(f"data: {data}\n\n")


async def complete(request):
    lease = request.scope["slotgate.lease"]
    asked, _ = read_call(await request.body())
    call = {name: value for name, value in asked.items() if name in FORWARDED}
    call["model"] = lease.model  # a downgrade may have changed it
    wants_usage = asked.get("stream_options") == {"include_usage": True}
    if call.get("stream"):
        call["stream_options"] = {"include_usage": True}

    upstream = provider.build_request("POST", "/v1/chat/completions", json=call)
    reply = await provider.send(upstream, stream=True)
    if call.get("stream") and reply.is_success:
        return Relay(reply, lease, wants_usage)
    await reply.aread()
    if not reply.is_success:  # the middleware cancels the lease of an error response
        return JSONResponse({"error": {"message": "The provider failed."}}, 502)
    await lease.settle_async(reply.json()["usage"])
    return JSONResponse(reply.json())


routes = [Route("/v1/chat/completions", complete, methods=["POST"])]
app = Middleware(Starlette(routes=routes), describe)
