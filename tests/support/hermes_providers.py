"""A model server that speaks each of Hermes's wire formats, and a way to call code inside Hermes.

    provider = Provider(hermes.namespace.listen())
    provider.replies += [Reply(calls=[("odds", {"q": "rain"})]), Refusal(429)]
    provider.requests[-1].body

The format follows the request's path. With no reply queued, it answers "Answered.". Every reply
costs 10 tokens read, 80 cached and 30 written, of which 20 are reasoning.
"""

import contextlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

from hermes_namespace import spawn
from hermes_run import PYTHON, end

SIGNATURE = "c2lnbmVkIHJlYXNvbmluZw=="


class Reply(NamedTuple):
    text: str = ""
    calls: tuple = ()  # of (name, arguments)
    cut: bool = False
    counted: bool = True


class Refusal(NamedTuple):
    status: int
    body: str = '{"error": {"message": "words of the provider"}}'


class Endless(NamedTuple):
    """Sends a piece again and again, until the client leaves."""

    piece: str
    pause: float = 0.05


class Seen(NamedTuple):
    path: str
    headers: dict
    body: dict
    port: int  # the client's, which tells connections apart


class Provider(ThreadingHTTPServer):
    def __init__(self, listener):
        super().__init__(listener.getsockname(), _Handler, False)
        self.socket.close()
        self.socket, self.requests, self.replies = listener, [], []
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.left = threading.Event()  # the client has left an endless reply
        spawn(self.serve_forever, 0.05)

    def __exit__(self, *_):
        self.shutdown()


def _chat(reply):
    signed = {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
    calls = [
        {"id": f"call_{n}", "type": "function", "function": _function(*call), **signed}
        for n, call in enumerate(reply.calls)
    ]
    message = {"content": reply.text or None, "reasoning_content": SIGNATURE, "tool_calls": calls}
    usage = {"prompt_tokens": 90, "completion_tokens": 30, "total_tokens": 120}
    usage["prompt_tokens_details"] = {"cached_tokens": 80}
    choice = {"message": message, "finish_reason": "length" if reply.cut else "stop"}
    return {"choices": [choice], "usage": usage if reply.counted else None}


def _function(name, arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def _messages(reply):
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}]
    blocks += [{"type": "text", "text": reply.text}] * bool(reply.text)
    for n, (name, arguments) in enumerate(reply.calls):
        blocks.append({"type": "tool_use", "id": f"call_{n}", "name": name, "input": arguments})
    usage = {"input_tokens": 4, "cache_creation_input_tokens": 6, "cache_read_input_tokens": 80}
    return {
        "content": blocks,
        "stop_reason": "max_tokens" if reply.cut else "end_turn",
        "usage": {**usage, "output_tokens": 30} if reply.counted else None,
    }


def _responses(reply):
    items = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}]
    items.append({"type": "message", "content": [{"type": "output_text", "text": reply.text}]})
    for n, call in enumerate(reply.calls):
        items.append({"type": "function_call", "call_id": f"call_{n}", **_function(*call)})
    usage = {"input_tokens": 90, "output_tokens": 30, "input_tokens_details": {"cached_tokens": 80}}
    status = "incomplete" if reply.cut else "completed"
    # As Codex does, the last event repeats none of the items.
    response = {"status": status, "output": [], "usage": usage if reply.counted else None}
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    events.append({"type": f"response.{status}", "response": response})
    return "".join(f"event: {x['type']}\r\ndata: {json.dumps(x)}\r\n\r\n" for x in events)


def _gemini(reply):
    parts = [{"text": reply.text}] * bool(reply.text)
    for name, arguments in reply.calls:
        call = {"name": name, "args": arguments}
        parts.append({"functionCall": call, "thoughtSignature": SIGNATURE})
    usage = {"promptTokenCount": 90, "cachedContentTokenCount": 80, "totalTokenCount": 120}
    usage |= {"candidatesTokenCount": 10, "thoughtsTokenCount": 20}
    candidate = {"content": {"parts": parts}, "finishReason": "MAX_TOKENS" if reply.cut else "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage if reply.counted else {}}


def _converse(reply):
    blocks = [{"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": SIGNATURE}}}]
    blocks += [{"text": reply.text}] * bool(reply.text)
    for n, (name, arguments) in enumerate(reply.calls):
        blocks.append({"toolUse": {"toolUseId": f"call_{n}", "name": name, "input": arguments}})
    usage = {"inputTokens": 10, "cacheReadInputTokens": 80, "outputTokens": 30, "totalTokens": 120}
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": "max_tokens" if reply.cut else "end_turn",
        "usage": usage if reply.counted else {},
    }


_FORMATS = {
    "/completions": _chat,
    "/messages": _messages,
    "/invoke": _messages,
    "/responses": _responses,
    ":generateContent": _gemini,
    "/converse": _converse,
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(404, "{}")

    def do_POST(self):
        server, text = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        body = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.requests.append(Seen(self.path, headers, body, self.client_address[1]))
        reply = server.replies.pop(0) if server.replies else Reply("Answered.")
        if isinstance(reply, Refusal):
            self._send(*reply)
        elif isinstance(reply, Endless):
            self._go_on(reply)
        else:
            path = self.path.partition("?")[0]
            made = next(make for tail, make in _FORMATS.items() if path.endswith(tail))(reply)
            self._send(200, made if isinstance(made, str) else json.dumps(made))

    def _send(self, status, text):
        self.send_response(status)
        kind = "text/event-stream" if text.startswith("event:") else "application/json"
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def _go_on(self, reply):
        self.close_connection = True
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            while not threading.Event().wait(reply.pause):
                self.wfile.write(reply.piece.encode())
        self.server.left.set()

    def log_message(self, *_):
        pass


_SERVE = """
import json, os, sys
answers, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    name, arguments = json.loads(line)
    print(json.dumps(globals()[name](*arguments)), file=answers, flush=True)
"""


@contextlib.contextmanager
def inside(hermes, code):
    """Runs `code` in that Hermes's Python. Gives `call(name, *arguments)` for its functions."""
    log = hermes.folder / "inside.log"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [PYTHON, "-P", "-c", code + _SERVE]
    with log.open("w") as errors, hermes.start(command=command, stderr=errors, **pipes) as process:

        def call(name, *arguments):
            print(json.dumps([name, arguments]), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, log.read_text()[-4000:]
            return json.loads(answer)

        try:
            yield call
        finally:
            end(process)
