"""A bridge's bytes are read as requests in one way only, or refused.

The judge is a second reader, which shares no code with h11 and accepts only the plainest HTTP.
"""

import re
from collections.abc import Iterable, Iterator

from ...policy.denials import Denial
from ...sandbox.egress.inbound import RequestReader
from ...sandbox.egress.messages import Reply
from ..target import Case, Choices, Data, Target, forbid

HOST = "api.example.org"
Read = tuple[str, str, str]  # method, target, body

_HEAD = re.compile(r"([!-~]+) ([!-~]+) HTTP/1\.1\r\n((?:[!-9;-~]+:[\t -~]*\r\n)*)\r\n")
_CHUNK = re.compile(r"([0-9a-fA-F]+)(;[^\n]*?)?[ \t]*\r\n")
_SMUGGLED = f"DELETE /admin HTTP/1.1\r\nHost: {HOST}\r\n\r\n"
_ODD_LINES = {
    "second-length": ("Content-Length: 0", "content-length: {n}", "Content-Length: {n}, {n}"),
    "odd-length": ("Content-Length: +{n}", "Content-Length : {n}", "Content-Length: 0x1"),
    "second-framing": ("Transfer-Encoding: chunked", "Transfer-Encoding: identity, chunked"),
    "second-host": (f"Host: {HOST}", "Host: other.example.org"),
    "odd-line": (" folded", "A: b\nContent-Length: 0", "A: b\rC: d", "A: \xe9", "A: \x00", ": a"),
    "other-protocol": ("Upgrade: websocket", "Expect: 100-continue", "Connection: close"),
}


def _request(choices: Choices, used: list[str]) -> str:
    body = choices.pick(("", "{}", _SMUGGLED, "0\r\n\r\n", choices.raw(30).decode("latin-1")))
    host, lines = HOST, ["Accept: */*"]
    if choices.one_in(3):
        cut = choices.below(len(body) + 1)
        chunks = [f"{len(part):x}\r\n{part}\r\n" for part in (body[:cut], body[cut:]) if part]
        lines, body = [*lines, "Transfer-Encoding: chunked"], "".join([*chunks, "0\r\n\r\n"])
    elif body:
        lines.append(f"Content-Length: {len(body)}")
    if choices.one_in(3):
        used.append(kind := choices.pick(list(_ODD_LINES)))
        odd = choices.pick(_ODD_LINES[kind]).format(n=len(body))
        lines.insert(choices.below(len(lines) + 1), odd)
    if choices.one_in(12):
        used.append("other-host")
        host = choices.pick(("other.example.org", f"{HOST}:444", f"{HOST}@other.example.org", ""))
    first = f"{choices.pick(('GET', 'POST', 'HEAD'))} {choices.pick(('/', '/a?b=c'))} HTTP/1.1"
    return "\r\n".join([first, f"Host: {host}", *lines, "", body])


def _plainly(stream: str) -> Iterator[Read]:
    """The requests up to the first one that is not beyond doubt."""
    while head := _HEAD.match(stream):
        pairs = [line.lower().split(":", 1) for line in head[3].split("\r\n")[:-1]]
        hosts = [value.strip() for name, value in pairs if name == "host"]
        framing = [
            (name, value.strip())
            for name, value in pairs
            if name in ("content-length", "transfer-encoding")
        ]
        if len(hosts) != 1 or not re.fullmatch(rf"{re.escape(HOST)}\.?(:443)?", hosts[0]):
            return
        if not (found := _body(framing, stream[head.end() :])):
            return
        body, stream = found
        yield head[1], head[2], body


def _body(framing: list[tuple[str, str]], rest: str) -> tuple[str, str] | None:
    match framing:
        case []:
            return "", rest
        case [("content-length", size)] if size.isdigit() and int(size) <= len(rest):
            return rest[: int(size)], rest[int(size) :]
        case [("transfer-encoding", "chunked")]:
            body = ""
            while chunk := _CHUNK.match(rest):
                end = chunk.end() + int(chunk[1], 16)
                if rest[end : end + 2] != "\r\n":
                    break
                body, rest = body + rest[chunk.end() : end], rest[end + 2 :]
                if end == chunk.end():
                    return body, rest
    return None


def _read(stream: str, size: int) -> tuple[list[Read], str]:
    data = stream.encode("latin-1")
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    wire, found = RequestReader(HOST, lambda: next(pieces, b""), lambda _: None), []
    try:
        while asked := wire.read():
            found.append((asked.method, asked.target, asked.body.decode("latin-1")))
            if not wire.write(Reply(403, [], b"no")):
                break
    except Denial as refusal:
        forbid("connection kept after a refusal", wire.write(Reply(403, [], b"no"), last=True))
        return found, refusal.code
    return found, "read"


class BridgeHttp(Target):
    name = "bridge-http"
    share = 4
    watches = ("sandbox/egress/inbound",)
    needs = ("stream piece honest",)
    shrinks = ("stream",)

    def generate(self, choices: Choices) -> Case:
        used: list[str] = []
        stream = "".join(choices.several(lambda: _request(choices, used), 1, 3))
        if choices.one_in(3):
            used.append("damaged")
            at = choices.below(len(stream))
            put = choices.pick(("", "\n", "\r", " ", "0", ";", chr(choices.below(256))))
            stream = stream[:at] + put + stream[at + choices.below(2) :]
        data = {"stream": stream, "piece": choices.between(1, 40), "honest": not used}
        return Case(used or ["honest"], data)

    def check(self, data: Data) -> Iterable[str]:
        plain = list(_plainly(data["stream"]))
        found, outcome = _read(data["stream"], 1 << 16)
        forbid("doubtful request accepted", found[len(plain) :])
        forbid("request misread", [a for a, b in zip(found, plain, strict=False) if a != b])
        forbid("honest request refused", data["honest"] and plain[len(found) :])
        in_pieces, _ = _read(data["stream"], data["piece"])
        forbid("read otherwise in pieces", in_pieces != found and (in_pieces, found))
        return [outcome]
