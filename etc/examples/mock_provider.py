"""A stand-in for an OpenAI-compatible provider, for the example gateways: mock_provider.py PORT

It answers POST /v1/chat/completions on loopback, and prints its address (port 0 picks a free one).
A word is a token. The reply has `max_tokens` words, or 8, times `n`. The model "mock-broken"
answers 500, and "mock-slow" takes 50 ms a word. As at OpenAI, a stream has usage only with
`include_usage`.
"""

import itertools
import json
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = "Every token of this reply is counted once.".split()
SLOW_WORD_SECONDS = 0.05


def reply_words(request, count):
    for number, word in zip(range(count), itertools.cycle(WORDS)):
        if request["model"] == "mock-slow":
            time.sleep(SLOW_WORD_SECONDS)
        yield f" {word}" if number else word


def count_usage(request):
    prompt = sum(len(str(message["content"]).split()) for message in request["messages"])
    reply = int(request.get("max_tokens") or len(WORDS)) * int(request.get("n") or 1)
    return {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}


def envelope(request, kind, **fields):
    head = {"id": "chatcmpl-mock", "object": kind, "created": int(time.time())}
    return json.dumps({**head, "model": request["model"], **fields})


def completion(request, usage):
    text = "".join(reply_words(request, usage["completion_tokens"]))
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return envelope(request, "chat.completion", choices=[choice], usage=usage)


def events(request, usage):
    def chunk(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return envelope(request, "chat.completion.chunk", choices=[choice])

    yield chunk({"role": "assistant", "content": ""})
    for word in reply_words(request, usage["completion_tokens"]):
        yield chunk({"content": word})
    yield chunk({}, "stop")
    if (request.get("stream_options") or {}).get("include_usage"):
        yield envelope(request, "chat.completion.chunk", choices=[], usage=usage)
    yield "[DONE]"


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            return self.fail(404, "Only /v1/chat/completions is served.")
        try:
            request = json.loads(body)
            model, usage = request["model"], count_usage(request)
        except (ValueError, LookupError, TypeError):
            return self.fail(400, "The body must be JSON, with a model and messages.")
        if model == "mock-broken":
            return self.fail(500, "This model always fails.")
        if not request.get("stream"):
            return self.answer(200, "application/json", [completion(request, usage)])
        self.answer(200, "text/event-stream", (f"data: {e}\n\n" for e in events(request, usage)))

    def fail(self, status, message):
        self.answer(status, "application/json", [json.dumps({"error": {"message": message}})])

    def answer(self, status, content_type, parts):
        with suppress(ConnectionError):  # a gateway hangs up when its client has
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            for part in parts:
                self.wfile.write(part.encode())

    def log_message(self, *arguments):
        """Requests are not logged."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    with Server(("127.0.0.1", int(sys.argv[1])), Provider) as server, suppress(KeyboardInterrupt):
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
