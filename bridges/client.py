"""The client's side of MCP, for a server that may be hostile.

One request is open at a time, and the server's next answer must be to that request. It may ping.
Whatever else it asks for is refused: sampling would spend the owner's model, elicitation would put
its words to a user, and roots would name our folders. Its notifications, and its `instructions`
for the model, are dropped.
"""

import json
import os
import re
import select
import time
from typing import Any, Literal

from ..policy.bridges import bodies
from ..policy.denials import Denial, ErrorType, Failure

# How a bridge's process can fail a call. After any of these it is ended, and started afresh.

Reason = Literal["timeout", "crashed", "flood", "protocol", "version", "memory", "cpu", "threads"]

# Only what may go differently in a new process is retryable.
_FAULTS: dict[Reason, tuple[ErrorType, bool, str]] = {
    "timeout": ("timeout", True, "did not answer in time"),
    "crashed": ("upstream", True, "ended without answering"),
    "flood": ("invalid_response", False, "wrote too much"),
    "protocol": ("invalid_response", False, "wrote something that is not MCP"),
    "version": ("invalid_response", False, "speaks no version of MCP that is known here"),
    "memory": ("upstream", False, "used too much memory"),
    "cpu": ("upstream", False, "used too much processor time"),
    "threads": ("upstream", False, "started too many threads"),
}
_LIMITS: dict[str, Reason] = {
    "memory": "memory",
    "cpu": "cpu",
    "threads": "threads",
    "time": "timeout",
}
# The kernel's limit ends in a plain crash, which only the runtime's last words tell from another.
_OUT_OF_MEMORY = re.compile(r"out of memory|allocation failed|bad_alloc|MemoryError")


class BridgeFault(Failure):
    def __init__(self, reason: Reason) -> None:
        error_type, retryable, what = _FAULTS[reason]
        message = f"The bridge's program {what}. The next call starts it afresh."
        super().__init__(error_type, message, retryable=retryable, reason=f"bridge_{reason}")
        self.reason, self.what = reason, what

    def because(self, exceeded: str | None, last_words: str) -> "BridgeFault":
        """A crash, named after the limit that caused it if one did."""
        if self.reason != "crashed":
            return self
        if exceeded is None and _OUT_OF_MEMORY.search(last_words):
            exceeded = "memory"
        return BridgeFault(_LIMITS.get(exceeded or "", "crashed"))


# Lines to and from a program that may stall, flood or never read. Nothing here blocks for ever.

MAX_BYTES = 4 << 20  # for one request, on standard output and standard error together
_KEPT_ERRORS = 2000  # bytes
_CHUNK = 1 << 16


class Lines:
    """Over three non-blocking descriptors, which it does not close. For one thread at a time."""

    def __init__(self, stdin: int, stdout: int, stderr: int) -> None:
        self._stdin, self._stdout, self._stderr = stdin, stdout, stderr
        self._unsent = bytearray()
        self._received = bytearray()
        self._searched = 0  # how much of `_received` is known to hold no line end
        self._room = MAX_BYTES
        self._errors_open = True
        #: The end of its standard error. Untrusted: for the operator, never for a result.
        self.last_words = b""

    def renew(self) -> None:
        """Gives the program a new allowance of output."""
        self._room = MAX_BYTES - len(self._received)

    def send(self, line: bytes) -> None:
        """Written during `receive`, so a program that writes before it reads blocks nobody."""
        self._unsent += line + b"\n"

    def receive(self, deadline: float) -> bytes:
        while (line := self._take()) is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise BridgeFault("timeout")
            self._move(left)
        return line

    def _take(self) -> bytes | None:
        if (end := self._received.find(b"\n", self._searched)) < 0:
            self._searched = len(self._received)
            return None
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        self._searched = 0
        return line

    def _move(self, seconds: float) -> None:
        """Reads and writes what is ready."""
        poll = select.poll()
        poll.register(self._stdout, select.POLLIN)
        if self._errors_open:
            poll.register(self._stderr, select.POLLIN)
        if self._unsent:
            poll.register(self._stdin, select.POLLOUT)
        ready = dict(poll.poll(seconds * 1000))
        if self._stderr in ready:
            chunk = self._read(self._stderr)
            self._errors_open = bool(chunk)
            self.last_words = (self.last_words + chunk)[-_KEPT_ERRORS:]
        if self._stdout in ready:
            if not (chunk := self._read(self._stdout)):
                raise BridgeFault("crashed")
            self._received += chunk
        if self._stdin in ready:
            try:
                del self._unsent[: os.write(self._stdin, self._unsent)]
            except BrokenPipeError:
                self._unsent.clear()  # what it wrote before it left may still be the answer

    def _read(self, descriptor: int) -> bytes:
        chunk = os.read(descriptor, _CHUNK)
        self._room -= len(chunk)
        if self._room < 0:
            raise BridgeFault("flood")
        return chunk


Json = dict[str, Any]

VERSIONS = ("2025-06-18", "2025-11-25", "2025-03-26", "2024-11-05")  # we ask for the first
MAX_MESSAGES = 1000  # for one request
MAX_PAGES = 20
_MAX_ID = 128  # characters, since an id is sent back
_NO_SUCH_METHOD = -32601


class Declined(Exception):
    """The server answered with a JSON-RPC error. `words` are its own, and untrusted."""

    def __init__(self, words: str) -> None:
        super().__init__()
        self.words = words


class Client:
    """Any method may raise `BridgeFault`, after which the client is of no more use."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self._id = 0

    def initialize(self, deadline: float) -> None:
        us = {"name": "hermes-gensyn-delphi", "version": "1"}  # of this client, not of the plugin
        hello = {"protocolVersion": VERSIONS[0], "capabilities": {}, "clientInfo": us}
        try:
            version = self._request("initialize", hello, deadline).get("protocolVersion")
        except Declined:
            version = None
        if version not in VERSIONS:
            raise BridgeFault("version")
        self._send(method="notifications/initialized")

    def list_tools(self, deadline: float) -> dict[str, Json]:
        """Each tool as the server describes it, by name. All pages share one allowance of bytes."""
        self.lines.renew()
        tools: dict[str, Json] = {}
        page: Json = {}
        for _ in range(MAX_PAGES):
            try:
                result = self._request("tools/list", page, deadline)
            except Declined:
                raise BridgeFault("protocol") from None
            listed, cursor = result.get("tools"), result.get("nextCursor")
            if not (isinstance(listed, list) and isinstance(cursor, str | None)):
                raise BridgeFault("protocol")
            for tool in listed:
                name = tool.get("name") if isinstance(tool, dict) else None
                # Of two tools with one name, we could pin one while the server runs the other.
                if not isinstance(name, str) or name in tools:
                    raise BridgeFault("protocol")
                tools[name] = tool
            if not cursor:
                return tools
            page = {"cursor": cursor}
        raise BridgeFault("flood")

    def call_tool(self, name: str, arguments: Json, deadline: float) -> Json:
        self.lines.renew()
        return self._request("tools/call", {"name": name, "arguments": arguments}, deadline)

    def _request(self, method: str, params: Json, deadline: float) -> Json:
        self._id += 1
        self._send(id=self._id, method=method, params=params)
        answer = self._answer(deadline)
        if type(answer.get("id")) is int and answer["id"] == self._id:
            match answer:
                case {"result": dict(result)} if "error" not in answer:
                    return result
                case {"error": {"message": str(words)}} if "result" not in answer:
                    raise Declined(words)
        raise BridgeFault("protocol")

    def _answer(self, deadline: float) -> Json:
        """The next answer. The server's own requests and notifications end here."""
        for _ in range(MAX_MESSAGES):
            line = self.lines.receive(deadline)
            # Many programs log to standard output, and other clients let them.
            if not line.lstrip().startswith(b"{"):
                continue
            message = _parse(line)
            if "method" not in message:
                return message
            if "id" in message:
                self._reply(message["id"], message["method"])
        raise BridgeFault("flood")

    def _reply(self, asker: object, method: object) -> None:
        if type(asker) not in (int, str) or len(str(asker)) > _MAX_ID:
            raise BridgeFault("protocol")
        if method == "ping":
            self._send(id=asker, result={})
        else:
            refusal = {"code": _NO_SUCH_METHOD, "message": "This client offers a server nothing."}
            self._send(id=asker, error=refusal)

    def _send(self, **message: object) -> None:
        self.lines.send(json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode())


def _parse(line: bytes) -> Json:
    """As strictly as a request's body, and within the same bounds."""
    try:
        message = bodies.read_json(line)
    except Denial:
        message = None
    if not (isinstance(message, dict) and message.get("jsonrpc") == "2.0"):
        raise BridgeFault("protocol")
    return message
