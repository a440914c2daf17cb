"""The MCP server's standard input and output: one message a line.

The SDK's own reader has no size limit, and ends at the first byte that is not UTF-8.
"""

import json
import math
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import anyio
from mcp import types
from pydantic import TypeAdapter

from ..base.decoding import lines

LONGEST = 1 << 20  # characters
_LAST_CALLS_SECONDS = 60
_MESSAGE: TypeAdapter[Any] = TypeAdapter(types.JSONRPCMessage)


class Lines:
    """Stands in for both of the SDK's files. A bad line is answered here, and never reaches it."""

    def __init__(self, failed: Callable[[OSError], None]) -> None:
        self._failed = failed
        self._unanswered: set[object] = set()

    async def __aiter__(self) -> AsyncIterator[str]:
        incoming = lines(sys.stdin.buffer, LONGEST + 1, "utf-8-sig")
        try:
            while (line := await anyio.to_thread.run_sync(next, incoming, None)) is not None:
                if line.strip() and await self._accept(line):
                    yield line
        except OSError as error:
            self._failed(error)
        # The SDK drops the calls that are still running when its input ends.
        with anyio.move_on_after(_LAST_CALLS_SECONDS):
            while self._unanswered:
                await anyio.sleep(0.05)

    async def _accept(self, line: str) -> bool:
        message: Any = None
        code, problem = types.PARSE_ERROR, f"A line may have {LONGEST:,} characters at most."
        with suppress(ValueError, RecursionError):
            if len(line) <= LONGEST:
                problem = "The line is not JSON, or is nested too deeply."
                message = json.loads(line, parse_constant=_finite, parse_float=_finite)
                problem = "The line is not UTF-8."
                line.encode()
                code, problem = types.INVALID_REQUEST, "The line is not a JSON-RPC message."
                _MESSAGE.validate_json(line)
                # The SDK would take a request with any other id for a notification.
                if "id" not in message or "method" not in message or _id(message) is not None:
                    self._note(message)
                    return True
        print(f"hermes-gensyn: {problem}", file=sys.stderr)
        error = {"code": code, "message": problem}
        await self.write(json.dumps({"jsonrpc": "2.0", "id": _id(message), "error": error}) + "\n")
        return False

    def _note(self, message: dict[str, Any]) -> None:
        if message.get("method") == "notifications/cancelled":
            self._unanswered.discard(_id(message.get("params"), "requestId"))
        elif "method" in message and _id(message) is not None:
            self._unanswered.add(_id(message))

    async def write(self, text: str) -> None:
        try:
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
        except OSError as error:
            self._failed(error)
        self._unanswered.discard(_id(json.loads(text)))

    async def flush(self) -> None:
        """`write` has done so."""


def _finite(number: str) -> float:
    """The SDK would turn NaN and infinity into null, which is an argument left out."""
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return value


def _id(message: object, key: str = "id") -> int | str | None:
    value = message.get(key) if isinstance(message, dict) else None
    return value if type(value) in (int, str) else None
