"""A user's bytes as text: UTF-8, unless a byte-order mark names UTF-16 or UTF-32."""

import codecs
import io
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any


class NotText(ValueError):
    def __init__(self, error: UnicodeDecodeError, lines_before: int = 0) -> None:
        read = io.StringIO(error.object[: error.start].decode(error.encoding, "replace"), None)
        line = lines_before + read.getvalue().count("\n") + 1
        super().__init__(f"line {line}: not {error.encoding.upper()}. Save the file as UTF-8")


def _encoding(data: bytes) -> str:
    # `json` names a byte order only where it has guessed from zero bytes, with no mark to go by.
    # A hostile text or a damaged log can start with those too.
    name = json.detect_encoding(data)
    return "utf-8" if name.endswith(("-le", "-be")) else name


def decode(data: bytes, errors: str = "strict") -> str:
    try:
        return data.decode(_encoding(data), errors)
    except UnicodeDecodeError as error:
        raise NotText(error) from None


def lines(stream: Any, longest: int, encoding: str = "") -> Iterator[str]:
    """Splits at line feeds only, and keeps the first `longest` characters of each line.

    A byte that is not UTF-8 becomes a lone surrogate, so that it spoils its own line alone.
    """
    chunks = iter(lambda: stream.read1(1 << 16), b"")  # what has come, so that a pipe never waits
    first, count, rest = next(chunks, b""), 0, ""
    encoding = encoding or _encoding(first)
    try:
        for text in codecs.iterdecode(chain([first], chunks), encoding, "surrogateescape"):
            *whole, rest = (rest[:longest] + text).split("\n")
            yield from (line.removesuffix("\r")[:longest] for line in whole)
            count += len(whole)
    except UnicodeDecodeError as error:
        raise NotText(error, count) from None
    if rest:
        yield rest.removesuffix("\r")[:longest]
