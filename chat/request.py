"""One request to the chat server: where a token may go, and how much may come back."""

import json
import re
import time
from collections.abc import Mapping
from ipaddress import ip_address
from unicodedata import is_normalized
from urllib.parse import quote, urlsplit

from ..policy.proxies import proxy_for
from ..sandbox.egress.messages import Request
from ..sandbox.egress.transport import NotConnected, Transport
from ..sandbox.fault import UpstreamFault
from .contract import STATUS, URL_SETTING, WINDOW_SECONDS, ChatError

TIMEOUT_SECONDS = 20.0
# A full page, with room for JSON's longest escape on every byte of it.
MAX_RESPONSE_BYTES = 4 * 1024 * 1024
_PORTS = {"http": 80, "https": 443}
_URL = re.compile(
    r"(?i)(https?)://@?(\[[0-9a-f:.]+\]|[^/:?#]+)(?::([0-9]*))?(/[^?#\0-\x1f\x7f]*)?\??#?"
)
_HOST = re.compile(r"(?!xn--(\.|$))[a-z0-9._-]+|\[[0-9a-f:.]+\]")


def _label(label: str) -> str:
    # Python's own "idna" codec follows an older standard, which turns some names into others.
    if label.isascii() or not (label.isprintable() and is_normalized("NFKC", label)):
        return label
    return "xn--" + label.encode("punycode").decode()


def _spelled(text: str) -> str:
    """A token file is named after this spelling, so it must never change."""
    if not (parts := _URL.fullmatch(text)):
        raise ValueError
    scheme, name, digits, path = parts.groups("")
    scheme = scheme.lower()
    host = ".".join(map(_label, re.split("[.\u3002\uff0e\uff61]", name.lower())))
    port = int(digits or _PORTS[scheme])
    if not _HOST.fullmatch(host) or port > 65535:
        raise ValueError
    if re.fullmatch(r"(\d+\.){3}\d+|\[.*", host):
        ip_address(host.strip("[]"))
    segments = [f"{scheme}://{host}" + ("" if port == _PORTS[scheme] else f":{port}")]
    for segment in path.split("/")[1:]:
        if segment not in (".", ".."):
            segments.append(quote(segment, safe="!$%&'()*+,:;=@[\\]^|"))
        elif segment == ".." and len(segments) > 1:
            segments.pop()
    return "/".join(segments).rstrip("/")


def server_url(text: str) -> str:
    """The one spelling of a server's address, if a token may be sent there."""
    try:
        url = urlsplit(_spelled(text.strip()))
    except ValueError:
        raise ChatError(
            "config",
            f"{URL_SETTING} must look like https://chat.example.org, with no user name or query.",
        ) from None
    if url.scheme == "http" and not is_loopback(url.hostname or ""):
        raise ChatError(
            "config",
            f"{URL_SETTING} must use https: over plain http, anyone on the way can read the token. "
            "Only a loopback address is exempt.",
        )
    return url.geturl()


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ChatConnection:
    def __init__(self, url: str, environ: Mapping[str, str], timeout: float) -> None:
        self.url = server_url(url)
        self._timeout = timeout
        self._parts = urlsplit(self.url)
        self._host = self._parts.hostname or ""
        settings = {}
        # Plain http is for loopback only, and loopback never goes through a proxy.
        if not is_loopback(self._host):
            settings["HTTPS_PROXY"] = proxy_for(environ, self._host) or ""
        if self._parts.scheme == "https":
            settings["SSL_CERT_FILE"] = environ.get("SSL_CERT_FILE", "")
        self._transport = Transport(settings, proxy_schemes=(*_PORTS, "socks5", "socks5h"))
        try:
            self._transport.pool(self._host, private=True)
        except UpstreamFault as fault:
            if fault.cause == "certificate_setting":
                raise ChatError("config", "SSL_CERT_FILE is not a file of certificates.") from None

    def request(self, token: str, path: str, fields: Mapping[str, str] | None = None) -> bytes:
        """The body of a 200. Any other answer raises, and no redirect is followed."""
        headers = [
            ("Authorization", f"Bearer {token}"),
            ("User-Agent", "hermes-gensyn-delphi"),
            ("Accept-Encoding", "identity"),
            ("Connection", "close"),  # a client has no `close`, so it keeps nothing open
        ]
        content = None
        if fields is not None:
            # Escaped, 4,000 emoji would not fit in a body.
            content = json.dumps(fields, ensure_ascii=False).encode()
            headers.append(("Content-Type", "application/json"))
        url = self._parts
        request = Request(
            "GET" if content is None else "POST",
            self._host,
            _PORTS[url.scheme] if url.port is None else url.port,
            url.path + path,
            headers,
            content,
            url.scheme,
            private=True,
            max_reply_bytes=MAX_RESPONSE_BYTES,
            read_errors=True,
        )
        try:
            reply = self._transport.send(request, time.monotonic() + self._timeout)
        except UpstreamFault as fault:
            raise self._failure(fault) from fault
        if reply.status != 200:
            raise _refusal(reply.status, reply.body)
        return reply.body

    def _failure(self, fault: UpstreamFault) -> ChatError:
        untrusted = fault.cause == "certificate"
        if untrusted or isinstance(fault, NotConnected):
            cause = "Its certificate is not trusted." if untrusted else "Is it running?"
            return ChatError("unreachable", f"Cannot connect to the chat server. {cause}")
        known = {
            "proxy_setting": ("config", "HTTPS_PROXY is not an http or https address."),
            "deadline": ("timeout", f"The chat server did not answer in {self._timeout:g} s."),
            "too_large": ("bad_response", "The chat server's answer is too large."),
            "malformed": ("bad_response", "The chat server's answer cannot be decoded."),
        }
        return ChatError(
            *known.get(fault.cause, ("interrupted", "The connection to the chat server broke."))
        )


def _refusal(status: int, body: bytes) -> ChatError:
    if status == 503:
        return ChatError("throttled", "The server is busy (503). That is not your mistake.")
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"error": str(code), "message": str(message)} if STATUS.get(code) == status:
            wait = fields.get("retry_after_ms")
            known = type(wait) is int and wait >= 0
            return ChatError(
                code, message[:300], min(wait, WINDOW_SECONDS * 1000) if known else None
            )
    # A proxy in front answers with a page of its own.
    if status == 413:
        return ChatError("too_large", "The message is too large. Shorten it.")
    if status == 429:
        return ChatError("rate_limited", "Too many requests.")
    if status in (502, 504):
        return ChatError("interrupted", f"The proxy got no answer from the chat server ({status}).")
    return ChatError("bad_response", f"Unexpected answer ({status}). Is {URL_SETTING} right?")
