"""The client's side of MCP, for a server that may be hostile.

One request is open at a time. Whatever is not its answer is skipped, as other clients skip it: log
lines, notifications, and answers to nothing. The server may ping. Whatever else it asks for is
refused: sampling would spend the owner's model, elicitation would put its words to a user, and
roots would name our folders. Its `instructions` for the model are dropped.
"""

import json
import os
import re
import select
import time
from collections.abc import Callable
from typing import Any, Literal

from ..policy.bridges import bodies
from ..policy.denials import Denial, ErrorType, Failure

# How a bridge's process can fail a call. After any of these it is ended, and started afresh.

Reason = Literal[
    "timeout", "crashed", "flood", "protocol", "version", "declined", "memory", "cpu", "threads"
]

# Only what may go differently in a new process is retryable.
_FAULTS: dict[Reason, tuple[ErrorType, bool, str]] = {
    "timeout": ("timeout", True, "did not answer in time"),
    "crashed": ("upstream", True, "ended without answering"),
    "flood": ("invalid_response", False, "wrote too much"),
    "protocol": ("invalid_response", False, "wrote something that is not MCP"),
    "version": ("invalid_response", False, "speaks no version of MCP that is known here"),
    "declined": ("upstream", False, "answered with an error before it had listed its tools"),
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
_WATCH_SECONDS = 0.25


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
        #: Called a few times a second while the program is awaited. It may raise, to end the wait.
        self.watch: Callable[[], object] = lambda: None
        self._watch_at = 0.0

    def renew(self) -> None:
        """Gives the program a new allowance of output."""
        self._room = MAX_BYTES - len(self._received)

    def send(self, line: bytes) -> None:
        """Written during `receive`, so a program that writes before it reads blocks nobody."""
        self._unsent += line + b"\n"

    def receive(self, deadline: float) -> bytes:
        while (line := self._take()) is None:
            if (left := deadline - (now := time.monotonic())) <= 0:
                raise BridgeFault("timeout")
            if now >= self._watch_at:
                self._watch_at = now + _WATCH_SECONDS
                self.watch()
            self._move(min(left, _WATCH_SECONDS))
        return line

    def note(self, words: bytes) -> None:
        self.last_words = (self.last_words + words)[-_KEPT_ERRORS:]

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
            self.note(chunk)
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
STATELESS = "2026-07-28"  # It has no handshake: each request says who is asking.
MAX_MESSAGES = 1000  # for one request
MAX_PAGES = 20
_MAX_ID = 128  # characters, since an id is sent back
_NO_SUCH_METHOD, _NO_SUCH_VERSION = -32601, -32022
_US = {"name": "hermes-gensyn-delphi", "version": "1"}  # of this client, not of the plugin
_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _US,
}
#: Stands for a name that the server gave to two different tools. It can match no pin.
AMBIGUOUS: Json = {"ambiguous": True}


class Declined(Exception):
    """The server answered with a JSON-RPC error. `words` are its own, and untrusted."""

    def __init__(self, words: str, code: object = None) -> None:
        super().__init__()
        self.words, self.code = words, code


class Client:
    """Any method may raise `BridgeFault`, after which the client is of no more use."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self._id = 0
        self._stateless = False

    def initialize(self, deadline: float) -> None:
        """The handshake comes first: a newer server says no to it, while an older one may meet a
        method that it does not know with silence."""
        hello = {"protocolVersion": VERSIONS[0], "capabilities": {}, "clientInfo": _US}
        fault = BridgeFault("version")
        try:
            version = self._request("initialize", hello, deadline).get("protocolVersion")
        except Declined as declined:
            version = STATELESS
            if declined.code != _NO_SUCH_VERSION:
                fault = self._declined(declined)
        if version in VERSIONS:
            self._send(method="notifications/initialized")
        elif not (version == STATELESS and self._discover(deadline)):
            raise fault

    def _discover(self, deadline: float) -> bool:
        self._stateless = True
        try:
            versions = self._request("server/discover", {}, deadline).get("supportedVersions")
        except (Declined, BridgeFault):
            return False
        return isinstance(versions, list) and STATELESS in versions

    def _declined(self, declined: Declined) -> BridgeFault:
        self.lines.note(f"\n{declined.words}\n".encode(errors="replace"))
        return BridgeFault("declined")

    def list_tools(self, deadline: float) -> dict[str, Json]:
        """Each tool as the server describes it, by name. All pages share one allowance of bytes."""
        self.lines.renew()
        tools: dict[str, Json] = {}
        cursor: str | None = None
        for _ in range(MAX_PAGES):
            known, asked = len(tools), cursor
            listed, cursor = self._page(cursor, deadline)
            for tool in listed:
                if not isinstance(name := isinstance(tool, dict) and tool.get("name"), str):
                    raise BridgeFault("protocol")
                # Of two tools with one name, we could pin one while the server runs the other.
                if tools.setdefault(name, tool) != tool:
                    tools[name] = AMBIGUOUS
            # An empty cursor is a cursor. A server that means "no more" by it repeats its page.
            if cursor is None or (cursor == asked and len(tools) == known):
                return tools
        raise BridgeFault("flood")

    def _page(self, cursor: str | None, deadline: float) -> tuple[list[Any], str | None]:
        try:
            page = self._request(
                "tools/list", {} if cursor is None else {"cursor": cursor}, deadline
            )
        except Declined as declined:
            if cursor == "":
                return [], None
            raise self._declined(declined) from None
        listed, cursor = page.get("tools"), page.get("nextCursor")
        if not (isinstance(listed, list) and isinstance(cursor, str | None)):
            raise BridgeFault("protocol")
        return listed, cursor

    def call_tool(self, name: str, arguments: Json, deadline: float) -> Json:
        self.lines.renew()
        return self._request("tools/call", {"name": name, "arguments": arguments}, deadline)

    def _request(self, method: str, params: Json, deadline: float) -> Json:
        self._id += 1
        params = {**params, "_meta": _META} if self._stateless else params
        self._send(id=self._id, method=method, params=params)
        answer = self._answer(deadline)
        match answer.get("result"), answer.get("error"):
            case dict(result), None:
                return result
            case None, {"message": str(words)}:
                raise Declined(words, answer["error"].get("code"))
        raise BridgeFault("protocol")

    def _answer(self, deadline: float) -> Json:
        """To the open request. The server's own requests end here."""
        for _ in range(MAX_MESSAGES):
            message = self._parse(self.lines.receive(deadline))
            asker = message.get("id")
            if type(asker) not in (int, str):
                continue
            if "method" in message:
                self._reply(asker, message["method"])
            elif asker in (self._id, str(self._id)):
                return message
        raise BridgeFault("flood")

    def _parse(self, line: bytes) -> Json:
        """As strictly as a request's body, and within the same bounds. Empty for a log line."""
        if not line.lstrip().startswith(b"{"):
            return {}
        try:
            message: Json = bodies.read_json(line)
        except Denial:
            # No other answer will come, so waiting would only name the wrong cause.
            if b'"jsonrpc"' in line and re.search(rb'"id" ?: ?"?%d\b' % self._id, line):
                raise BridgeFault("protocol") from None
            return {}
        return message if message.get("jsonrpc") == "2.0" else {}

    def _reply(self, asker: object, method: object) -> None:
        if len(str(asker)) > _MAX_ID:
            raise BridgeFault("protocol")
        if method == "ping":
            self._send(id=asker, result={})
        else:
            refusal = {"code": _NO_SUCH_METHOD, "message": "This client offers a server nothing."}
            self._send(id=asker, error=refusal)

    def _send(self, **message: object) -> None:
        self.lines.send(json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode())
