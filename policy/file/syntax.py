"""Bytes to a TOML document, with the line of every key and array element.

`tomllib` decides what the text means. It keeps no positions, so a second pass over the tokens
finds the lines.

A paying community has thousands of lines under [callers], and these passes would take seconds over
them. So a line there that has the usual form is read by one pattern, and kept from both.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

from ...base.decoding import decode
from . import callers

# How a mistake in the file is worded. Strangers see these messages when the tools close.

# Anything longer or odder could be a pasted key, a user id or a path.
_WORD = re.compile(r"[a-z][a-z_ -]{0,23}[0-9]?")


class PolicyError(Exception):
    """The policy cannot be used. Holds no secret, no caller id and no absolute path."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.problem = problem
        self.line = line


class MistakeError(Exception):
    """A problem at a place in the document. `parse` finds its line."""

    def __init__(self, problem: str, *place: str | int) -> None:
        self.problem = problem
        self.place = place


def unknown(kind: str, word: object, known: Iterable[str]) -> str:
    """Say that `word` is no `kind`, and offer the nearest word that is."""
    # The operator's own names are among the known ones, and pass the same test.
    choices = [choice for choice in known if _WORD.fullmatch(choice)]
    text = word if isinstance(word, str) else ""
    shown = f' "{text}"' if _WORD.fullmatch(text) else ""
    nearest = get_close_matches(text[:64], choices, n=1, cutoff=0.5)
    hint = f'Did you mean "{nearest[0]}"?' if nearest else f"Use one of: {', '.join(choices)}."
    return f"unknown {kind}{shown}. {hint}"


MAX_BYTES = 4 << 20
MAX_OTHER_CHARACTERS = 1 << 20  # outside the plain lines of [callers]
MAX_DEPTH = 8

Place = tuple[str | int, ...]

_TOKEN = re.compile(
    r"""
      (?P<comment> \# [^\n]* )
    | (?P<space>   [^\S\n]+ | [\u200b\ufeff]+ )
    | "{3} (?: [^"\\]++ | \\. | "(?!"") )*+ (?: "{3,5} )?
    | '{3} (?: [^']++ | '(?!'') )*+ (?: '{3,5} )?
    | " (?: [^"\\\n]++ | \\[^\n] )*+ "?
    | ' [^'\n]*+ '?
    | [\w+:-]+
    | .
    """,
    re.VERBOSE | re.DOTALL,
)


_CALLERS_HEADER = re.compile(r"\[[ \t]*callers[ \t]*\]", re.IGNORECASE | re.ASCII)
PLAIN_LINE = re.compile(
    r"""
    [ \t]*+ " (?P<rule> [\w.-]{1,64}+ : [ !\#-\[\]-~]{1,320}+ ) " [ \t]*+ = [ \t]*+
    (?P<value> "[\w -]{0,64}+" | \{ [\w ",={}-]{0,200} \} )
    [ \t]*+ (?P<comment> \# [^\n]*+ )? (?= \n | \Z )
    """,
    re.VERBOSE | re.ASCII,
)


class PlainLine(NamedTuple):
    """One line under [callers], as in `"telegram:7" = { role = "member", until = 2027-02-01 }`."""

    rule: str
    value: Any  # Lines that say the same share one.
    line: int


@dataclass
class CallerLines:
    plain: list[PlainLine] = field(default_factory=list)
    last: int | None = None  # the line on which the last entry ends, if there is a header


@dataclass(frozen=True)
class Document:
    tables: dict[str, Any]  # Until it is folded, the plain lines are not among them.
    lines: dict[Place, int]
    callers: CallerLines

    def line(self, place: Place) -> int | None:
        """The line of `place`, or of the nearest table around it."""
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines.get(place)


def read(data: bytes) -> Document:
    if len(data) > MAX_BYTES:
        raise PolicyError("the file is larger than 4 MiB.")
    # A stray byte does no harm in a comment. Anywhere else, `_tokens` refuses it.
    entries = CallerLines()
    tokens = list(_tokens(as_text(data), entries))
    text = "".join(piece for piece, _ in tokens)
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(str(error), text) from None
    if not tables:
        raise PolicyError("the file is empty. To run on the defaults, write: version = 1")
    return Document(tables, _Locator(tokens).run(), entries)


def as_text(data: bytes) -> str:
    return re.sub(r"\r\n?", "\n", decode(data, "replace"))


def _tokens(text: str, entries: CallerLines) -> Iterator[tuple[str, int]]:
    """Drop comments, make every blank a space, and refuse what would make `tomllib` slow.

    The plain lines of [callers] go to `entries`, and leave empty lines behind.
    """
    line, depth, dots, at, skipped = 1, 0, 0, 0, 0
    is_line_start, in_callers = True, False
    values: dict[str, Any] = {}
    while match := _TOKEN.match(text, at):
        if in_callers and is_line_start and not depth:
            start, first = at, line
            while (plain := PLAIN_LINE.match(text, at)) and (
                value := _plain_value(plain["value"], values)
            ):
                entries.plain.append(PlainLine(plain["rule"], value, line))
                entries.last, at, line = line, plain.end() + 1, line + 1
            if at > start:
                skipped += at - start
                yield "\n" * (line - first), first
                continue
        piece, at = match[0], match.end()
        if at - skipped > MAX_OTHER_CHARACTERS:
            raise PolicyError("the file is larger than 1 MiB, not counting its list of callers.")
        if match.lastgroup:
            yield " ", line
            continue
        if piece == "[" and is_line_start and not depth:
            in_callers = bool(_CALLERS_HEADER.match(text, match.start()))
        is_line_start = piece == "\n"
        if in_callers and not is_line_start:
            entries.last = line + piece.count("\n")
        depth = max(0, depth + (piece in "[{") - (piece in "]}"))
        dots = 0 if piece in "\n=," else dots + (piece == ".")
        if max(depth, dots) > MAX_DEPTH:
            raise PolicyError(f"nested more than {MAX_DEPTH} deep.", line)
        _check_piece(piece, line)
        yield piece, line
        line += piece.count("\n")


def _check_piece(piece: str, line: int) -> None:
    if len(piece) > 4096:
        raise PolicyError("a value is longer than 4,096 characters, or a quote is open.", line)
    if "\ufffd" in piece:
        raise PolicyError("this is not UTF-8. Save the file as UTF-8.", line)
    if piece in "\u201c\u201d\u2018\u2019":
        raise PolicyError('a curly quote. Use straight quotes: "', line)
    if piece == "`":
        raise PolicyError("a backtick. Remove the Markdown fence around the text.", line)


def _plain_value(text: str, known: dict[str, Any]) -> Any:
    """None leaves the line to the usual passes, which name a mistake and fold letter case."""
    if text not in known:
        try:
            is_usual = text.startswith('"') or (text.islower() and text.count("{") <= 2)
            known[text] = tomllib.loads(f"value = {text}")["value"] if is_usual else None
        except tomllib.TOMLDecodeError:
            known[text] = None
    return known[text]


def _syntax_error(message: str, text: str) -> PolicyError:
    position = re.search(r"\(at line (\d+), column \d+\)$", message)
    line = int(position[1]) if position else text.rstrip().count("\n") + 1
    if re.match("Cannot (overwrite|declare|redefine|mutate)|Duplicate", message):
        return PolicyError("this key or table is given twice.", line)
    if message.startswith("Invalid value"):
        return PolicyError('not a TOML value. Text needs quotes, as in "guest".', line)
    if message.startswith("Expected '='"):
        problem = 'expected key = value. A caller id needs quotes, as in "telegram:123" = "owner".'
        return PolicyError(problem, line)
    if message.startswith("Expected newline"):
        return PolicyError("text after the value. Write numbers as 20000 or 20_000.", line)
    # Only tomllib's own words: what follows them can quote the file.
    cause = re.split(r"""[('"]""", message)[0].strip().lower()
    return PolicyError(f"not valid TOML ({cause}). Check the quotes and brackets.", line)


class _Locator:
    """Walks the tokens of a document that `tomllib` has accepted."""

    def __init__(self, tokens: list[tuple[str, int]]) -> None:
        # The plain lines of [callers] have left tokens of several line ends.
        kept = (("\n" if x[0] == "\n" else x, n) for x, n in reversed(tokens) if x != " ")
        self._tokens = [("\n", 0), *kept]
        self._lines: dict[Place, int] = {}
        self._arrays: dict[Place, int] = {}  # array of tables -> its newest index

    def run(self) -> dict[Place, int]:
        table: Place = ()
        while self._tokens:
            if self._take("["):
                table = self._header()
            elif not self._take("\n"):
                self._value(self._key(table))
        return self._lines

    def _take(self, *wanted: str) -> bool:
        found = self._tokens[-1][0] in wanted
        if found:
            self._tokens.pop()
        return found

    def _header(self) -> Place:
        line = self._tokens[-1][1]
        is_array = self._take("[")
        place = self._key(())
        if is_array:
            self._take("]")
            self._arrays[place] = self._arrays.get(place, -1) + 1
            place = (*place, self._arrays[place])
        self._lines[place] = line
        return place

    def _key(self, place: Place) -> Place:
        """Consume a dotted key and the "=" or "]" after it."""
        while True:
            name, line = self._tokens.pop()
            if name[0] in "\"'":
                name = tomllib.loads(f"k={name}")["k"] if "\\" in name else name[1:-1]
            place = (*place, name)
            self._lines.setdefault(place, line)
            if self._tokens.pop()[0] != ".":
                return place
            if place in self._arrays:
                place = (*place, self._arrays[place])

    def _value(self, place: Place) -> None:
        if self._take("["):
            index = 0
            while not self._take("]"):
                if not self._take("\n", ","):
                    self._lines[*place, index] = self._tokens[-1][1]
                    self._value((*place, index))
                    index += 1
        elif self._take("{"):
            while not self._take("}"):
                if not self._take("\n", ","):
                    self._value(self._key(place))
        else:
            while self._tokens[-1][0] not in ("\n", ",", "]", "}"):
                self._tokens.pop()


# Fold letter case and stray spaces out of keys, so that `[Roles.Guest]` is `[roles.guest]`.

_ARRAYS = ("deployments", "allow")  # of tables


def fold(document: Document) -> Document:
    lines: dict[Place, int] = {}

    def merge(into: dict[str, Any], table: dict[str, Any], old: Place, new: Place) -> None:
        for key, value in table.items():
            name = folded(key, new)
            source, place = (*old, key), (*new, name)
            if name not in into:
                into[name] = copy(value, source, place)
            elif isinstance(value, dict) and isinstance(into[name], dict):
                merge(into[name], value, source, place)
            elif name in _ARRAYS and isinstance(value, list) and type(into[name]) is list:
                extend(into[name], value, source, place)
            else:
                raise PolicyError("this key is given twice.", document.line(source))

    def extend(into: list[Any], items: list[Any], old: Place, new: Place) -> None:
        for index, item in enumerate(items):
            into.append(copy(item, (*old, index), (*new, len(into))))

    def copy(value: Any, old: Place, new: Place) -> Any:
        if line := document.line(old):
            lines[new] = line
        if isinstance(value, dict):
            table: dict[str, Any] = {}
            merge(table, value, old, new)
            return table
        if isinstance(value, list):
            items: list[Any] = []
            extend(items, value, old, new)
            return items
        return value

    tables = copy(document.tables, (), ())
    _add_plain_lines(tables, lines, document.callers.plain)
    return Document(tables, lines, document.callers)


def _add_plain_lines(
    tables: dict[str, Any], lines: dict[Place, int], plain: list[PlainLine]
) -> None:
    if not plain:
        return
    entries = tables["callers"]
    for rule, value, line in plain:
        if (name := _caller(rule)) in entries:
            raise PolicyError("this key is given twice.", max(line, lines["callers", name]))
        entries[name], lines["callers", name] = value, line
    # Their order decides between a person's Discord roles.
    tables["callers"] = dict(sorted(entries.items(), key=lambda x: lines["callers", x[0]]))


def folded(key: str, table: Place) -> str:
    if table == ("callers",):
        return _caller(key)
    if table[:1] == ("bridges",) and table[2:] == ("env",):
        return key.strip()  # letter case tells a program's variables apart
    return key.strip().lower()


def _caller(key: str) -> str:
    platform, colon, user = key.partition(":")
    name = f"{platform.strip().lower()}{colon}{user.strip()}"
    if name.lower().startswith(callers.DISCORD_ROLE):
        name = callers.DISCORD_ROLE + name[len(callers.DISCORD_ROLE) :].strip()
    spelled = callers.canonical(name)
    # An id that cannot be matched stays as it is, for `resolve` to refuse.
    return name if callers.is_anonymous(spelled) else spelled
