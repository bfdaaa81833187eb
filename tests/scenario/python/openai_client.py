"""Makes one chat call for each key, with the official SDK. Prints what each attempt and call got."""

import json
import sys

import openai


def chat(url, key, stream):
    statuses = []
    hooks = {"response": [lambda response: statuses.append(response.status_code)]}
    transport = openai.DefaultHttpxClient(event_hooks=hooks, trust_env=False)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=transport)
    messages = [{"role": "user", "content": "a b"}]
    try:
        reply = client.chat.completions.create(
            model="mock", messages=messages, max_tokens=2, stream=stream
        )
        parts = [c.choices[0].delta for c in reply] if stream else [reply.choices[0].message]
        result = "".join(part.content or "" for part in parts)
    except openai.RateLimitError as error:
        result = error.code
    return {"statuses": statuses, "result": result}


print(json.dumps([chat(sys.argv[1], key, n % 2 == 1) for n, key in enumerate(sys.argv[2:])]))
