"""The four routes. All that a request carries is checked here before the store sees it."""

import asyncio
import base64
import hashlib
import json
import logging
import math
import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ..base.bounded import BoundedMap
from .contract import (
    MAX_BODY,
    MAX_CURSOR,
    SENDS_PER_ADDRESS,
    SENDS_PER_THREAD,
    STATUS,
    TOKEN,
    WINDOW_SECONDS,
    ChatError,
    checked_client_id,
    checked_text,
)
from .threads import Threads

# The web terminal as one response, and the policy that lets nothing else run in it.

_WEB = Path(__file__).with_name("web")
_IMPORT = re.compile(r'^import \{[\w\s,]+\} from "\./([\w.]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def terminal_page() -> tuple[str, str]:
    """The page and its Content-Security-Policy.

    Script and style are inlined and pinned by hash, so a throttling proxy cannot serve half a page.
    """
    script, style = _joined("main.js", set()), _read("terminal.css")
    page = (
        _read("index.html")
        .replace("<style></style>", f"<style>{style}</style>")
        .replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    )
    policy = (
        f"default-src 'none'; script-src {_pinned(script)}; style-src {_pinned(style)}; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
    return page, policy


def contract_text() -> str:
    return _read("chat-contract.md")


def _joined(name: str, seen: set[str]) -> str:
    """A module after those that it imports, each once, without their `import` and `export`."""
    if name in seen:
        return ""
    seen.add(name)
    source = _read(name)
    imported = "".join(_joined(other, seen) for other in _IMPORT.findall(source))
    return imported + _EXPORT.sub("", _IMPORT.sub("", source))


def _read(name: str) -> str:
    return (_WEB / name).read_text(encoding="utf-8")


def _pinned(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


# Whose send it is, and whether they have sent too many.

Network = IPv4Network | IPv6Network

MAX_SENDERS = 20_000


class Throttle:
    """Moving windows on the monotonic clock. Only admitted sends count, and only they use memory.

    `limits` is not used here: its memory store has no bound on keys and follows the wall clock.
    """

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, max_senders: int = MAX_SENDERS
    ) -> None:
        self._clock = clock
        # Forgetting the quietest sender is better than refusing every new one.
        self._sends: BoundedMap[tuple[str, str], list[float]] = BoundedMap(max_senders)

    def __len__(self) -> int:
        return len(self._sends)

    def admit(self, address: str, thread: str) -> None:
        """Counts one send against both limits or against neither. Not thread-safe."""
        now = self._clock()
        limits = {("thread", thread): SENDS_PER_THREAD, ("address", address): SENDS_PER_ADDRESS}
        ends = {key: [end for end in self._sends.get(key, ()) if end > now] for key in limits}
        spent = [(ends[key][0], key) for key, limit in limits.items() if len(ends[key]) >= limit]
        if spent:
            free_at, key = max(spent)
            raise ChatError(
                "rate_limited",
                f"One {key[0]} may send {limits[key]} messages in {WINDOW_SECONDS // 60} minutes.",
                retry_after_ms=math.ceil((free_at - now) * 1000),
            )
        for key in limits:
            self._sends[key] = [*ends[key], now + WINDOW_SECONDS]


def sender_address(peer: str, forwarded_for: Iterable[str], proxies: Sequence[Network]) -> str:
    """The nearest hop that is not a listed proxy. Whatever stands left of it, it could forge."""
    address = _parsed(peer)
    hops = ",".join(forwarded_for).split(",")
    while hops and address and any(address in proxy for proxy in proxies):
        hop = _parsed(hops.pop())
        if hop is None:
            break
        address = hop
    if isinstance(address, IPv6Address):
        # One subscriber is given a whole /64.
        return str(IPv6Network((int(address), 64), strict=False))
    return str(address)


def _parsed(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.strip())
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


BODY_SECONDS = 10.0
_LINGER_SECONDS = 2.0
_CURSOR = re.compile(r"[0-9]{1,16}")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)


def application(writer: Threads, reader: Threads, proxies: Sequence[Network] = ()) -> Starlette:
    """`writer` and `reader` have a connection each, so that no poll waits for the disk to sync."""
    throttle = Throttle()
    writing, reading = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    html, policy = terminal_page()
    contract_page = contract_text()

    async def send(request: Request) -> Response:
        token = _token(request)
        text, client_id = _message(await _body(request))
        peer = request.client.host if request.client else ""
        address = sender_address(peer, request.headers.getlist("x-forwarded-for"), proxies)
        admit = partial(throttle.admit, address)
        receipt = await asyncio.wrap_future(
            writing.submit(writer.send, token, text, client_id, admit, address)
        )
        return JSONResponse({"sent": True, **asdict(receipt)}, headers=_HEADERS)

    async def poll(request: Request) -> Response:
        client_ids = request.query_params.get("client_ids") == "1"
        found = reading.submit(reader.poll, _token(request), _cursor(request), client_ids)
        body = asdict(await asyncio.wrap_future(found))
        if not body["more"]:
            del body["more"]
        return JSONResponse(body, headers=_HEADERS)

    async def terminal(_: Request) -> Response:
        return HTMLResponse(html, headers={**_HEADERS, "Content-Security-Policy": policy})

    async def contract(_: Request) -> Response:
        return PlainTextResponse(contract_page, media_type="text/markdown", headers=_HEADERS)

    app = Starlette(
        routes=[
            Route("/api/chat/send", send, methods=["POST"]),
            Route("/api/chat/poll", poll),
            Route("/", terminal),
            Route("/_docs/chat-contract.md", contract),
        ],
        exception_handlers={ChatError: _refuse, 404: _refuse, 405: _refuse},
    )
    # The redirect would be built from the request's own Host header.
    app.router.redirect_slashes = False
    return app


def _token(request: Request) -> str:
    given = request.headers.getlist("authorization")
    scheme, _, token = given[0].partition(" ") if len(given) == 1 else ("", "", "")
    if scheme.lower() != "bearer" or not TOKEN.fullmatch(token := token.strip(" ")):
        raise ChatError(
            "bad_token",
            "The request needs a Bearer token of 32 to 128 characters from A-Z a-z 0-9 _ and -.",
        )
    return token


def _cursor(request: Request) -> int:
    since, *others = request.query_params.getlist("since") or ["0"]
    if others or not _CURSOR.fullmatch(since) or int(since) > MAX_CURSOR:
        raise ChatError("bad_request", '"since" must be one whole number: the last poll\'s cursor.')
    return int(since)


async def _body(request: Request) -> bytes:
    too_large = ChatError("too_large", f"The body is over {MAX_BODY // 1024} KB. Shorten the text.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise ChatError("too_slow", f"The body did not arrive in {BODY_SECONDS:g} s.") from None
    return bytes(body)


def _message(body: bytes) -> tuple[str, str | None]:
    try:
        fields = json.loads(body.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise ChatError("bad_request", "The body is not JSON in UTF-8.") from None
    if not isinstance(fields, dict):
        raise ChatError("bad_request", 'The body must be a JSON object with a "text".')
    return checked_text(fields.get("text")), checked_client_id(fields.get("client_id"))


async def _refuse(_: Request, cause: Exception) -> Response:
    headers = {**_HEADERS, **(getattr(cause, "headers", None) or {})}
    if isinstance(cause, ChatError):
        error = cause
    elif "Allow" in headers:
        error = ChatError("bad_method", "This route does not take that method.")
    else:
        error = ChatError("not_found", "No such route. See /_docs/chat-contract.md.")
    body: dict[str, object] = {"error": error.code, "message": error.message}
    if error.retry_after_ms is not None:
        body["retry_after_ms"] = error.retry_after_ms
        headers["Retry-After"] = str(-(-error.retry_after_ms // 1000))
    if error.code == "bad_token":
        headers["WWW-Authenticate"] = "Bearer"
    if error.code == "unavailable":
        log.error("%s", error.message)
        body["message"] = "The server cannot use its database at the moment."
    if error.code in ("too_large", "too_slow"):
        return _Farewell(body, STATUS[error.code], {**headers, "Connection": "close"})
    return JSONResponse(body, STATUS[error.code], headers)


class _Farewell(JSONResponse):
    """Answers at once, then discards the rest of the body for a moment before hanging up.

    Closing a socket that has unread data resets it, and the client would lose the answer.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})
