"""The client's side of MCP, for a server that may be hostile.

One request is open at a time, and the server's next answer must be to that request. It may ping.
Whatever else it asks for is refused: sampling would spend the owner's model, elicitation would put
its words to a user, and roots would name our folders. Its notifications, and its `instructions`
for the model, are dropped.
"""

import json
from typing import Any

from ..policy.bridges import body
from ..policy.denials import Denial
from .fault import BridgeFault
from .lines import Lines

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
        message = body.read(line)
    except Denial:
        message = None
    if not (isinstance(message, dict) and message.get("jsonrpc") == "2.0"):
        raise BridgeFault("protocol")
    return message
