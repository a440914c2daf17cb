"""A model server that follows scripts.

    script = model.script(Call("delphi_list_markets", limit=2), "Here they are.")

Send `script.prompt` as (part of) a user's message. The model then takes one step for each request
of that turn. A step is a text, a `Call`, a `Fail`, or a function from the request's body to one.
Messages that name no script get `model.default`.

Newer Hermes puts every plugin's tools behind its tool search. A `Call` of such a tool is then made
through `tool_call`, as a real model would make it.
"""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from hermes_namespace import spawn

PATIENCE = 90  # seconds; only a failing test waits this long
TOOL_SEARCH = {"tool_search", "tool_describe", "tool_call"}


class Call:
    def __init__(self, tool, /, **arguments):
        self.tool, self.arguments = tool, arguments
        self.words = None  # what the model says beside the call


class Fail(Exception):
    """A step that answers with an HTTP error."""

    def __init__(self, status, message):
        self.status, self.message = status, message


class Pause:
    """A step that holds the turn still until `resume`."""

    def __init__(self, then):
        self._then, self._reached, self._resumed = then, threading.Event(), threading.Event()

    def __call__(self, request):
        self._reached.set()
        self._resumed.wait(PATIENCE)
        return self._then

    def wait(self):
        assert self._reached.wait(PATIENCE), "the turn never reached the pause"

    def resume(self):
        self._resumed.set()


class Script:
    def __init__(self, steps):
        self.steps = steps
        self.prompt = f"script-{uuid4().hex}"
        self.requests = []
        self.finished = threading.Event()

    @property
    def offered(self):
        """The names of the tools that the model was given."""
        return set(_tools(self.requests[0]))

    @property
    def known(self):
        """The tools that the model can call, directly or through Hermes's tool search."""
        return (self.offered - TOOL_SEARCH) | _listed(self.requests[0])

    @property
    def results(self):
        """Waits for the last step, then gives the JSON of each tool result of the turn."""
        assert self.finished.wait(PATIENCE), f"the script stopped at request {len(self.requests)}"
        turn = _turn(self.requests[-1])
        texts = [message["content"] for message in turn if message["role"] == "tool"]
        # Hermes may append advice or a user's interjection to a result.
        return [json.JSONDecoder().raw_decode(text)[0] for text in texts]


class Model:
    def __init__(self, listener):
        self.default = "ok"
        self.tokens = None  # what each request is said to cost; None gives no figure
        self.requests = []
        self._scripts = {}
        self._server = ThreadingHTTPServer(listener.getsockname(), _Handler, False)
        self._server.socket.close()
        self._server.socket = listener
        self._server.model = self
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        spawn(self._server.serve_forever, 0.05)

    def script(self, *steps):
        """Adds a closing text if the last step is a call."""
        script = Script([*steps, "done"] if isinstance(steps[-1], Call) else steps)
        self._scripts[script.prompt] = script
        return script

    def answer(self, request):
        self.requests.append(request)
        turn = _turn(request)
        named = re.findall(r"script-[0-9a-f]{32}", json.dumps(turn[:1]))
        script = self._scripts.get(named[-1]) if named else None
        step = self.default
        if script:
            script.requests.append(request)
            last = len(script.steps) - 1
            taken = min(last, sum(message["role"] == "assistant" for message in turn))
            step = script.steps[taken]
            if taken == last:
                script.finished.set()
        while callable(step):
            step = step(request)
        if isinstance(step, Fail):
            raise step
        if isinstance(step, str):
            return {"role": "assistant", "content": step}, "stop"
        words = step.words
        if step.tool in _listed(request):
            step = Call("tool_call", calls=[{"name": step.tool, "arguments": step.arguments}])
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        call = {"index": 0, "id": f"call_{uuid4().hex}", "type": "function", "function": function}
        return {"role": "assistant", "content": words, "tool_calls": [call]}, "tool_calls"

    def close(self):
        self._server.shutdown()


def _tools(request):
    return {tool["function"]["name"]: tool["function"] for tool in request.get("tools") or ()}


def _listed(request):
    search = _tools(request).get("tool_search", {})
    return set(re.findall(r"(?m)^- (\w+)", search.get("description", "")))


def _turn(request):
    """The last user message and all that follows it."""
    messages = request["messages"]
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    return messages[users[-1] :] if users else []


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            self.send_error(404)
            return
        request = json.loads(body)
        try:
            message, reason = self.server.model.answer(request)
        except Fail as fail:
            error = json.dumps({"error": {"message": fail.message}})
            self._send(fail.status, "application/json", error)
            return
        head = {"id": "x", "created": 0, "model": "scripted"}
        if tokens := self.server.model.tokens:
            head["usage"] = {
                "prompt_tokens": tokens,
                "completion_tokens": 0,
                "total_tokens": tokens,
            }

        def reply(**choice):
            choices = [{"index": 0, "finish_reason": None, **choice}]
            return json.dumps({**head, "choices": choices})

        if request.get("stream"):
            events = reply(delta=message), reply(delta={}, finish_reason=reason), "[DONE]"
            kind, text = "text/event-stream", "".join(f"data: {event}\n\n" for event in events)
        else:
            kind, text = "application/json", reply(message=message, finish_reason=reason)
        self._send(200, kind, text)

    def _send(self, status, kind, text):
        with contextlib.suppress(OSError):  # an interrupted turn hangs up
            self.send_response(status)
            self.send_header("Retry-After", "0.01")
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
